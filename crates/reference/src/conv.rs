//! Convolution by its nine steps, and both gradients by definition.
//!
//! The steps act on lists of indices, with `None` for an inserted zero. So a NaN reaches only the
//! outputs whose window holds it, and all three passes are sums over the same products.

use tremula_graph::conv::{ConvDim, ConvParams, InputTransform, OutputTransform};

/// The output, from row-major input and weights.
pub fn forward(params: &ConvParams, input: &[f64], weights: &[f64]) -> Vec<f64> {
    let [input_layout, weights_layout, output_layout] = Layout::of(params);
    let (input, weights) = (
        input_layout.channels_last(input),
        weights_layout.channels_last(weights),
    );
    let mut output = output_layout.zeros();
    for_each_product(params, |at, channels| {
        let terms = (input[at.input..][..channels].iter()).zip(&weights[at.weight..]);
        output[at.output] += terms.map(|(input, weight)| input * weight).sum::<f64>();
    });
    output_layout.row_major(&output)
}

/// The gradient of the input, from that of the output and the forward weights.
pub fn input_gradient(params: &ConvParams, gradient: &[f64], weights: &[f64]) -> Vec<f64> {
    let [input_layout, weights_layout, output_layout] = Layout::of(params);
    let (gradient, weights) = (
        output_layout.channels_last(gradient),
        weights_layout.channels_last(weights),
    );
    let mut input = input_layout.zeros();
    for_each_product(params, |at, channels| {
        add_scaled(
            &mut input[at.input..][..channels],
            gradient[at.output],
            &weights[at.weight..],
        );
    });
    input_layout.row_major(&input)
}

/// The gradient of the weights, from the input and the gradient of the output.
pub fn weight_gradient(params: &ConvParams, input: &[f64], gradient: &[f64]) -> Vec<f64> {
    let [input_layout, weights_layout, output_layout] = Layout::of(params);
    let (input, gradient) = (
        input_layout.channels_last(input),
        output_layout.channels_last(gradient),
    );
    let mut weights = weights_layout.zeros();
    for_each_product(params, |at, channels| {
        add_scaled(
            &mut weights[at.weight..][..channels],
            gradient[at.output],
            &input[at.input..],
        );
    });
    weights_layout.row_major(&weights)
}

/// The most memory that any of the three takes, its result included.
pub fn working_bytes(params: &ConvParams) -> usize {
    let elements = Layout::of(params).map(|layout| layout.channels * layout.positions);
    let indices = params.dims.iter().map(|dim| {
        let input = dim.input.transformed_size(dim.input_size);
        input + dim.kernel.transformed_size(dim.kernel_size) + dim.kernel_size + dim.output_size()
    });
    // A list that grows may have room for twice what it holds.
    2 * (elements.iter().sum::<usize>() * size_of::<f64>()
        + indices.sum::<usize>() * size_of::<Option<usize>>())
}

/// Small, valid parameters in which every transform occurs often.
pub fn random_params(ty: tremula_types::ElementType, rng: &mut fastrand::Rng) -> ConvParams {
    let rank = rng.usize(0..=3);
    let mut count = |most| {
        if rng.u8(..) < 4 {
            0
        } else {
            rng.usize(1..=most)
        }
    };
    let shape = ConvParams::matmul(ty, ty, [count(3), count(3), count(10), count(20)]);
    loop {
        let dims = (0..rank).map(|_| random_dim(24 / rank, rng)).collect();
        let params = ConvParams { dims, ..shape };
        if params.validate().is_ok() {
            return params;
        }
    }
}

fn random_dim(longest: usize, rng: &mut fastrand::Rng) -> ConvDim {
    let sometimes = |rng: &mut fastrand::Rng| if rng.u8(..3) == 0 { rng.usize(..3) } else { 0 };
    let ends = |rng: &mut fastrand::Rng| [sometimes(rng), sometimes(rng)];
    let transform = |rng: &mut fastrand::Rng| InputTransform {
        truncation: ends(rng).map(|count| count / 2),
        dilation: 1 + sometimes(rng),
        padding: ends(rng),
        flip: rng.u8(..4) == 0,
    };
    ConvDim {
        input_size: rng.usize(1..=longest),
        kernel_size: rng.usize(1..=4),
        input: transform(rng),
        kernel: transform(rng),
        output: OutputTransform {
            truncation: ends(rng),
            stride: 1 + sometimes(rng),
            padding: ends(rng),
        },
    }
}

fn add_scaled(sums: &mut [f64], scale: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += scale * term;
    }
}

/// A tensor as a matrix: its first three dimensions by its spatial ones. The sums are made on the transposes, where
/// the input channels of one position lie together.
struct Layout {
    channels: usize,
    positions: usize,
}

impl Layout {
    /// Those of the input, the weights and the output.
    fn of(params: &ConvParams) -> [Self; 3] {
        params.grouped_shapes().map(|shape| Self {
            channels: shape[..3].iter().product(),
            positions: shape[3..].iter().product(),
        })
    }

    fn zeros(&self) -> Vec<f64> {
        vec![0.0; self.channels * self.positions]
    }

    fn channels_last(&self, values: &[f64]) -> Vec<f64> {
        transposed(values, self.channels, self.positions)
    }

    fn row_major(&self, values: &[f64]) -> Vec<f64> {
        transposed(values, self.positions, self.channels)
    }
}

fn transposed(values: &[f64], rows: usize, columns: usize) -> Vec<f64> {
    (0..rows * columns)
        .map(|index| values[index % rows * columns + index / rows])
        .collect()
}

/// An index into each tensor, or the size of each along one dimension.
#[derive(Clone, Copy, Default)]
struct Indices {
    input: usize,
    weight: usize,
    output: usize,
}

/// Visits each output element with each run of inputs and weights that is summed into it, and the length of the runs.
fn for_each_product(params: &ConvParams, mut visit: impl FnMut(Indices, usize)) {
    let &ConvParams {
        batch,
        groups,
        in_channels,
        out_channels,
        ..
    } = params;
    if [batch, groups, in_channels, out_channels].contains(&0) {
        return;
    }
    let dimensions: Vec<_> = params.dims.iter().map(Dimension::new).collect();
    descend(Indices::default(), &dimensions, &mut |position| {
        for sample in 0..batch {
            for group in 0..groups {
                for out_channel in 0..out_channels {
                    let at = Indices {
                        input: ((position.input * batch + sample) * groups + group) * in_channels,
                        weight: ((position.weight * groups + group) * out_channels + out_channel)
                            * in_channels,
                        output: ((position.output * batch + sample) * groups + group)
                            * out_channels
                            + out_channel,
                    };
                    visit(at, in_channels);
                }
            }
        }
    });
}

fn descend(outer: Indices, dimensions: &[Dimension], visit: &mut impl FnMut(Indices)) {
    let Some((dimension, inner)) = dimensions.split_first() else {
        return visit(outer);
    };
    let sizes = dimension.sizes;
    dimension.products().for_each(|product| {
        let at = Indices {
            input: outer.input * sizes.input + product.input,
            weight: outer.weight * sizes.weight + product.weight,
            output: outer.output * sizes.output + product.output,
        };
        descend(at, inner, visit);
    });
}

/// One spatial dimension after its transforms.
struct Dimension {
    sizes: Indices,
    input: Vec<Option<usize>>,
    /// Each weight, after its place in the transformed kernel.
    taps: Vec<(usize, usize)>,
    /// Where in the input each output's window starts.
    windows: Vec<Option<usize>>,
}

impl Dimension {
    fn new(dim: &ConvDim) -> Self {
        let input = transformed(dim.input_size, &dim.input);
        let kernel = transformed(dim.kernel_size, &dim.kernel);
        let [lower, upper] = dim.output.truncation;
        let kept = (lower..input.windows(kernel.len()).len() - upper).step_by(dim.output.stride);
        let windows = padded(kept.map(Some), dim.output.padding);
        let taps = kernel
            .iter()
            .enumerate()
            .filter_map(|(place, &weight)| Some((place, weight?)));
        Self {
            sizes: Indices {
                input: dim.input_size,
                weight: dim.kernel_size,
                output: windows.len(),
            },
            input,
            taps: taps.collect(),
            windows,
        }
    }

    /// Which elements are multiplied into which output.
    fn products(&self) -> impl Iterator<Item = Indices> {
        self.windows
            .iter()
            .enumerate()
            .flat_map(move |(output, &start)| {
                self.taps.iter().filter_map(move |&(place, weight)| {
                    let input = self.input[start? + place]?;
                    Some(Indices {
                        input,
                        weight,
                        output,
                    })
                })
            })
    }
}

fn transformed(size: usize, transform: &InputTransform) -> Vec<Option<usize>> {
    let [lower, upper] = transform.truncation;
    let dilated = (lower..size - upper).flat_map(|element| {
        let zeros = if element > lower {
            transform.dilation - 1
        } else {
            0
        };
        std::iter::repeat_n(None, zeros).chain([Some(element)])
    });
    let mut result = padded(dilated, transform.padding);
    if transform.flip {
        result.reverse();
    }
    result
}

fn padded<T: Clone>(
    items: impl Iterator<Item = Option<T>>,
    [lower, upper]: [usize; 2],
) -> Vec<Option<T>> {
    std::iter::repeat_n(None, lower)
        .chain(items)
        .chain(std::iter::repeat_n(None, upper))
        .collect()
}

#[cfg(test)]
mod tests {
    use tremula_types::ElementType::Float;

    use super::*;

    #[test]
    fn every_step_in_order() {
        let params = ConvParams::builder(Float, &[4], &[2])
            .input_truncation(&[1], &[0])
            .input_dilation(&[2])
            .padding(&[1], &[0])
            .input_flip(&[true]);
        let run = |params: &ConvParams| forward(params, &[1.0, 2.0, 3.0, 4.0], &[1.0, 10.0]);
        assert_eq!(
            run(&params.clone().build().unwrap()),
            [4.0, 30.0, 3.0, 20.0, 2.0]
        );
        let params = params
            .output_truncation(&[1], &[0])
            .stride(&[2])
            .output_padding(&[0], &[1]);
        assert_eq!(run(&params.build().unwrap()), [30.0, 20.0, 0.0]);
    }

    /// The `(input, weight, output)` of every product of one dimension.
    fn products(dim: &ConvDim) -> Vec<[usize; 3]> {
        sorted(
            Dimension::new(dim)
                .products()
                .map(|at| [at.input, at.weight, at.output]),
        )
    }

    fn sorted(products: impl IntoIterator<Item = [usize; 3]>) -> Vec<[usize; 3]> {
        let mut products: Vec<_> = products.into_iter().collect();
        products.sort_unstable();
        products
    }

    #[test]
    fn derived_parameters_describe_the_same_products() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let params = ConvParams {
                dims: vec![random_dim(9, &mut rng)],
                ..ConvParams::matmul(Float, Float, [1; 4])
            };
            if params.validate().is_err() {
                continue;
            }
            let dim = params.dims[0];
            let expected = products(&dim);
            assert_eq!(dim.output_size(), Dimension::new(&dim).sizes.output);

            let [tidy, gradient, update] = [
                params.canonicalize(),
                params.gradient(),
                params.weight_update(),
            ];
            for (derived, size) in [
                (&tidy, dim.output_size()),
                (&gradient, dim.input_size),
                (&update, dim.kernel_size),
            ] {
                derived.validate().unwrap();
                assert_eq!(derived.output_field(), [size], "{dim:?}");
                assert_eq!(derived.flops(), 2 * expected.len() as u64, "{derived:?}");
            }
            assert_eq!(products(&tidy.dims[0]), expected, "{dim:?}");
            assert_eq!(tidy.canonicalize(), tidy);
            let gradient = products(&gradient.dims[0])
                .into_iter()
                .map(|[o, k, i]| [i, dim.kernel_size - 1 - k, o]);
            assert_eq!(sorted(gradient), expected, "{dim:?}");
            assert_eq!(
                sorted(
                    products(&update.dims[0])
                        .into_iter()
                        .map(|[i, o, k]| [i, k, o])
                ),
                expected,
                "{dim:?}"
            );
        }
    }
}
