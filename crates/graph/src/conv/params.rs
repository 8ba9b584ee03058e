//! The parameters of a convolution.

use std::fmt;

use tremula_types::ElementType;

use super::{ConvDim, ConvParamsBuilder};
use crate::{Result, ensure, limits};

/// Everything that decides what a convolution computes.
///
/// The input is `[batch, groups * in_channels, field..]`, the weights are
/// `[groups, out_channels, in_channels, kernel..]` and the output is
/// `[batch, groups * out_channels, output field..]`. The methods expect parameters that pass
/// [`validate`](Self::validate), as those from the builder and from JSON do.
///
/// ```
/// use tremula_graph::conv::ConvParams;
/// use tremula_types::ElementType;
///
/// let params = ConvParams::builder(ElementType::Float, &[224, 224], &[7, 7])
///     .channels(3, 64)
///     .padding(&[3, 3], &[3, 3])
///     .stride(&[2, 2])
///     .build()?;
/// assert_eq!(params.output_shape(), [1, 64, 112, 112]);
/// # Ok::<(), tremula_graph::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConvParams {
    /// The type of the input and the weights.
    pub input_type: ElementType,
    /// The type of the output.
    pub output_type: ElementType,
    /// Samples.
    pub batch: usize,
    /// Independent groups of channels.
    pub groups: usize,
    /// Input channels in one group.
    pub in_channels: usize,
    /// Output channels in one group.
    pub out_channels: usize,
    /// The spatial dimensions, outermost first. There may be none.
    pub dims: Vec<ConvDim>,
}

impl ConvParams {
    /// Starts from one sample, group and channel, with no transforms.
    pub fn builder(ty: ElementType, field: &[usize], kernel: &[usize]) -> ConvParamsBuilder {
        ConvParamsBuilder::new(ty, field, kernel)
    }

    /// The convolution that multiplies `groups` pairs of matrices, `[m, k]` by `[k, n]`.
    pub fn matmul(
        input_type: ElementType,
        output_type: ElementType,
        [groups, m, k, n]: [usize; 4],
    ) -> Self {
        let dims = vec![ConvDim::new(1, 1)];
        Self {
            input_type,
            output_type,
            batch: m,
            groups,
            in_channels: k,
            out_channels: n,
            dims,
        }
    }

    /// The input's spatial sizes.
    pub fn input_field(&self) -> Vec<usize> {
        self.shape(&[], |dim| dim.input_size)
    }

    /// The kernel's spatial sizes.
    pub fn kernel_shape(&self) -> Vec<usize> {
        self.shape(&[], |dim| dim.kernel_size)
    }

    /// The output's spatial sizes.
    pub fn output_field(&self) -> Vec<usize> {
        self.shape(&[], ConvDim::output_size)
    }

    /// `[batch, groups * in_channels, field..]`.
    pub fn input_shape(&self) -> Vec<usize> {
        self.shape(&[self.batch, self.groups * self.in_channels], |dim| {
            dim.input_size
        })
    }

    /// `[groups, out_channels, in_channels, kernel..]`.
    pub fn weights_shape(&self) -> Vec<usize> {
        self.shape(&[self.groups, self.out_channels, self.in_channels], |dim| {
            dim.kernel_size
        })
    }

    /// `[batch, groups * out_channels, output field..]`.
    pub fn output_shape(&self) -> Vec<usize> {
        self.shape(
            &[self.batch, self.groups * self.out_channels],
            ConvDim::output_size,
        )
    }

    /// The shapes of the input, the weights and the output, with groups in a dimension of their own.
    pub fn grouped_shapes(&self) -> [Vec<usize>; 3] {
        [
            self.shape(&[self.batch, self.groups, self.in_channels], |dim| {
                dim.input_size
            }),
            self.weights_shape(),
            self.shape(
                &[self.batch, self.groups, self.out_channels],
                ConvDim::output_size,
            ),
        ]
    }

    fn shape(&self, leading: &[usize], size: impl Fn(&ConvDim) -> usize) -> Vec<usize> {
        leading
            .iter()
            .copied()
            .chain(self.dims.iter().map(size))
            .collect()
    }

    /// The convolution that gives the gradient of the input. Its operands are the gradient of the
    /// output, and the weights with channels transposed and every spatial dimension reversed.
    pub fn gradient(&self) -> Self {
        Self {
            in_channels: self.out_channels,
            out_channels: self.in_channels,
            ..self.map_dims(ConvDim::gradient)
        }
    }

    /// The convolution that gives the gradient of the weights. It sums over samples, and the
    /// gradient of the output is its kernel.
    pub fn weight_update(&self) -> Self {
        Self {
            batch: self.in_channels,
            in_channels: self.batch,
            ..self.map_dims(ConvDim::weight_update)
        }
    }

    /// Parameters that compute the same from the same tensors, in which unused elements are
    /// truncated, known zero outputs are padding, and transforms with no effect are gone.
    pub fn canonicalize(&self) -> Self {
        self.map_dims(ConvDim::canonicalize)
    }

    fn map_dims(&self, map: impl Fn(&ConvDim) -> ConvDim) -> Self {
        Self {
            dims: self.dims.iter().map(map).collect(),
            ..*self
        }
    }

    /// Twice the multiply-adds, leaving out those on padding and on the zeros of a dilation. Both
    /// gradients take as many. It is an estimate if a dimension has over 2^18 taps and as many outputs.
    pub fn flops(&self) -> u64 {
        let counts = [
            2,
            self.batch,
            self.groups,
            self.in_channels,
            self.out_channels,
        ]
        .map(|count| count as u128);
        let factors = counts
            .into_iter()
            .chain(self.dims.iter().map(ConvDim::multiply_adds));
        factors
            .fold(1, u128::saturating_mul)
            .try_into()
            .unwrap_or(u64::MAX)
    }

    /// Checks the types, that every dimension has a result, and that no size overflows.
    pub fn validate(&self) -> Result<()> {
        self.check().map_err(|error| error.context("convolution"))
    }

    pub(super) fn check(&self) -> Result<()> {
        self.check_types()?;
        for (index, dim) in self.dims.iter().enumerate() {
            dim.validate()
                .map_err(|error| error.context(format_args!("spatial dimension {index}")))?;
        }
        for (operand, shape) in ["input", "weights", "output"]
            .iter()
            .zip(self.grouped_shapes())
        {
            limits::element_count(&shape).map_err(|error| error.context(operand))?;
        }
        Ok(())
    }

    fn check_types(&self) -> Result<()> {
        let (input, output) = (self.input_type, self.output_type);
        ensure!(
            input.is_float() || input.is_fp8(),
            "the input type must be floating-point, not {input}"
        );
        ensure!(
            output.is_float(),
            "the output type must be float, half or bfloat16, not {output}"
        );
        if [input, output].contains(&ElementType::Double) {
            let is_matmul = self.dims.iter().all(|dim| *dim == ConvDim::new(1, 1));
            ensure!(
                input == output && is_matmul,
                "double works only in a matmul of doubles that gives doubles"
            );
        }
        Ok(())
    }
}

/// A one-line summary, such as `float n1 3->64 224x224 k7x7 s2x2`.
impl fmt::Display for ConvParams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.input_type)?;
        if self.output_type != self.input_type {
            write!(f, "->{}", self.output_type)?;
        }
        write!(
            f,
            " n{} {}->{}",
            self.batch,
            self.groups * self.in_channels,
            self.groups * self.out_channels
        )?;
        let lists = [
            ("", self.input_field()),
            ("k", self.kernel_shape()),
            ("s", self.shape(&[], |dim| dim.output.stride)),
            ("d", self.shape(&[], |dim| dim.kernel.dilation)),
            ("up", self.shape(&[], |dim| dim.input.dilation)),
            ("g", vec![self.groups]),
        ];
        for (label, sizes) in lists
            .iter()
            .filter(|(_, sizes)| sizes.iter().any(|&size| size != 1))
        {
            let sizes: Vec<_> = sizes.iter().map(usize::to_string).collect();
            write!(f, " {label}{}", sizes.join("x"))?;
        }
        Ok(())
    }
}
