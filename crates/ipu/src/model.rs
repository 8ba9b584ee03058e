//! A graph compiled for a chip.

use std::fmt::Write;
use std::sync::Arc;

use tremula_graph::ir::Definition;
use tremula_graph::{Error, Result, Sequence};
use tremula_report::Profile;

use crate::tiles::{Tiled, lay_on_tiles};
use crate::{Chip, Lowered, values};

/// How many variables the error for a graph that does not fit names.
const NAMED_VARIABLES: usize = 5;

/// The plans, the steps and the tile memory of some programs. It holds no tensor data.
#[derive(Debug)]
pub struct Model {
    chip: Chip,
    definition: Arc<Definition>,
    programs: Vec<Sequence>,
    tiled: Tiled,
}

impl Model {
    /// Plans and places `programs`. It succeeds even if they do not fit, so that the profile can
    /// show why; [`check_fits`](Self::check_fits) gives that error.
    pub fn compile(
        chip: &Chip,
        definition: Arc<Definition>,
        programs: &[Sequence],
    ) -> Result<Self> {
        chip.validate()?;
        programs
            .iter()
            .try_for_each(|program| definition.check_program(program))?;
        let tiled = lay_on_tiles(chip, &definition, programs)?;
        Ok(Self {
            chip: chip.clone(),
            definition,
            programs: programs.to_vec(),
            tiled,
        })
    }

    /// The profile of one run of each program, with each branch and each `While` taken once.
    pub fn profile(&self) -> Profile {
        self.profile_with(|_, _| 1)
    }

    /// The profile of `runs[i]` runs of each program `i`, in which [`Lowered::counters`] rose by
    /// `entries`.
    pub fn profile_of_runs(&self, runs: &[u64], entries: &[u64]) -> Profile {
        let count = |counts: &[u64], index: usize| counts.get(index).copied().unwrap_or(0);
        let mut profile = self.profile_with(|program, body| {
            body.map_or(count(runs, program), |body| count(entries, body))
        });
        profile
            .programs
            .iter_mut()
            .zip(runs)
            .for_each(|(program, &runs)| program.runs = runs);
        profile
    }

    /// `count` says how often a program ran, or else a body in it.
    fn profile_with(&self, count: impl Fn(usize, Option<usize>) -> u64) -> Profile {
        let mut profile = self.tiled.profile.clone();
        let mut frequencies = self.tiled.frequencies.iter();
        for (index, program) in profile.programs.iter_mut().enumerate() {
            for (step, frequency) in program.steps.iter_mut().zip(&mut frequencies) {
                step.executions = count(index, frequency.body).saturating_mul(frequency.times);
                step.seconds =
                    step.executions as f64 * step.cycles.total() as f64 / self.chip.clock_hz;
            }
        }
        profile
    }

    /// Fails, saying where and what to change, if any tile needs more memory than it has.
    pub fn check_fits(&self) -> Result<()> {
        let profile = &self.tiled.profile;
        let Some(tiles) = profile.tiles().filter(|tiles| !tiles.fits()) else {
            return Ok(());
        };
        let (fullest, has) = (tiles.fullest(), tiles.bytes_per_tile);
        let mut message = format!(
            "the graph does not fit {}: tile {fullest} needs {} bytes and has {has}, and {} of the {} tiles overflow.",
            profile.device,
            tiles.max_tile_bytes(),
            tiles.overflowing(),
            tiles.usage.len()
        );
        let _ = match self
            .tiled
            .peak_step
            .and_then(|index| Some((index, profile.steps().nth(index)?)))
        {
            Some((index, step)) => write!(
                message,
                "\nIt is fullest in step {index}, {:?} ({}).",
                step.name, step.kind
            ),
            None => write!(message, "\nIt is as full in every step."),
        };
        let largest = profile.memory.largest.iter().take(NAMED_VARIABLES);
        let largest: Vec<_> = largest
            .map(|variable| {
                format!(
                    "\n  {:>12} bytes  {}",
                    variable.bytes,
                    variable.name.escape_debug()
                )
            })
            .collect();
        if !largest.is_empty() {
            message += &format!(" The largest live variables there:{}", largest.concat());
        }
        Err(Error::out_of_memory(format_args!(
            "{message}\n{}",
            advice(tiles)
        )))
    }

    /// The programs with each convolution replaced by the pieces of its plan.
    pub fn lower(&self) -> Result<Lowered> {
        values::lower(
            &self.chip,
            &self.definition,
            &self.programs,
            &self.tiled.schedules,
        )
    }
}

fn advice(tiles: &tremula_report::Tiles) -> String {
    let (fullest, has) = (tiles.usage[tiles.fullest()], tiles.bytes_per_tile as f64);
    let lasting: f64 = tiles.usage.iter().map(|tile| tile.always_live as f64).sum();
    let all = has * tiles.usage.len() as f64;
    if lasting > all {
        let chips = (lasting / all * tiles.chips as f64).ceil();
        format!(
            "The tensors that are always live take {lasting} bytes, and all the tiles have {all}. Use smaller tensors, a narrower type, more tiles or at least {chips} chips."
        )
    } else if fullest.code as f64 > has / 2.0 {
        "Much of it is code. Share repeated steps with a loop or a function, or use larger tiles."
            .into()
    } else if (fullest.code + fullest.always_live) as f64 > has {
        "Tensors that are always live overflow it on their own. Map them more evenly, or use a narrower type or more tiles.".into()
    } else {
        "Lower availableMemoryProportion for that step, or use half partials, a smaller batch or more tiles.".into()
    }
}
