//! Cuts jobs into passes. Nothing here looks at the number of threads but to count tasks.

use std::ops::RangeInclusive;

use tremula_kernel::{Buffers, Kernel, MAX_LANES, Machine, Routine};
use tremula_moves::nest::{self, Axis};

use crate::{
    fold::{Op, lanes},
    job::{Job, Workspace, identity, reach},
    sweep::{self, Direction, MOST_GROUPS, MOST_SPREAD, STRIP_BYTES, Sweep},
};

/// A pass over many rows is cut into parts for threads to share, if it has no other work for them.
const PARTS: RangeInclusive<usize> = 4..=16;
/// Partial results cross between cores, so wide rows are cut into fewer parts.
const PARTIAL_BYTES: usize = 16 << 10;
/// Fewer rows than this are not worth another pass to cut.
const LEAST_CUT_ROWS: usize = 128;
const LEAST_PART_BYTES: usize = 64 << 10;
/// The widest run of results that counts as one piece of work.
const WIDE_BYTES: usize = 4096;
/// Narrower rows that touch are folded several abreast, since each group of them has a fixed cost.
const WIDE_ROW: usize = 256;
/// Rows of this length repay the folding of their lanes, whatever else is reduced.
const LONG_ROW: usize = 32;
/// A shorter run of elements is seldom the best axis for a vector.
const SHORT_RUN: usize = 8;

pub fn plan(jobs: Vec<Job>, mut workspace: Workspace, machine: &Machine) -> Routine {
    let (mut phases, mut steps) = (Vec::<Phase>::new(), Vec::new());
    for job in jobs {
        let mut next = Some(job);
        while let Some(job) = next {
            let sweeps;
            (sweeps, next) = pass(job, &mut workspace, machine);
            steps.push(sweeps[0].to_string());
            let tiles = sweeps.iter().map(Sweep::tiles).sum();
            let tasks = nest::task_count(tiles, sweeps.iter().map(Sweep::work).sum(), machine);
            match phases.last_mut() {
                Some(phase) if phase.tasks == 1 && tasks == 1 => phase.sweeps.extend(sweeps),
                _ => phases.push(Phase { sweeps, tasks }),
            }
        }
    }
    if steps.is_empty() {
        steps.push("nothing".into());
    }
    Routine {
        phases: phases
            .into_iter()
            .map(|phase| Box::new(phase) as _)
            .collect(),
        workspace_bytes: workspace.bytes,
        description: format!("reduce {}", steps.join(", then ")),
        ..Routine::default()
    }
}

/// What one pass does with a job's reduced axes. Those that it leaves in the job it folds whole.
struct Choice {
    direction: Direction,
    /// An axis that it only shortens.
    cut: Option<Cut>,
    /// Axes that it leaves to later passes.
    deferred: Vec<Axis>,
}

/// An axis seen as `[parts, depth, abreast]`, of which only `depth` is folded.
struct Cut {
    axis: Axis,
    depth: usize,
    /// Neighbouring rows that count as one wider row, to fill the vectors.
    abreast: usize,
}

impl Cut {
    fn new(axis: Axis, limit: usize, grain: usize, abreast: usize) -> Self {
        let rows = axis.size / abreast;
        let depth = rows.div_ceil(rows.div_ceil(limit)).next_multiple_of(grain);
        Self {
            axis,
            depth,
            abreast,
        }
    }

    /// The shapes `[parts, depth, abreast]` that cover the axis one after another.
    fn pieces(&self) -> Vec<[usize; 3]> {
        let (rows, odd) = (self.axis.size / self.abreast, self.axis.size % self.abreast);
        let mut pieces = vec![
            [rows / self.depth, self.depth, self.abreast],
            [1, rows % self.depth, self.abreast],
            [1, odd, 1],
        ];
        pieces.retain(|piece| !piece.contains(&0));
        pieces
    }
}

fn choose(job: &mut Job, leader: usize, lanes: usize) -> Choice {
    let reach = |axis: &Axis| reach(axis, leader);
    let element = job.places[leader].ty.size();
    let outer_volume = nest::volume(&job.reduced) / job.reduced.last().map_or(1, |axis| axis.size);
    let is_innermost = |inner: &mut Axis| {
        job.kept
            .last()
            .is_none_or(|kept| reach(inner) < reach(kept))
    };
    let Some(inner) = job.reduced.pop_if(is_innermost) else {
        let width = job.kept.last().map_or(1, |axis| axis.size);
        return down_columns(job, leader, width, Vec::new());
    };
    if inner.size >= LONG_ROW
        || inner.size >= outer_volume && (outer_volume == 1 || inner.size >= SHORT_RUN)
    {
        return along_rows(job, inner);
    }
    // Short rows under other reduced axes. Small windows that slide along a row are folded whole;
    // otherwise the other axes go first, when they take more away.
    match job.kept.last() {
        Some(kept)
            if reach(kept) <= MOST_SPREAD * element
                && kept.size >= lanes
                && outer_volume <= LONG_ROW =>
        {
            let width = kept.size;
            job.reduced.push(inner);
            down_columns(job, leader, width, Vec::new())
        }
        kept => {
            let joins = kept.filter(|kept| reach(kept) == inner.size * element);
            let width = inner.size * joins.map_or(1, |kept| kept.size);
            down_columns(job, leader, width, vec![inner])
        }
    }
}

fn along_rows(job: &mut Job, inner: Axis) -> Choice {
    let (deferred, limit) = (
        job.reduced.drain(..).collect(),
        STRIP_BYTES / job.total.size(),
    );
    let cut = if inner.size > limit {
        Some(Cut::new(inner, limit, 8 * MAX_LANES, 1))
    } else {
        job.reduced.push(inner);
        None
    };
    Choice {
        direction: Direction::AlongRows,
        cut,
        deferred,
    }
}

fn down_columns(job: &mut Job, leader: usize, width: usize, mut deferred: Vec<Axis>) -> Choice {
    let element = job.places[leader].ty.size();
    let touch = |rows: &Axis| reach(rows, leader) == width * element && rows.size >= LEAST_CUT_ROWS;
    let abreast = match job.reduced.last() {
        Some(rows) if width < WIDE_ROW && touch(rows) => {
            let wanted = WIDE_ROW.div_ceil(width).next_power_of_two();
            // Each row abreast leaves its own partial results.
            let least_depth = if width < 2 * LONG_ROW {
                16
            } else {
                LEAST_CUT_ROWS
            };
            wanted.min(1 << (rows.size / least_depth).ilog2())
        }
        _ => 1,
    };
    let row_bytes = width * abreast * job.total.size();
    let rows = nest::volume(&job.reduced) / abreast;
    let runs =
        nest::volume(&job.kept) * nest::volume(&deferred) / width * row_bytes.div_ceil(WIDE_BYTES);
    let group = sweep::group_size(row_bytes, element);
    let mut limit = MOST_GROUPS * group;
    let wanted = 1
        << (PARTIAL_BYTES / row_bytes)
            .clamp(*PARTS.start(), *PARTS.end())
            .ilog2();
    if runs < *PARTS.end() && rows >= LEAST_CUT_ROWS {
        let parts = usize::div_ceil(wanted, runs)
            .min(rows * row_bytes / LEAST_PART_BYTES)
            .max(rows.div_ceil(limit));
        // An even number of parts shares out better.
        limit = rows.div_ceil(if parts > 1 {
            parts.next_multiple_of(2)
        } else {
            1
        });
    }

    // Axes are taken from the inside while they fit, and the next is cut if there is room left.
    let mut outer = std::mem::take(&mut job.reduced);
    while let Some(axis) = outer.pop_if(|axis| abreast == 1 && axis.size <= limit) {
        limit /= axis.size;
        job.reduced.insert(0, axis);
    }
    let cut = outer
        .pop_if(|_| limit > 1)
        .map(|axis| Cut::new(axis, limit, 1, abreast));
    deferred.extend(outer);
    Choice {
        direction: Direction::DownColumns,
        cut,
        deferred,
    }
}

/// The sweeps of a job's first pass, and the job that is left after it.
fn pass(mut job: Job, workspace: &mut Workspace, machine: &Machine) -> (Vec<Sweep>, Option<Job>) {
    let leader = job.leader();
    job.normalise(leader);
    let Choice {
        direction,
        cut,
        mut deferred,
    } = choose(&mut job, leader, lanes(machine.level));
    if cut.is_none() && deferred.is_empty() {
        return (vec![Sweep::new(job, leader, direction, machine)], None);
    }

    let pieces = cut.as_ref().map_or(vec![[1; 3]], Cut::pieces);
    let mut slots = cut.map_or(Axis::unit(job.places.len()), |cut| cut.axis);
    slots.size = pieces
        .iter()
        .map(|[parts, _, abreast]| parts * abreast)
        .sum();
    let axes = job.kept.iter_mut().chain(&mut deferred).chain([&mut slots]);
    let partials = workspace.allocate(job.total, axes.collect(), leader);
    job.reduced.iter_mut().for_each(|axis| axis.strides.push(0));

    let mut rest = Job {
        op: if job.op == Op::SquareAdd {
            Op::Add
        } else {
            job.op
        },
        sources: 1,
        producer: identity(job.total),
        reduced: deferred.iter().chain([&slots]).cloned().collect(),
        ..job.clone()
    };
    rest.places.splice(..job.sources, [partials]);
    for axis in rest.axes_mut() {
        axis.strides.rotate_right(1);
        axis.strides.drain(1..=job.sources);
    }

    job.kept.extend(deferred);
    let (mut start, mut slot, last) = (0, 0, job.places.len());
    let sweeps = pieces.into_iter().map(|[parts, depth, abreast]| {
        let mut outer = slots.stepped(parts, depth * abreast);
        let mut folded = slots.stepped(depth, abreast);
        (outer.strides[last], folded.strides[last]) = (slots.strides[last] * abreast as isize, 0);
        let mut piece = job.clone();
        piece.kept.extend([outer, slots.stepped(abreast, 1)]);
        piece.reduced.push(folded);
        let mut piece = piece.storing_in(partials);
        for (source, stride) in piece.places[..job.sources].iter_mut().zip(&slots.strides) {
            source.offset += start as isize * stride;
        }
        piece.places[job.sources].offset += slot as isize * slots.strides[last];
        (start, slot) = (start + parts * depth * abreast, slot + parts * abreast);
        piece.normalise(leader);
        Sweep::new(piece, leader, direction, machine)
    });
    (sweeps.collect(), Some(rest))
}

/// Sweeps that are independent, or else, when there is one task, that run in order.
struct Phase {
    sweeps: Vec<Sweep>,
    tasks: usize,
}

impl Kernel for Phase {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch_bytes(&self) -> usize {
        self.sweeps
            .iter()
            .map(Sweep::scratch_bytes)
            .max()
            .unwrap_or(0)
    }

    fn listing(&self) -> Option<String> {
        self.sweeps.iter().find_map(Sweep::listing)
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        // Tasks share out the work of all the sweeps end to end.
        let work = self.sweeps.iter().map(Sweep::work).sum();
        let (mine, mut start) = (nest::portion(work, self.tasks, task), 0);
        for sweep in &self.sweeps {
            let tile = |bound: usize| {
                let part =
                    bound.saturating_sub(start).min(sweep.work()) as f64 / sweep.work() as f64;
                (part * sweep.tiles() as f64).round() as usize
            };
            // SAFETY: the caller vouches for the buffers, and tasks take different tiles.
            unsafe { sweep.run(tile(mine.start)..tile(mine.end), buffers, scratch) };
            start += sweep.work();
        }
    }
}
