//! The types of a convolution's operands, partial sums and result on the chip.

use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, PartialsType};
use tremula_types::ElementType;

/// A floating-point type that the chip computes in, narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Precision {
    Quarter,
    Half,
    Float,
}

impl Precision {
    /// The narrowest of the chip's types that holds every value of `ty`.
    pub fn holding(ty: ElementType) -> Self {
        match ty {
            ElementType::Quarter => Self::Quarter,
            ElementType::Half => Self::Half,
            _ if ty.is_fp8() => Self::Half,
            _ => Self::Float,
        }
    }

    pub fn element_type(self) -> ElementType {
        match self {
            Self::Quarter => ElementType::Quarter,
            Self::Half => ElementType::Half,
            Self::Float => ElementType::Float,
        }
    }

    pub fn bytes(self) -> f64 {
        self.element_type().size() as f64
    }
}

impl From<PartialsType> for Precision {
    fn from(ty: PartialsType) -> Self {
        Self::holding(ty.into())
    }
}

/// The options' types, adjusted to what the operands and the result allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Types {
    /// The operands as they are stored.
    pub stored: ElementType,
    /// The operands as the kernels could read them.
    pub operand: Precision,
    /// Sums within a tile.
    pub partial: Precision,
    /// Sums that pass between tiles.
    pub inter_tile: Precision,
    /// Sums that pass between chips.
    pub inter_ipu: Precision,
    pub result: Precision,
}

impl Types {
    pub fn new(params: &ConvParams, options: &ConvOptions) -> Self {
        let operand = Precision::holding(params.input_type);
        let result = Precision::holding(params.output_type);
        let asked = match operand {
            Precision::Quarter => Precision::Half,
            _ => options.partials_type.into(),
        };
        let partial = asked.max(operand).max(result);
        let passed = |asked: PartialsType| Precision::from(asked).max(result).min(partial);
        Self {
            stored: params.input_type,
            operand,
            partial,
            inter_tile: passed(options.inter_tile_partials_type),
            inter_ipu: passed(options.inter_ipu_partials_type),
            result,
        }
    }
}
