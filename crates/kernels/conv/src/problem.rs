//! What to convolve, and the methods to choose from.

use std::{fmt, iter};

use tremula_kernel::{Buffers, Epilogue, Operand};
use tremula_types::{ElementType, Window};

use crate::{index::Dims, stage::Source};

/// The axes of the input and of the output. The field's follow.
pub(crate) const BATCH: usize = 0;
pub(crate) const GROUP: usize = 1;
pub(crate) const CHANNEL: usize = 2;
pub(crate) const FIELD: usize = 3;

/// The operands of a routine. The epilogue's follow.
pub(crate) const INPUT: usize = 0;
pub(crate) const WEIGHTS: usize = 1;
pub(crate) const OUTPUT: usize = 2;

/// A convolution in canonical form, summed in floats.
///
/// The input and the weights are of any floating-point type no wider than float.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    /// Samples.
    pub batch: usize,
    /// Independent groups of channels.
    pub groups: usize,
    /// Input channels in a group.
    pub in_channels: usize,
    /// Output channels in a group.
    pub out_channels: usize,
    /// The field's dimensions, outermost first.
    pub windows: Vec<Window>,
    /// Strided over `[batch, groups, in_channels, field..]`.
    pub input: Operand,
    /// Strided over `[groups, out_channels, in_channels, kernel..]`.
    pub weights: Operand,
    /// Strided over `[batch, groups, out_channels, field..]`, as the epilogue's operands are.
    pub output: Operand,
    /// Element-wise work on the result. Its operands may not overlap the output.
    pub epilogue: Option<Epilogue>,
    /// Whether the weights change so seldom that they may be packed ahead of the runs.
    pub constant_weights: bool,
    /// How much of the input is expected not to be zero. It only steers the choice of method.
    pub nonzero_percent: u8,
    /// Admits only methods that are exact on small integers.
    pub exact: bool,
    /// The method to use in place of the cost model's choice, wherever it applies.
    pub method: Option<Method>,
}

/// A way to compute a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Sums every product, with vectors across output channels.
    Direct,
    /// Sums every product, with vectors along the rows of the field. For few output channels.
    Planar,
    /// Sums every product, with vectors across groups.
    Depthwise,
    /// Multiplies transformed tiles, which takes fewer products. For fields of rank 1 to 3.
    Winograd,
    /// Skips the zeros of the input. For floats with adjacent channels, and constant weights.
    Sparse,
}

impl Method {
    /// Every method.
    pub const ALL: [Self; 5] = [
        Self::Direct,
        Self::Planar,
        Self::Depthwise,
        Self::Winograd,
        Self::Sparse,
    ];

    /// The name that plans print.
    pub const fn name(self) -> &'static str {
        ["direct", "planar", "depthwise", "winograd", "sparse"][self as usize]
    }

    /// The method with this name, if there is one.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name() == name)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Convolution {
    pub(crate) fn output_shape(&self) -> Dims {
        let field = self.windows.iter().map(|window| window.output);
        [self.batch, self.groups, self.out_channels]
            .into_iter()
            .chain(field)
            .collect()
    }

    /// What each output sums over: the input channels, then the kernel's dimensions.
    pub(crate) fn sum_shape(&self) -> Dims {
        let kernel = self.windows.iter().map(|window| window.kernel);
        iter::once(self.in_channels).chain(kernel).collect()
    }

    pub(crate) fn weights_shape(&self) -> Dims {
        [self.groups, self.out_channels]
            .into_iter()
            .chain(self.sum_shape())
            .collect()
    }

    /// The output, then the epilogue's operands.
    pub(crate) fn results(&self) -> impl Iterator<Item = &Operand> {
        iter::once(&self.output).chain(self.epilogue.iter().flat_map(|it| &it.operands))
    }

    /// Every operand that has strides, in a routine's order.
    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let extra = self.epilogue.iter_mut().flat_map(|it| &mut it.operands);
        [&mut self.input, &mut self.weights, &mut self.output]
            .into_iter()
            .chain(extra)
    }

    /// The input or the weights, during a run.
    ///
    /// # Safety
    /// `buffers` holds this convolution's operands.
    pub(crate) unsafe fn source(&self, operand: usize, buffers: &Buffers) -> Source {
        let ty = [self.input.ty, self.weights.ty][operand];
        let after_input = operand == WEIGHTS && self.input.ty == ElementType::Quarter;
        let metadata = OUTPUT + self.results().count() + usize::from(after_input);
        // SAFETY: a quarter operand has its metadata byte among the operands.
        let metadata = (ty == ElementType::Quarter).then(|| unsafe { *buffers.operands[metadata] });
        Source {
            at: buffers.operands[operand],
            ty,
            metadata: metadata.unwrap_or(0),
        }
    }
}
