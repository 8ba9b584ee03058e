//! The whole graph on tiles: placement, the steps of every operation, and memory with liveness.

mod convolve;
mod exchange;
mod layout;
mod ledger;
mod liveness;
mod map;
mod memory;
mod moves;
mod placement;
mod reduce;
mod vertices;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tremula_graph::ir::{Access, Definition, Op, Step};
use tremula_graph::{ElementType, Error, Result, Sequence, Tensor};
use tremula_report::{Hardware, Memory, PlanReport, Profile, ProgramProfile, TileBytes, Tiles};

use self::layout::Shares;
pub(crate) use self::ledger::Frequency;
use self::ledger::{Ledger, Work};
use self::liveness::Liveness;
use self::memory::Claim;
use self::placement::Placement;
use crate::Chip;
use crate::plan::Schedule;
use crate::timing::{Round, WORD_BYTES};

/// How many of the fullest tile's variables a profile lists.
const LISTED_VARIABLES: usize = 16;
/// The supervisor's cycles to count a loop's iteration, or to test a predicate, and branch.
const BRANCH_CYCLES: f64 = 12.0;

/// Programs laid on tiles.
#[derive(Debug)]
pub(crate) struct Tiled {
    /// With no executions or times yet.
    pub profile: Profile,
    /// For each step of the profile.
    pub frequencies: Vec<Frequency>,
    /// For each `Convolve`, in the order of a walk.
    pub schedules: Vec<Arc<Schedule>>,
    /// The step at which the fullest tile peaks, if its use varies.
    pub peak_step: Option<usize>,
}

pub(crate) fn lay_on_tiles(
    chip: &Chip,
    definition: &Definition,
    programs: &[Sequence],
) -> Result<Tiled> {
    let mut compiler = Compiler {
        chip,
        definition,
        placement: Placement::new(chip, definition),
        liveness: Liveness::new(definition),
        ledger: Ledger::new(chip),
        pool: 0..0,
        bodies: 0,
        functions: FxHashSet::default(),
        schedules: Vec::new(),
        plans: Vec::new(),
        warnings: Vec::new(),
    };
    let mut lengths = Vec::new();
    for program in programs {
        let first = compiler.ledger.next();
        compiler.sequence(program)?;
        compiler.liveness.end_program();
        lengths.push(compiler.ledger.next() - first);
    }
    for view in liveness::seen_by_host(definition) {
        compiler.placement.place(view)?;
    }
    Ok(compiler.finish(&lengths))
}

/// Walks the programs once. Each kind of operation is priced in a module of its own.
struct Compiler<'a> {
    chip: &'a Chip,
    definition: &'a Definition,
    placement: Placement<'a>,
    liveness: Liveness<'a>,
    ledger: Ledger<'a>,
    /// The tiles of the operation being priced.
    pool: Range<usize>,
    /// How many bodies of `While`, `If` and `Switch` have been met.
    bodies: usize,
    functions: FxHashSet<usize>,
    schedules: Vec<Arc<Schedule>>,
    plans: Vec<PlanReport>,
    warnings: Vec<String>,
}

impl Compiler<'_> {
    fn sequence(&mut self, sequence: &Sequence) -> Result<()> {
        for step in sequence.steps() {
            self.ledger.name = step.name.clone();
            self.operation(step)
                .map_err(|error| error.context(&step.name))?;
            self.nested(step)?;
        }
        Ok(())
    }

    fn operation(&mut self, step: &Step) -> Result<()> {
        let mut used = Vec::new();
        step.op.visit(|view, access| used.push((view, access)));
        if used
            .iter()
            .any(|(view, _)| view.element_type() == ElementType::Double)
        {
            return Err(Error::unsupported(format_args!(
                "{} has no type double",
                self.chip.name
            )));
        }
        self.pool = self.placement.pool(&step.tiles)?;
        let first = self.ledger.next();
        match &step.op {
            Op::Copy {
                source,
                destination,
            } => self.copy(source, destination)?,
            Op::Map(map) => self.map(map)?,
            Op::Reduce(reduce) => self.reduce(reduce)?,
            Op::Convolve {
                convolutions,
                options,
            } => self.convolve(convolutions, options)?,
            Op::Gather(gather) => self.look_up("gather", &gather.from, &gather.output)?,
            Op::Scatter(scatter) => self.look_up("scatter", &scatter.to, &scatter.updates)?,
            Op::Sort(sort) => self.sort(sort)?,
            Op::Scan(scan) => self.scan(scan)?,
            Op::Random(random) => self.random(random)?,
            Op::SetSeed(_) => self.tell_all_tiles("set seed"),
            Op::Execute(set) => self.execute(set)?,
            Op::Print { tensor, .. } | Op::Send { source: tensor, .. } => {
                self.host_transfer("to host", tensor)?
            }
            Op::Receive { destination, .. } => self.host_transfer("from host", destination)?,
            Op::If(_) | Op::Switch(_) => self.tell_all_tiles("branch"),
            // Its predicate is read after its condition has run.
            Op::While(_) => return Ok(()),
            Op::WriteUndef(_) | Op::Repeat { .. } | Op::Call(_) => {}
        }
        used.sort_by_key(|(_, access)| *access == Access::Write);
        used.into_iter()
            .try_for_each(|(view, access)| self.touch(view, access, first))
    }

    /// Records that the steps from `first` on use `view`.
    fn touch(&mut self, view: &Tensor, access: Access, first: usize) -> Result<()> {
        self.liveness.access(
            view,
            access,
            first..=self.ledger.next().saturating_sub(1).max(first),
        );
        self.placement.place(view)
    }

    fn nested(&mut self, step: &Step) -> Result<()> {
        let outer = self.ledger.frequency;
        match &step.op {
            Op::Repeat { count, body } => {
                self.ledger.frequency.times = outer.times.saturating_mul(*count);
                self.scope(true, *count == 0, |compiler| compiler.sequence(body))?;
            }
            Op::While(looped) => self.scope(true, false, |compiler| {
                compiler.count_body();
                compiler.sequence(&looped.condition)?;
                (compiler.ledger.name, compiler.pool) =
                    (step.name.clone(), compiler.placement.pool(&step.tiles)?);
                let first = compiler.ledger.next();
                compiler.tell_all_tiles("branch");
                compiler.touch(&looped.predicate, Access::Read, first)?;
                compiler.count_body();
                compiler.scope(false, true, |compiler| compiler.sequence(&looped.body))
            })?,
            Op::Call(function) => {
                let reused = self.ledger.reuses_code;
                self.ledger.reuses_code |= !self.functions.insert(function.id());
                self.sequence(function.body())?;
                self.ledger.reuses_code = reused;
            }
            op => {
                for body in op.bodies() {
                    self.count_body();
                    self.scope(false, true, |compiler| compiler.sequence(body))?;
                }
            }
        }
        self.ledger.frequency = outer;
        Ok(())
    }

    fn count_body(&mut self) {
        self.ledger.frequency = Frequency {
            body: Some(self.bodies),
            times: 1,
        };
        self.bodies += 1;
    }

    fn scope(
        &mut self,
        is_loop: bool,
        is_optional: bool,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.liveness
            .enter(self.ledger.next(), is_loop, is_optional);
        body(self)?;
        self.liveness.leave(self.ledger.next().saturating_sub(1));
        Ok(())
    }

    /// Sends a word or two to every tile, as they all follow the same control flow.
    fn tell_all_tiles(&mut self, kind: &str) {
        let round = Round {
            exchange: self.chip.exchange_cycles(WORD_BYTES),
            link: self.link_cycles_of_pool(WORD_BYTES),
            compute: BRANCH_CYCLES,
        };
        let tiles: Rc<Shares> = Rc::new(self.pool.clone().map(|tile| (tile, 1)).collect());
        self.ledger.push(Work::new(kind, &tiles, round));
    }

    /// The cycles for `bytes` to cross between chips, if the operation's tiles span several.
    fn link_cycles_of_pool(&self, bytes: f64) -> f64 {
        if self.chips_of(&self.pool) > 1 {
            self.chip.link_cycles(bytes)
        } else {
            0.0
        }
    }

    fn chips_of(&self, tiles: &Range<usize>) -> usize {
        tiles.end.div_ceil(self.chip.tiles_per_ipu) - tiles.start / self.chip.tiles_per_ipu
    }

    fn warn(&mut self, warning: &str) {
        self.warnings
            .push(format!("{}: {warning}", self.ledger.name));
    }

    /// A claim for each variable that is always live, and for each live range of the others.
    fn variable_claims(&self) -> Vec<Claim> {
        let is_always_live = &self.liveness.is_always_live;
        let always = (0..is_always_live.len())
            .filter(|&index| is_always_live[index])
            .map(|index| (index, None));
        let ranges = self
            .liveness
            .ranges
            .iter()
            .filter(|(index, _)| !is_always_live[*index]);
        let claim = |(index, steps): (usize, _)| {
            let (variable, layout) = (
                &self.definition.variables[index],
                self.placement.layouts()[index].as_ref()?,
            );
            let unit = variable.tensor.element_type().size() as u64;
            Some(Claim {
                name: variable.name.clone(),
                shares: layout.spread.shares.clone(),
                unit,
                most: u64::MAX,
                steps,
            })
        };
        always
            .chain(ranges.map(|(index, steps)| (*index, Some(steps.clone()))))
            .filter_map(claim)
            .collect()
    }

    fn finish(mut self, program_lengths: &[usize]) -> Tiled {
        let mut claims = self.variable_claims();
        let variables =
            self.placement.layouts().iter().flatten().count() + self.ledger.claims.len();
        claims.append(&mut self.ledger.claims);
        let usage = memory::usage(
            self.chip,
            &claims,
            self.ledger.next(),
            &self.ledger.code(),
            &self.ledger.interleaved,
        );
        let tiles = Tiles {
            chips: self.chip.ipus,
            bytes_per_tile: self.chip.bytes_per_tile,
            clock_hz: self.chip.clock_hz,
            vertices: self.ledger.vertices,
            compute_sets: self.ledger.compute_sets,
            variables: variables as u64,
            usage: usage.tiles,
        };
        let peak_step = usage.peak_steps[tiles.fullest()];
        let sum = |name: &str, part: fn(&TileBytes) -> u64| {
            (
                name.to_string(),
                tiles.usage.iter().map(part).fold(0, u64::saturating_add),
            )
        };
        let memory = Memory {
            parts: vec![
                sum("code and stacks", |tile| tile.code),
                sum("always live", |tile| tile.always_live),
                sum("temporaries", |tile| tile.temporary),
            ],
            largest: memory::largest(&claims, tiles.fullest(), peak_step, LISTED_VARIABLES),
        };
        let frequencies = self.ledger.steps.iter().map(|step| step.1).collect();
        let steps = self.ledger.steps.into_iter().zip(usage.live_bytes);
        let mut steps =
            steps.map(|((step, _), live_bytes)| tremula_report::Step { live_bytes, ..step });
        let programs = program_lengths.iter().map(|&length| ProgramProfile {
            runs: 0,
            steps: steps.by_ref().take(length).collect(),
        });
        self.warnings.dedup();
        let profile = Profile {
            device: self.chip.name.clone(),
            hardware: Hardware::Tiles(tiles),
            programs: programs.collect(),
            plans: self.plans,
            memory,
            warnings: self.warnings,
        };
        Tiled {
            profile,
            frequencies,
            schedules: self.schedules,
            peak_step,
        }
    }
}
