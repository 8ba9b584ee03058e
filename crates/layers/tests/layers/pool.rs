use tremula_layers::{PoolDim, Pooling, pool};

use crate::{assert_close, run};

/// For each window, the positions of its taps that lie in the input or its padding.
fn windows(dim: &PoolDim, size: usize) -> Vec<Vec<isize>> {
    let (start, end) = (-(dim.padding[0] as isize), (size + dim.padding[1]) as isize);
    let taps = |first: isize| (0..dim.kernel).map(move |tap| first + (tap * dim.dilation) as isize);
    let overhang = if dim.ceil { dim.stride as isize - 1 } else { 0 };
    let mut firsts: Vec<_> = (start..end)
        .step_by(dim.stride)
        .filter(|&first| taps(first).all(|tap| tap < end + overhang))
        .collect();
    firsts.pop_if(|last| dim.ceil && *last >= size as isize);
    firsts
        .into_iter()
        .map(|first| taps(first).filter(|&tap| tap < end).collect())
        .collect()
}

#[test]
fn random_pools_equal_their_definition() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let dims = [(); 2].map(|()| {
            let kernel = rng.choice([1, 2, 3, 3, 5, 11]).unwrap();
            let padding = [rng.usize(..kernel), rng.usize(..kernel)];
            PoolDim {
                kernel,
                stride: rng.usize(1..4),
                dilation: rng.usize(1..3),
                padding,
                ceil: rng.bool(),
            }
        });
        let [height, width] = dims.map(|dim| {
            dim.span()
                .saturating_sub(dim.padding[0] + dim.padding[1])
                .max(1)
                + rng.usize(..6)
        });
        let values: Vec<_> = (0..height * width).map(|_| rng.f32() - 0.7).collect();
        let pooling = rng
            .choice([
                Pooling::Max,
                Pooling::Sum,
                Pooling::Average,
                Pooling::AverageWithPadding,
            ])
            .unwrap();

        let (rows, columns) = (windows(&dims[0], height), windows(&dims[1], width));
        let mut expected = Vec::new();
        for (ys, xs) in rows
            .iter()
            .flat_map(|ys| columns.iter().map(move |xs| (ys, xs)))
        {
            let taps = ys
                .iter()
                .flat_map(|&y| xs.iter().map(move |&x| (y as usize, x as usize)));
            let inside: Vec<f64> = taps
                .filter(|&(y, x)| y < height && x < width)
                .map(|(y, x)| values[y * width + x].into())
                .collect();
            let sum: f64 = inside.iter().sum();
            expected.push(match pooling {
                Pooling::Max => inside.into_iter().fold(f64::NEG_INFINITY, f64::max),
                Pooling::Sum => sum,
                Pooling::Average => sum / inside.len().max(1) as f64,
                Pooling::AverageWithPadding => sum / (ys.len() * xs.len()) as f64,
            });
        }
        let (shape, got) = run(&[1, height, width], &values, |graph, program, x| {
            pool(graph, program, x, pooling, &dims)
        });
        assert_eq!(
            shape,
            [1, rows.len(), columns.len()],
            "{dims:?} over {height} by {width}"
        );
        assert_close(&got, &expected);
    }
}
