//! What to multiply, and the methods to choose from.

use std::fmt;

use tremula_kernel::{Epilogue, Operand};

/// `C[batch.., row, column] = epilogue(sum over k of A[batch.., row, k] * B[batch.., k, column])`.
///
/// A and B are both double, or each is any floating-point type no wider than float. Sums are
/// double in the first case and float in the second. C has the type of the epilogue's result, or
/// else any type that the sums can be cast to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Matmul {
    /// Sizes of the batch dimensions, which come first in every operand's strides.
    pub batch: Vec<usize>,
    /// Rows of A and C.
    pub rows: usize,
    /// Length of the inner dimension.
    pub depth: usize,
    /// Columns of B and C.
    pub columns: usize,
    /// Strided over `[batch.., rows, depth]`.
    pub a: Operand,
    /// Strided over `[batch.., depth, columns]`.
    pub b: Operand,
    /// Strided over `[batch.., rows, columns]`, as the epilogue's operands are.
    pub c: Operand,
    /// Whether A and B change so seldom that they may be packed ahead of the runs.
    pub constant: [bool; 2],
    /// Element-wise work on the product.
    pub epilogue: Option<Epilogue>,
    /// Whether only methods that are exact on small integers may be used.
    pub exact: bool,
    /// The method to use, in place of the cost model's choice.
    pub method: Option<Method>,
}

/// A way to compute a product. Each computes any shape, though it is fast only for its own kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    /// Packs cache-sized blocks of B into panels for the microkernel, folded when B is narrow. The
    /// only one for double.
    Packed,
    /// For few rows: reads the rows of B where they lie, once, several at a time.
    Stream,
    /// For few rows or columns: takes inner products, with vectors along the inner dimension.
    Dot,
    /// For batches of small matrices: runs register tiles on the operands where they lie.
    Direct,
    /// For network layers with a constant factor: trades a third of the multiplications for
    /// additions, by Winograd's inner product. It is not exact on small integers.
    Paired,
}

impl Method {
    /// Every method.
    pub const ALL: [Self; 5] = [
        Self::Packed,
        Self::Stream,
        Self::Dot,
        Self::Direct,
        Self::Paired,
    ];

    /// The name that plans print.
    pub const fn name(self) -> &'static str {
        ["packed", "stream", "dot", "direct", "paired"][self as usize]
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
