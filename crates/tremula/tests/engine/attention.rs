//! Fused attention against its definition.

use fastrand::Rng;
use tremula::ElementType::{Float, Half};
use tremula::prelude::*;
use tremula::{ElementType, Result, layers};

#[derive(Clone, Copy, Debug)]
struct Case {
    ty: ElementType,
    batch: usize,
    heads: usize,
    queries: usize,
    keys: usize,
    width: usize,
    /// Whether the mask varies with the batch, the head and the query.
    mask: Option<[bool; 3]>,
}

impl Case {
    /// The query, key and value have their heads side by side, as a projection leaves them.
    fn shapes(&self) -> [[usize; 4]; 4] {
        let operand = |length| [self.batch, length, self.heads, self.width];
        let mut mask = [self.batch, self.heads, self.queries, self.keys];
        for (size, varies) in mask.iter_mut().zip(self.mask.unwrap_or_default()) {
            *size = if varies { *size } else { 1 };
        }
        [
            operand(self.queries),
            operand(self.keys),
            operand(self.keys),
            mask,
        ]
    }

    /// The result, laid out as the query is, and whether it came from a fused step.
    fn run(&self, data: &[Vec<f32>; 4], threads: usize) -> Result<(Vec<f32>, bool)> {
        let (graph, mut program) = (Graph::default(), Sequence::new());
        let (mut ports, mut tensors) = (Vec::new(), Vec::new());
        for (shape, name) in self.shapes().iter().zip(["query", "key", "value", "mask"]) {
            let tensor = graph.variable(Float, shape, name)?;
            ports.push(graph.host_write(&tensor, name)?);
            tensors.push(graph.map(&mut program, Expr::from(&tensor).cast(self.ty))?);
        }
        let [query, key, value] = [0, 1, 2].map(|at| tensors[at].dim_roll(2, 1).unwrap());
        let mask = self.mask.map(|_| &tensors[3]);
        let y = layers::attention(&graph, &mut program, [&query, &key, &value], mask, None)?;
        let y = graph.map(&mut program, Expr::from(&y.dim_roll(1, 2)?).cast(Float))?;
        let output = graph.host_read::<f32>(&y, "y")?;
        let mut engine = Engine::new(&Device::cpu().with_threads(threads)?, &graph, [&program])?;
        for (port, values) in ports.iter().zip(data) {
            engine.write(port, values)?;
        }
        engine.run(0)?;
        let fused = engine
            .profile()
            .steps()
            .any(|step| step.kind == "attention");
        Ok((engine.read(&output)?, fused))
    }

    fn definition(&self, data: &[Vec<f32>; 4]) -> Vec<f64> {
        let shapes = self.shapes();
        let get = |operand: usize, index: [usize; 4]| {
            let places = index.iter().zip(shapes[operand]);
            f64::from(data[operand][places.fold(0, |flat, (at, size)| flat * size + at % size)])
        };
        let mut result = Vec::new();
        for row in 0..self.batch * self.queries * self.heads {
            let (b, q, h) = (
                row / self.heads / self.queries,
                row / self.heads % self.queries,
                row % self.heads,
            );
            let power = |k: usize| {
                let score: f64 = (0..self.width)
                    .map(|w| get(0, [b, q, h, w]) * get(1, [b, k, h, w]))
                    .sum();
                let mask = self.mask.map_or(0.0, |_| get(3, [b, h, q, k]));
                (score / (self.width as f64).sqrt() + mask).exp()
            };
            let powers: Vec<_> = (0..self.keys).map(power).collect();
            let total: f64 = powers.iter().sum();
            result.extend((0..self.width).map(|w| {
                let terms = powers
                    .iter()
                    .enumerate()
                    .map(|(k, power)| power * get(2, [b, k, h, w]));
                terms.sum::<f64>() / total
            }));
        }
        result
    }
}

#[test]
fn fused_attention_agrees_with_its_definition_on_any_threads() {
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        // Long rows of keys make several blocks of queries in a head.
        let (batch, heads, queries, keys) = match seed % 3 {
            0 => (1, rng.usize(2..4), rng.usize(49..80), rng.usize(520..600)),
            _ => (
                rng.usize(2..4),
                rng.usize(2..4),
                rng.usize(20..40),
                rng.usize(52..90),
            ),
        };
        let case = Case {
            ty: if seed % 4 == 3 { Half } else { Float },
            batch,
            heads,
            queries,
            keys,
            width: rng.usize(2..if batch == 1 { 10 } else { 40 }),
            mask: (rng.u8(..4) > 0).then(|| [rng.bool(), rng.bool(), rng.bool()]),
        };
        // Eighths are exact in either type.
        let values = |shape: [usize; 4]| {
            (0..shape.iter().product())
                .map(|_| f32::from(rng.i8(-8..=8)) / 8.0)
                .collect()
        };
        let data: [Vec<f32>; 4] = case.shapes().map(values);
        let (got, fused) = case.run(&data, 1).unwrap();
        assert!(fused, "{case:?}");
        assert!(got == case.run(&data, 3).unwrap().0, "{case:?}");
        let bound = if case.ty == Half { 2e-3 } else { 1e-6 };
        for (got, expected) in got.iter().zip(case.definition(&data)) {
            assert!(
                (f64::from(*got) - expected).abs() < bound,
                "{got}, not {expected}: {case:?}"
            );
        }
    }
}

#[test]
fn weights_that_are_read_later_or_summed_across_rows_are_not_fused() -> Result<()> {
    for (dim, keep_weights, fuses) in [
        (2, false, true),
        (2, true, false),
        (1, false, false),
        (0, false, false),
    ] {
        let (graph, mut program) = (Graph::default(), Sequence::new());
        let x = graph.variable(Float, &[40, 40, 40], "x")?;
        graph.host_write::<f32>(&x, "x")?;
        let scores = graph.matmul(&mut program, &x, &x, &Default::default())?;
        let weights = layers::softmax(&graph, &mut program, &scores, dim)?;
        graph.host_read::<f32>(
            &graph.matmul(&mut program, &weights, &x, &Default::default())?,
            "y",
        )?;
        if keep_weights {
            graph.host_read::<f32>(&weights, "weights")?;
        }
        let profile = Engine::new(&Device::cpu(), &graph, [&program])?.profile();
        assert_eq!(
            profile.steps().any(|step| step.kind == "attention"),
            fuses,
            "{dim}"
        );
    }
    Ok(())
}
