//! The steps of planned convolutions, given where their operands really are.

use std::rc::Rc;

use tremula_graph::conv::Convolution;
use tremula_graph::options::MultiConvOptions;
use tremula_graph::{Result, Tensor};
use tremula_report::PlanReport;

use super::Compiler;
use super::exchange::Traffic;
use super::layout::Shares;
use super::ledger::Work;
use super::placement::Slot;
use crate::plan::{Cost, Request, Seat, Source};
use crate::timing::{Round, TRANSPOSED_RUN_BYTES};

/// What each round of a convolution is called, in order.
const PHASES: [&str; 9] = [
    "rearrange",
    "broadcast",
    "convolve",
    "reduce",
    "reduce",
    "reduce",
    "reduce",
    "store",
    "remap",
];
const CONVOLVE: usize = 2;
const STORE: usize = 7;

/// One convolution, priced.
struct Priced {
    tiles: Rc<Shares>,
    cost: Cost,
    /// The last phase: taking the result to where it lives.
    remap: Round,
    flops: u64,
    /// Its index among the plans of the profile.
    plan: usize,
}

impl Priced {
    /// A phase's round, and how often the serial loop runs it.
    fn phase(&self, phase: usize) -> (Round, f64) {
        let Cost {
            rearrange,
            broadcast,
            multiply,
            reduce: [a, b, c, d],
            store,
            iterations,
            ..
        } = self.cost;
        let rounds = [
            rearrange, broadcast, multiply, a, b, c, d, store, self.remap,
        ];
        (
            rounds[phase],
            if (CONVOLVE..=STORE).contains(&phase) {
                iterations
            } else {
                1.0
            },
        )
    }
}

impl Compiler<'_> {
    pub(super) fn convolve(
        &mut self,
        convolutions: &[Convolution],
        options: &MultiConvOptions,
    ) -> Result<()> {
        let schedule = self.placement.schedule(Request {
            convolutions: convolutions
                .iter()
                .map(|one| (one.params.clone(), one.options.clone()))
                .collect(),
            options: options.clone(),
            tiles: self.pool.len(),
        })?;
        schedule
            .warning
            .iter()
            .for_each(|warning| self.warn(warning));
        let mut priced = Vec::new();
        for (index, (convolution, seat)) in convolutions.iter().zip(&schedule.seats).enumerate() {
            let name = match convolutions.len() {
                1 => self.ledger.name.to_string(),
                _ => format!("{}/{index}", self.ledger.name),
            };
            let text = seat
                .as_ref()
                .map_or("There is nothing to sum.\n".into(), Seat::to_string);
            self.plans.push(PlanReport { name, text });
            let slots = [0, 1, 2].map(|operand| Slot {
                schedule: schedule.clone(),
                pool: self.pool.clone(),
                index,
                operand,
            });
            for (slot, view) in slots.iter().zip([
                &convolution.input,
                &convolution.weights,
                &convolution.output,
            ]) {
                self.placement.place_for(slot, view)?;
            }
            match seat {
                Some(seat) => priced.push(self.price(convolution, seat, &slots)?),
                None => self.zero(&convolution.output),
            }
        }
        for together in priced.chunks(if schedule.is_parallel {
            priced.len()
        } else {
            1
        }) {
            self.run_together(together);
        }
        self.schedules.push(schedule);
        Ok(())
    }

    fn price(
        &mut self,
        convolution: &Convolution,
        seat: &Seat,
        slots: &[Slot; 3],
    ) -> Result<Priced> {
        let (chip, plan) = (self.chip, &seat.plan);
        plan.save_constraints()?;
        plan.warnings.iter().for_each(|warning| self.warn(warning));
        let views = [
            &convolution.input,
            &convolution.weights,
            &convolution.output,
        ];
        let sources = [0, 1, 2].map(|operand| {
            self.source(
                &slots[operand],
                views[operand],
                plan.innermost_dims()[operand],
            )
        });
        let mut cost = plan.cost(chip, [sources[0], sources[1]]);

        // The plan's tiles hold equal shares of each tensor, in their own order.
        let tiles: Vec<_> = seat
            .tiles(self.pool.len())
            .map(|tile| self.pool.start + tile)
            .collect();
        let shared_out = |view: &Tensor| -> Rc<Shares> {
            Rc::new(
                tiles
                    .iter()
                    .map(|&tile| (tile, view.num_elements().div_ceil(tiles.len()) as u64))
                    .collect(),
            )
        };
        for (view, _) in views[..2]
            .iter()
            .zip(sources)
            .filter(|(_, source)| *source != Source::InPlace)
        {
            // The plan has priced what its tiles receive; the senders may be fewer, or further.
            let sending = Traffic::all(
                self.placement.holders(view),
                shared_out(view),
                view.element_type().size(),
            )
            .round(chip);
            let (round, rounds) = match cost.rearrange.exchange > 0.0 {
                true => (&mut cost.rearrange, 1.0),
                false => (&mut cost.multiply, cost.iterations),
            };
            *round = round.beside(sending.times(1.0 / rounds));
        }
        let (output, size) = (views[2], views[2].element_type().size());
        let computed = shared_out(output);
        let mut remap = Round::default();
        if sources[2] != Source::InPlace || plan.remaps_output() {
            let mut traffic = Traffic::all(computed.clone(), self.placement.holders(output), size);
            (traffic.is_transposed, traffic.run_bytes) =
                (sources[2] == Source::Transposed, TRANSPOSED_RUN_BYTES);
            remap = traffic.round(chip);
        }
        let has_zeros = plan
            .params
            .dims
            .iter()
            .any(|dim| dim.output.padding != [0; 2]);
        let is_dilated = plan.problem.axes.iter().any(|axis| axis.output_period > 1);
        if plan.options.gather_conv_output || has_zeros || is_dilated {
            remap.compute +=
                chip.copy_cycles((computed.most * size as u64) as f64, TRANSPOSED_RUN_BYTES);
        }
        Ok(Priced {
            tiles: computed,
            cost,
            remap,
            flops: plan.params.flops(),
            plan: self.plans.len() - 1,
        })
    }

    fn source(&self, slot: &Slot, view: &Tensor, innermost_dim: usize) -> Source {
        let wanted = view.shape()[innermost_dim + 1..].iter().product();
        if self.placement.suits(slot, view) {
            Source::InPlace
        } else if view.shape()[innermost_dim] == 1
            || self.placement.innermost_step(view) == Some(wanted)
        {
            Source::Elsewhere
        } else {
            Source::Transposed
        }
    }

    /// Runs convolutions side by side: each phase lasts as long as the slowest of them.
    fn run_together(&mut self, convolutions: &[Priced]) {
        let tiles: Rc<Shares> = Rc::new(
            convolutions
                .iter()
                .flat_map(|one| one.tiles.tiles.iter().copied())
                .collect(),
        );
        let mut starts = [0; PHASES.len()];
        for (phase, kind) in PHASES.into_iter().enumerate() {
            starts[phase] = self.ledger.next();
            let mut work = Work::new(kind, &tiles, Round::default());
            for one in convolutions {
                let (round, rounds) = one.phase(phase);
                work.round = work.round.beside(round.times(rounds));
                work.rounds = work.rounds.max(rounds);
                let bytes = self.chip.exchanged_bytes(round.exchange * rounds)
                    * one.tiles.tiles.len() as f64;
                work.exchanged_bytes = work.exchanged_bytes.saturating_add(bytes as u64);
                work.flops =
                    work.flops
                        .saturating_add(if phase == CONVOLVE { one.flops } else { 0 });
            }
            if let (CONVOLVE, [first, ..], [.., last]) = (phase, convolutions, convolutions) {
                work.plans = first.plan..last.plan + 1;
            }
            self.ledger.push(work);
        }
        let (multiplying, last) = (starts[CONVOLVE], self.ledger.next() - 1);
        for Priced { tiles, cost, .. } in convolutions {
            self.ledger.claim(
                "rearranged operands",
                tiles,
                cost.rearranged_bytes,
                starts[0]..=last,
            );
            self.ledger.claim(
                "working copies",
                tiles,
                cost.multiply_bytes,
                multiplying..=multiplying,
            );
            self.ledger
                .claim("partials", tiles, cost.reduce_bytes, multiplying + 1..=last);
            for &(tile, _) in &tiles.tiles {
                let most = &mut self.ledger.interleaved[tile];
                *most = (*most).max(cost.interleaved_bytes as u64);
            }
        }
    }
}
