//! Element-wise work, which runs on the tiles that hold its result.

use tremula_graph::ir::{Map, Random};
use tremula_graph::{BinaryOp, Distribution, ElementType, Result, Tensor, UnaryOp};
use tremula_types::{Formula, Node, Term};

use super::Compiler;
use super::ledger::Work;
use crate::Chip;
use crate::timing::{Round, ceil_div};

/// An operation's cycles for a worker: for one vector of floats and of halves, or for one element.
enum Rate {
    Vector(f64, f64),
    Element(f64, f64),
}

/// A vector loop of one simple instruction, with its loads and its store.
const SIMPLE: Rate = Rate::Vector(3.0, 3.0);
/// A function that the chip has no instruction for, and that a library routine computes.
const LIBRARY: Rate = Rate::Element(320.0, 320.0);
/// The loads and the store of such a loop, which a fused expression pays only once.
const MEMORY_CYCLES: f64 = 2.0;

fn unary_rate(op: UnaryOp) -> Rate {
    use UnaryOp::*;
    match op {
        Neg | Square | Abs => Rate::Vector(2.0, 2.0),
        Exp | Exp2 | Expm1 => Rate::Vector(6.0, 4.0),
        Log | Log1p | Tanh => Rate::Vector(12.0, 4.0),
        Sigmoid => Rate::Vector(12.0, 6.0),
        Inv => Rate::Vector(10.0, 21.0),
        Sqrt | Rsqrt => Rate::Vector(10.0, 23.0),
        // A division, an exponential and a polynomial of five terms.
        Erf | GeluErf => Rate::Vector(28.0, 37.0),
        Sin | Cos | Tan => Rate::Element(2300.0, 25.0),
        Cbrt | Asin => LIBRARY,
        _ => SIMPLE,
    }
}

fn binary_rate(op: BinaryOp) -> Rate {
    use BinaryOp::*;
    match op {
        Max | Min | Fmax | Fmin => Rate::Vector(3.0, 4.0),
        Div => Rate::Vector(10.0, 21.0),
        VarianceToInvStdDev | InvStdDevToVariance => Rate::Vector(12.0, 25.0),
        Pow | Rem | Atan2 => LIBRARY,
        _ => SIMPLE,
    }
}

impl Rate {
    fn per_element(&self, chip: &Chip, ty: ElementType) -> f64 {
        let is_half = ty == ElementType::Half;
        match *self {
            Self::Vector(_, half) if is_half => half / chip.vector_width(2.0),
            Self::Vector(float, _) => float / chip.vector_width(4.0),
            Self::Element(_, half) if is_half => half,
            Self::Element(float, _) => float,
        }
    }
}

/// A worker's cycles for one element of `formula`, and the arithmetic operations in it.
fn formula_cost(chip: &Chip, formula: &Formula) -> (f64, u64) {
    let (mut cycles, mut operations) = (0.0, 0);
    for Node { term, .. } in &formula.nodes {
        let Some(ty) = term
            .operands()
            .next()
            .map(|operand| formula.nodes[operand].ty)
        else {
            continue;
        };
        let rate = match *term {
            Term::Cast(_) | Term::DecodeQuarter(..) | Term::EncodeQuarter(..) => {
                cycles += Rate::Vector(1.0, 2.0).per_element(chip, ty);
                continue;
            }
            // Integers have no vector unit, and no divider.
            Term::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow, ..)
            | Term::Unary(UnaryOp::Sqrt, _)
                if !ty.is_float() =>
            {
                Rate::Element(277.0, 277.0)
            }
            _ if !ty.is_float() => Rate::Element(7.0, 7.0),
            Term::Unary(op, _) => unary_rate(op),
            Term::Binary(op, ..) => binary_rate(op),
            _ => SIMPLE,
        };
        let alone = rate.per_element(chip, ty);
        let [memory, least] =
            [MEMORY_CYCLES, 1.0].map(|cycles| Rate::Vector(cycles, cycles).per_element(chip, ty));
        cycles += if operations == 0 {
            alone
        } else {
            (alone - memory).max(least)
        };
        operations += 1;
    }
    (cycles, operations)
}

impl Compiler<'_> {
    pub(super) fn map(&mut self, map: &Map) -> Result<()> {
        let Some((result, others)) = map.outputs.split_first() else {
            return Ok(());
        };
        let (cycles, operations) = formula_cost(self.chip, &map.formula);
        let operands: Vec<_> = map.inputs.iter().chain(others).collect();
        let mut work = self.element_wise("map", result, &operands)?;
        let elements = work.tiles.most as f64;
        let storing = self.chip.copy_cycles(
            elements * result.element_type().size() as f64,
            f64::INFINITY,
        );
        work.round.compute += self.chip.loop_cycles(elements, cycles).max(storing);
        work.flops = operations.saturating_mul(result.num_elements() as u64);
        self.ledger.push(work);
        Ok(())
    }

    pub(super) fn copy(&mut self, source: &Tensor, destination: &Tensor) -> Result<()> {
        let mut work = self.element_wise("copy", destination, &[source])?;
        let bytes = work.tiles.most as f64 * source.element_type().size() as f64;
        match work.incoming.pop_if(|traffic| !traffic.is_transposed) {
            // The exchange delivers straight into the destination.
            Some(traffic) => {
                (work.round, work.exchanged_bytes) = (traffic.round(self.chip), traffic.bytes())
            }
            None if work.incoming.is_empty() => {
                work.round.compute = self.chip.copy_cycles(bytes, f64::INFINITY)
            }
            None => {}
        }
        self.ledger.push(work);
        Ok(())
    }

    /// Fills a placed view.
    pub(super) fn zero(&mut self, view: &Tensor) {
        let tiles = self.placement.holders(view);
        let bytes = tiles.most as f64 * view.element_type().size() as f64;
        self.ledger.push(Work::new(
            "zero",
            &tiles,
            Round::compute(self.chip.copy_cycles(bytes, f64::INFINITY)),
        ));
    }

    pub(super) fn random(&mut self, random: &Random) -> Result<()> {
        if random.seed.is_some() {
            self.tell_all_tiles("set seed");
        }
        // A worker's generator gives a vector a cycle; the rest shapes and stores it.
        let cycles = match random.distribution {
            Distribution::LogUniform { .. } => 10.0,
            Distribution::TruncatedNormal { .. } => 24.0,
            _ => 4.0,
        };
        let mut work = self.element_wise("random", &random.output, &[])?;
        let width = self
            .chip
            .vector_width(random.output.element_type().size() as f64);
        work.round.compute = self
            .chip
            .loop_cycles(ceil_div(work.tiles.most as f64, width), cycles);
        self.ledger.push(work);
        Ok(())
    }

    /// Places `result` and `operands`, which share a shape, together as far as they are free, and
    /// returns the work of bringing the operands to the result's tiles.
    pub(super) fn element_wise(
        &mut self,
        kind: &str,
        result: &Tensor,
        operands: &[&Tensor],
    ) -> Result<Work> {
        let placement = &mut self.placement;
        let mut model = None;
        for (index, operand) in operands.iter().enumerate() {
            if placement.free_variable(operand).is_none() {
                placement.place(operand)?;
                if placement.place_beside(operand, result)? {
                    model = Some(index);
                }
            }
        }
        placement.place(result)?;
        let mut work = Work::new(kind, &placement.holders(result), Round::default());
        for (index, operand) in operands.iter().enumerate() {
            if model != Some(index) && !placement.place_beside(result, operand)? {
                placement.place(operand)?;
                work.incoming.extend(placement.traffic(operand, result));
            }
        }
        Ok(work)
    }
}
