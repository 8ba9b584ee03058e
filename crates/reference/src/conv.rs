//! Convolution by its nine steps, and both gradients by definition.
//!
//! The steps act on lists of indices, with `None` for an inserted zero. So a NaN reaches only the
//! outputs whose window holds it, and all three passes are sums over the same products.

use tremula_graph::conv::{ConvDim, ConvParams, InputTransform, OutputTransform};

/// The output, from row-major input and weights.
pub fn forward(params: &ConvParams, input: &[f64], weights: &[f64]) -> Vec<f64> {
    let mut output = zeros(&params.output_shape());
    for_each_product(params, |at| {
        output[at.output] += input[at.input] * weights[at.weight]
    });
    output
}

/// The gradient of the input, from that of the output and the forward weights.
pub fn input_gradient(params: &ConvParams, gradient: &[f64], weights: &[f64]) -> Vec<f64> {
    let mut input = zeros(&params.input_shape());
    for_each_product(params, |at| {
        input[at.input] += gradient[at.output] * weights[at.weight]
    });
    input
}

/// The gradient of the weights, from the input and the gradient of the output.
pub fn weight_gradient(params: &ConvParams, input: &[f64], gradient: &[f64]) -> Vec<f64> {
    let mut weights = zeros(&params.weights_shape());
    for_each_product(params, |at| {
        weights[at.weight] += input[at.input] * gradient[at.output]
    });
    weights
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

fn zeros(shape: &[usize]) -> Vec<f64> {
    vec![0.0; shape.iter().product()]
}

/// An index into each tensor, or the size of each along one dimension.
#[derive(Clone, Copy, Default)]
struct Indices {
    input: usize,
    weight: usize,
    output: usize,
}

/// One spatial dimension: its sizes, and which elements are multiplied into which output.
struct Dimension {
    sizes: Indices,
    products: Vec<Indices>,
}

fn for_each_product(params: &ConvParams, mut visit: impl FnMut(Indices)) {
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
    let dimensions: Vec<_> = params.dims.iter().map(dimension).collect();
    for group in 0..groups {
        for sample in 0..batch {
            for out_channel in 0..out_channels {
                for in_channel in 0..in_channels {
                    let channel = Indices {
                        input: (sample * groups + group) * in_channels + in_channel,
                        weight: (group * out_channels + out_channel) * in_channels + in_channel,
                        output: (sample * groups + group) * out_channels + out_channel,
                    };
                    descend(channel, &dimensions, &mut visit);
                }
            }
        }
    }
}

fn descend(outer: Indices, dimensions: &[Dimension], visit: &mut impl FnMut(Indices)) {
    let Some((Dimension { sizes, products }, inner)) = dimensions.split_first() else {
        return visit(outer);
    };
    let products = products.iter().map(|product| Indices {
        input: outer.input * sizes.input + product.input,
        weight: outer.weight * sizes.weight + product.weight,
        output: outer.output * sizes.output + product.output,
    });
    match inner {
        [] => products.for_each(visit),
        _ => products.for_each(|at| descend(at, inner, visit)),
    }
}

fn dimension(dim: &ConvDim) -> Dimension {
    let input = transformed(dim.input_size, &dim.input);
    let kernel = transformed(dim.kernel_size, &dim.kernel);
    let correlated: Vec<_> = input.windows(kernel.len()).collect();
    let kept = truncated(&correlated, dim.output.truncation)
        .iter()
        .step_by(dim.output.stride);
    let outputs = padded(kept.map(Some), dim.output.padding);

    let mut products = Vec::new();
    for (output, window) in outputs.iter().enumerate() {
        for pair in window.iter().flat_map(|window| window.iter().zip(&kernel)) {
            if let (&Some(input), &Some(weight)) = pair {
                products.push(Indices {
                    input,
                    weight,
                    output,
                });
            }
        }
    }
    Dimension {
        sizes: Indices {
            input: dim.input_size,
            weight: dim.kernel_size,
            output: outputs.len(),
        },
        products,
    }
}

fn transformed(size: usize, transform: &InputTransform) -> Vec<Option<usize>> {
    let elements: Vec<_> = (0..size).collect();
    let gap = || std::iter::repeat_n(None, transform.dilation - 1);
    let dilated = truncated(&elements, transform.truncation)
        .iter()
        .flat_map(|&element| gap().chain([Some(element)]));
    let mut result = padded(dilated.skip(gap().len()), transform.padding);
    if transform.flip {
        result.reverse();
    }
    result
}

fn truncated<T>(items: &[T], [lower, upper]: [usize; 2]) -> &[T] {
    &items[lower..items.len() - upper]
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
            dimension(dim)
                .products
                .iter()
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
            assert_eq!(dim.output_size(), dimension(&dim).sizes.output);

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
