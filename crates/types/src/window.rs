//! The one geometry that every convolution and both its gradients reduce to.

/// One field dimension of a convolution in canonical form.
///
/// Output `o` and tap `k` meet at position `o * stride + k * dilation - padding` of the input
/// once `input_dilation - 1` gaps are put between its elements. A position in a gap or outside
/// the input is a zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Elements of the input.
    pub input: usize,
    /// Taps of the kernel.
    pub kernel: usize,
    /// Elements of the output.
    pub output: usize,
    /// Positions between neighbouring outputs.
    pub stride: usize,
    /// Positions between neighbouring taps.
    pub dilation: usize,
    /// Positions between neighbouring input elements.
    pub input_dilation: usize,
    /// Positions before the first input element. Negative when the first ones are skipped.
    pub padding: isize,
}

impl Window {
    /// A dimension of `size` elements that the kernel does not reach across.
    pub const fn pointwise(size: usize) -> Self {
        Self {
            input: size,
            kernel: 1,
            output: size,
            stride: 1,
            dilation: 1,
            input_dilation: 1,
            padding: 0,
        }
    }

    /// The input element where an output and a tap meet, if there is one.
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = output * self.stride + tap * self.dilation;
        let position = position.checked_add_signed(-self.padding)?;
        let element = position / self.input_dilation;
        (position.is_multiple_of(self.input_dilation) && element < self.input).then_some(element)
    }
}
