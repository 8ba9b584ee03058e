//! Reductions: each tile reduces what it holds, and stages across tiles combine the rest.

use tremula_graph::ir::Reduce;
use tremula_graph::{ElementType, ReduceOp, Result, Tensor};

use super::Compiler;
use super::exchange::Traffic;
use super::ledger::Work;
use crate::Chip;
use crate::plan::fan_ins;
use crate::timing::{Round, ceil_div};

/// A worker's cycles to start the vertex for one run of data, and the one for any pattern.
const CONTIGUOUS_SETUP: f64 = 20.0;
const GENERAL_SETUP: f64 = 60.0;

/// The tile's cycles to combine `elements` of `size` bytes into `results`.
fn vertex_cycles(chip: &Chip, op: ReduceOp, elements: f64, size: f64, results: f64) -> f64 {
    let vectors = 1.0 / chip.vector_width(size);
    let (setup, per_element) = match op {
        ReduceOp::LogicalAnd | ReduceOp::LogicalOr => (GENERAL_SETUP, 25.0),
        ReduceOp::LogAdd => (GENERAL_SETUP, 36.0),
        _ if results == 1.0 => (CONTIGUOUS_SETUP, vectors),
        ReduceOp::Add | ReduceOp::SquareAdd => (GENERAL_SETUP, 4.5 * vectors),
        _ => (GENERAL_SETUP, 6.0 * vectors),
    };
    let workers = chip.workers as f64;
    workers * (setup + (ceil_div(elements, workers) * per_element).ceil())
}

impl Compiler<'_> {
    pub(super) fn reduce(&mut self, reduce: &Reduce) -> Result<()> {
        let Reduce {
            op, input, output, ..
        } = reduce;
        self.placement.place(input)?;
        self.placement.place(output)?;
        let (chip, tiles) = (self.chip, self.placement.holders(input));
        let elements = ceil_div(
            input.num_elements() as f64 * tiles.most as f64,
            tiles.total() as f64,
        );
        let (results, size) = (
            output.num_elements() as f64,
            partial_type(reduce).size() as f64,
        );

        let mut partials = self.results_per_tile(input, &reduce.axes, elements);
        let compute = vertex_cycles(
            chip,
            *op,
            elements,
            input.element_type().size() as f64,
            partials,
        );
        let first = self.ledger.next();
        self.ledger.push(Work {
            flops: input.num_elements() as u64,
            ..Work::new("reduce on tile", &tiles, Round::compute(compute))
        });
        self.ledger
            .claim("partials", &tiles, partials * size, first..=first);

        let count = tiles.tiles.len() as f64;
        let mut depth = (partials * count / results).round().min(count) as u64;
        for fan_in in fan_ins(depth, true) {
            depth = depth.div_ceil(fan_in);
            let (held, fan_in) = (partials, fan_in as f64);
            partials = ceil_div(partials, fan_in).max(chip.vector_width(size).min(results));
            let received = partials * fan_in * size;
            let round = Round {
                exchange: chip.fragmented_exchange_cycles(received, partials * size),
                link: if depth == 1 && self.chips_of(&tiles.span()) > 1 {
                    chip.link_cycles(results * size)
                } else {
                    0.0
                },
                compute: vertex_cycles(chip, *op, partials * fan_in, size, partials),
            };
            let step = self.ledger.next();
            self.ledger.push(Work {
                exchanged_bytes: (held * size * count) as u64,
                ..Work::new("reduce across tiles", &tiles, round)
            });
            self.ledger
                .claim("partials", &tiles, held * size + received, step..=step);
        }
        // The last stage delivers to the output's tiles, unless those are too few to do its work.
        let owners = self.placement.holders(output);
        if self.ledger.next() == first + 1
            || owners.most as f64 > chip.workers as f64 * partials.max(32.0)
        {
            let senders = tiles
                .tiles
                .iter()
                .map(|&(tile, _)| (tile, partials as u64))
                .collect();
            let traffic = Traffic::all(
                std::rc::Rc::new(senders),
                owners.clone(),
                output.element_type().size(),
            );
            self.ledger.push(Work {
                exchanged_bytes: traffic.bytes(),
                ..Work::new("copy", &owners, traffic.round(chip))
            });
        }
        Ok(())
    }

    /// How many results the `elements` on one tile belong to. They are a block of the input that
    /// grows along its dimensions in the order of the tile's memory.
    fn results_per_tile(&self, input: &Tensor, axes: &[usize], mut elements: f64) -> f64 {
        let (shape, innermost) = (input.shape(), self.placement.innermost_step(input));
        let mut dims: Vec<_> = (0..shape.len()).rev().collect();
        if let Some(strided) = input.strided() {
            dims.sort_by_key(|&dim| strided.strides[dim].unsigned_abs());
        }
        dims.sort_by_key(|&dim| Some(shape[dim + 1..].iter().product()) != innermost);
        let mut results = 1.0;
        for dim in dims {
            let size = shape[dim] as f64;
            results *= if axes.contains(&dim) {
                1.0
            } else {
                elements.min(size)
            };
            elements = ceil_div(elements, size);
        }
        results
    }
}

/// The type in which partial results pass between tiles.
fn partial_type(reduce: &Reduce) -> ElementType {
    let output = reduce.output.element_type();
    let rounds = !matches!(reduce.op, ReduceOp::Min | ReduceOp::Max);
    match reduce.options.accum_type_inter_tile {
        _ if output != ElementType::Half => output,
        Some(asked) => asked.into(),
        None if rounds => ElementType::Float,
        None => output,
    }
}
