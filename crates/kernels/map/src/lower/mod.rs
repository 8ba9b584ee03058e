//! Translates a formula into a lane program.

mod cast;
mod float;
mod integer;
mod memory;
mod minifloat;

use tremula_types::{BinaryOp, ElementType, Formula, Term, TernaryOp, UnaryOp};

use crate::{
    Along,
    lane::{Builder, Group, Op, Place, Port, Program, Value, Width},
};

/// One pass's elements of one type.
///
/// Narrow integers are extended to words by their sign; half and bfloat16 are floats that happen to
/// be representable; the FP8 types are their codes. A type of up to 32 bits has one part, twice.
#[derive(Clone, Copy)]
struct Elements<'a> {
    ty: ElementType,
    parts: [Value<'a>; 2],
}

impl<'a> Elements<'a> {
    fn words(ty: ElementType, value: Value<'a>) -> Self {
        Self {
            ty,
            parts: [value; 2],
        }
    }

    fn from_fn(ty: ElementType, mut part: impl FnMut(usize) -> Value<'a>) -> Self {
        match width_of(ty) {
            Width::Word => Self::words(ty, part(0)),
            Width::Long => Self {
                ty,
                parts: [part(0), part(1)],
            },
        }
    }

    /// Gives masks of any width the form of bools.
    fn into_bools(self) -> Self {
        let mask = match width_of(self.ty) {
            Width::Word => self.parts[0],
            Width::Long => Value::low_words(self.parts),
        };
        Self::words(ElementType::Bool, mask)
    }

    /// Applies a function that keeps the width, and gives its result the type `ty`.
    fn compute(self, ty: ElementType, part: impl FnMut(usize) -> Value<'a>) -> Self {
        let result = Self::from_fn(self.ty, part);
        if ty == ElementType::Bool {
            result.into_bools()
        } else {
            result
        }
    }
}

fn width_of(ty: ElementType) -> Width {
    if ty.size() == 8 {
        Width::Long
    } else {
        Width::Word
    }
}

/// The program for a formula whose inputs lie as `inputs` says, and its constants. `scaling`
/// is as for [`Builder::new`].
pub(crate) fn lower(formula: &Formula, inputs: &[Along], scaling: bool) -> (Program, Vec<Group>) {
    let builder = Builder::new(24 + 2 * formula.nodes.len(), scaling);
    let mut ports: Vec<_> = inputs
        .iter()
        .map(|&along| Port { size: 1, along })
        .collect();
    let mut values: Vec<Elements<'_>> = Vec::with_capacity(formula.nodes.len());
    for node in &formula.nodes {
        let ty = node.ty;
        values.push(match node.term {
            Term::Input(index) => {
                ports[index].size = ty.size();
                Elements::from_fn(ty, |part| {
                    let part = if inputs[index] == Along::Rows {
                        0
                    } else {
                        part
                    };
                    memory::unpack(ty, builder.load(width_of(ty), place(index, part)))
                })
            }
            Term::Constant(bits) => Elements::from_fn(ty, |_| memory::constant(&builder, ty, bits)),
            Term::Cast(a) => cast::cast(values[a], ty),
            Term::DecodeQuarter(a, metadata) => {
                let value =
                    minifloat::decode_quarter(values[a].parts[0], values[metadata].parts[0]);
                Elements::words(ty, value)
            }
            Term::EncodeQuarter(a, metadata) => {
                let code = minifloat::encode_quarter(values[a].parts[0], values[metadata].parts[0]);
                Elements::words(ty, code)
            }
            Term::Unary(op, a) => unary(op, values[a]),
            Term::Binary(op, a, b) => binary(op, values[a], values[b]),
            Term::Ternary(TernaryOp::Select, a, b, mask) => {
                select(values[mask].parts[0], values[a], values[b])
            }
            Term::Ternary(TernaryOp::Clamp, x, low, high) => binary(
                BinaryOp::Min,
                binary(BinaryOp::Max, values[x], values[low]),
                values[high],
            ),
        });
    }
    let mut stores = Vec::new();
    for &output in &formula.outputs {
        let Elements { ty, parts } = values[output];
        for (part, &value) in parts.iter().enumerate().take(ty.size().div_ceil(4)) {
            stores.push((place(ports.len(), part), memory::pack(ty, value)));
        }
        ports.push(Port {
            size: ty.size(),
            along: Along::Columns,
        });
    }
    builder.finish(ports, &stores)
}

fn place(operand: usize, part: usize) -> Place {
    Place {
        operand: operand as u32,
        part: part as u8,
    }
}

fn unary(op: UnaryOp, a: Elements<'_>) -> Elements<'_> {
    let lower = if a.ty.is_float() {
        float::unary
    } else {
        integer::unary
    };
    a.compute(op.result_type(a.ty), |part| lower(op, a.ty, a.parts[part]))
}

fn binary<'a>(op: BinaryOp, a: Elements<'a>, b: Elements<'a>) -> Elements<'a> {
    let lower = if a.ty.is_float() {
        float::binary
    } else {
        integer::binary
    };
    a.compute(op.result_type(a.ty), |part| {
        lower(op, a.ty, a.parts[part], b.parts[part])
    })
}

fn select<'a>(mask: Value<'a>, yes: Elements<'a>, no: Elements<'a>) -> Elements<'a> {
    let masks = match width_of(yes.ty) {
        Width::Word => [mask; 2],
        Width::Long => extend(mask, true),
    };
    Elements::from_fn(yes.ty, |part| {
        masks[part].select(yes.parts[part], no.parts[part])
    })
}

/// Words as 64-bit integers.
fn extend(words: Value<'_>, signed: bool) -> [Value<'_>; 2] {
    words.widen(Op::Extend { size: 4, signed })
}
