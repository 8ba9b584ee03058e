//! One spatial dimension of a convolution: its transforms, its sizes and its gradients.

use crate::{Error, Result, ensure};

/// What is done to one dimension of an input or a kernel: truncate, dilate, pad, then flip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InputTransform {
    /// Elements dropped at the lower and the upper end.
    pub truncation: [usize; 2],
    /// One more than the zeros put between neighbours.
    pub dilation: usize,
    /// Zeros added at the lower and the upper end.
    pub padding: [usize; 2],
    /// Whether the padded result is reversed.
    pub flip: bool,
}

impl Default for InputTransform {
    fn default() -> Self {
        Self {
            truncation: [0; 2],
            dilation: 1,
            padding: [0; 2],
            flip: false,
        }
    }
}

impl InputTransform {
    /// What is left of `size` elements after truncation.
    pub fn truncated_size(&self, size: usize) -> usize {
        size - self.truncation[0] - self.truncation[1]
    }

    /// What `size` elements become after every step.
    pub fn transformed_size(&self, size: usize) -> usize {
        dilated(self.truncated_size(size), self.dilation) + self.padding[0] + self.padding[1]
    }

    /// The output transform that takes a transformed tensor back to its own size.
    fn inverse(&self) -> OutputTransform {
        OutputTransform {
            truncation: self.padding,
            stride: self.dilation,
            padding: self.truncation,
        }
    }
}

/// What is done to one dimension of the result: truncate, stride, then pad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OutputTransform {
    /// Results dropped at the lower and the upper end.
    pub truncation: [usize; 2],
    /// The distance between the results that are kept.
    pub stride: usize,
    /// Zeros added at the lower and the upper end.
    pub padding: [usize; 2],
}

impl Default for OutputTransform {
    fn default() -> Self {
        Self {
            truncation: [0; 2],
            stride: 1,
            padding: [0; 2],
        }
    }
}

/// One spatial dimension of a convolution. Its methods expect it to be valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvDim {
    /// Elements of the input field.
    pub input_size: usize,
    /// Elements of the kernel.
    pub kernel_size: usize,
    /// What is done to the input.
    pub input: InputTransform,
    /// What is done to the kernel.
    pub kernel: InputTransform,
    /// What is done to the result.
    pub output: OutputTransform,
}

/// The largest size, stride, dilation or padding of a dimension, also once dilated.
const MAX_EXTENT: usize = 1 << 40;

impl ConvDim {
    /// A dimension with no transforms.
    pub fn new(input_size: usize, kernel_size: usize) -> Self {
        let (input, kernel, output) = Default::default();
        Self {
            input_size,
            kernel_size,
            input,
            kernel,
            output,
        }
    }

    /// Elements of the output field.
    pub fn output_size(&self) -> usize {
        self.computed_size() + self.output.padding[0] + self.output.padding[1]
    }

    /// Elements of the output field that are not its padding.
    pub fn computed_size(&self) -> usize {
        self.unstrided_size().div_ceil(self.output.stride)
    }

    fn correlated_size(&self) -> usize {
        self.input.transformed_size(self.input_size)
            - self.kernel.transformed_size(self.kernel_size)
            + 1
    }

    fn unstrided_size(&self) -> usize {
        self.correlated_size() - self.output.truncation[0] - self.output.truncation[1]
    }

    /// The input transform that spreads the output back over every position of the correlation.
    fn output_inverse(&self) -> InputTransform {
        let OutputTransform {
            truncation: [lower, upper],
            stride,
            padding,
        } = self.output;
        let after_last_stride = self.unstrided_size().saturating_sub(1) % stride;
        InputTransform {
            truncation: padding,
            dilation: stride,
            padding: [lower, upper + after_last_stride],
            flip: false,
        }
    }

    pub(super) fn gradient(&self) -> Self {
        let spread = self.output_inverse();
        let reach = self.kernel.transformed_size(self.kernel_size) - 1;
        let swapped = |[lower, upper]: [usize; 2]| [upper, lower];
        Self {
            input_size: self.output_size(),
            kernel_size: self.kernel_size,
            input: InputTransform {
                padding: spread.padding.map(|padding| padding + reach),
                flip: self.input.flip,
                ..spread
            },
            kernel: InputTransform {
                truncation: swapped(self.kernel.truncation),
                dilation: self.kernel.dilation,
                padding: swapped(self.kernel.padding),
                flip: self.kernel.flip ^ self.input.flip,
            },
            output: self.input.inverse(),
        }
    }

    pub(super) fn weight_update(&self) -> Self {
        Self {
            input_size: self.input_size,
            kernel_size: self.output_size(),
            input: InputTransform {
                flip: self.input.flip ^ self.kernel.flip,
                ..self.input
            },
            kernel: InputTransform {
                flip: self.kernel.flip,
                ..self.output_inverse()
            },
            output: self.kernel.inverse(),
        }
    }

    pub(super) fn validate(&self) -> Result<()> {
        let input = checked_size("input", self.input_size, &self.input)?;
        let kernel = checked_size("kernel", self.kernel_size, &self.kernel)?;
        ensure!(kernel > 0, "the kernel is empty");
        ensure!(
            kernel <= input,
            "the kernel is larger than the input: {kernel} against {input}, once transformed"
        );
        let OutputTransform {
            truncation: [lower, upper],
            stride,
            padding,
        } = self.output;
        within_limit("output", &[lower, upper, stride, padding[0], padding[1]])?;
        ensure!(stride > 0, "the stride is 0");
        let size = self.correlated_size();
        ensure!(
            lower + upper <= size,
            "the output's truncation of {lower} + {upper} exceeds its size, {size}"
        );
        Ok(())
    }
}

/// The positions that `size` elements span when they are `dilation` apart.
pub(super) fn dilated(size: usize, dilation: usize) -> usize {
    size.checked_sub(1).map_or(0, |gaps| gaps * dilation + 1)
}

fn checked_size(operand: &str, size: usize, transform: &InputTransform) -> Result<usize> {
    let InputTransform {
        truncation: [lower, upper],
        dilation,
        padding,
        ..
    } = *transform;
    within_limit(
        operand,
        &[size, lower, upper, dilation, padding[0], padding[1]],
    )?;
    ensure!(dilation > 0, "the {operand}'s dilation is 0");
    ensure!(
        lower + upper <= size,
        "the {operand}'s truncation of {lower} + {upper} exceeds its size, {size}"
    );
    within_limit(
        operand,
        &[transform
            .truncated_size(size)
            .saturating_sub(1)
            .saturating_mul(dilation)],
    )?;
    Ok(transform.transformed_size(size))
}

fn within_limit(operand: &str, extents: &[usize]) -> Result<()> {
    if extents.iter().any(|&extent| extent > MAX_EXTENT) {
        let limit =
            format_args!("the limit on a size, stride, dilation or padding is {MAX_EXTENT}");
        return Err(Error::limit(format_args!(
            "the {operand} is too large: {limit}"
        )));
    }
    Ok(())
}
