//! The choices that scatters and sorts offer.

/// How a scatter combines an update with the element that it lands on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ScatterOp {
    /// The update takes its place. Of several, the last in row-major order stays.
    #[default]
    Replace,
    /// Sum. Integers wrap, and bools give their logical or.
    Add,
    /// Product. Integers wrap, and bools give their logical and.
    Mul,
    /// The lesser, passing NaN on.
    Min,
    /// The greater, passing NaN on.
    Max,
}

/// The direction of a sort. Equal elements keep their order in both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum SortOrder {
    /// The least first.
    #[default]
    Ascending,
    /// The greatest first.
    Descending,
}
