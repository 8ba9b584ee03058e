//! The sizes of a sweep's tiles and strips.

use tremula_kernel::Machine;
use tremula_moves::nest::{self, Axis, Blocked};
use tremula_types::{Formula, UnaryOp};

use super::{
    Direction, MOST_SPREAD, STRIP_BYTES, Staging, Sweep,
    evaluator::Evaluator,
    layers::{Layers, group_size},
};
use crate::{
    fold::{Loops, Op, lanes},
    job::{Job, followed_by, is_identity, result_type},
};

/// The elements that a tile reads, where that can be chosen.
const TILE_ELEMENTS: usize = 64 << 10;
const MANY_GROUPS: usize = 12;

/// What is settled before the direction matters.
struct Draft<'a> {
    job: Job,
    machine: &'a Machine,
    /// Gives the loops their elements.
    producer: Formula,
    /// The elements between columns if the loops read the source itself, with no strip between.
    spread: Option<usize>,
    /// The elements that a strip holds, and the totals that a tile may have.
    strip: usize,
    depth: usize,
    tasks: usize,
}

/// What the direction decides.
struct Tiling {
    rows: Blocked,
    columns: Blocked,
    layers: Option<Layers>,
    staging: Option<Staging>,
    /// The room that a row of totals takes, in totals.
    pitch: usize,
}

impl Sweep {
    /// Plans a normalised job that needs no cutting.
    pub fn new(mut job: Job, leader: usize, direction: Direction, machine: &Machine) -> Self {
        let (loops, producer) = loops(&job, machine);
        let element = result_type(&producer).size();
        let extent = |axis: &Axis| (axis.size as isize - 1) * axis.strides[0].max(0);
        let last: isize = job.kept.iter().chain(&job.reduced).map(extent).sum();
        let (results, depth) = (nest::volume(&job.kept), nest::volume(&job.reduced));

        let (inner, body, most_spread) = match direction {
            Direction::AlongRows => (job.reduced.pop(), loops.along_rows, 1),
            Direction::DownColumns => (job.kept.pop(), loops.down_columns, MOST_SPREAD),
        };
        let [columns, rows] =
            [inner, job.kept.pop()].map(|axis| axis.unwrap_or(Axis::unit(job.places.len())));
        let step = if columns.size == 1 {
            1
        } else {
            columns.strides[0] as usize / element
        };
        let reachable =
            step == 1 || (2..=most_spread).contains(&step) && columns.size >= lanes(machine.level);
        let spread = (is_identity(&producer) && leader == 0 && reachable).then_some(step);
        let effort = spread.map_or(2 * (element + producer.nodes.len()), |step| step * element);
        let work = (results * depth)
            .saturating_mul(effort)
            .saturating_add(results * 16);

        let draft = Draft {
            strip: STRIP_BYTES / job.total.size(),
            tasks: nest::task_count(usize::MAX, work, machine),
            job,
            machine,
            producer,
            spread,
            depth,
        };
        let tiling = match direction {
            Direction::AlongRows => draft.along_rows(rows, columns),
            Direction::DownColumns => draft.down_columns(rows, columns),
        };
        let (consumer, total_pitch) = draft.consumer(&tiling);
        Self {
            tiles: nest::tiles(&draft.job.kept, &[&tiling.rows, &tiling.columns]),
            sources: draft.job.sources,
            total_bytes: draft.job.total.size(),
            places: draft.job.places,
            rows: tiling.rows,
            columns: tiling.columns,
            layers: tiling.layers,
            staging: tiling.staging,
            spread: spread.unwrap_or(1),
            end: last + element as isize,
            body,
            consumer,
            total_pitch,
            depth,
            work,
        }
    }
}

/// The loops for a job, and the formula that gives them their elements.
fn loops(job: &Job, machine: &Machine) -> (Loops, Formula) {
    let find = |op, element| Loops::find(machine.level, op, element, job.total);
    if let Some(loops) = find(job.op, result_type(&job.producer)) {
        return (loops, job.producer.clone());
    }
    let mut producer = followed_by(&job.producer, |f, x| f.cast(x, job.total));
    let mut op = job.op;
    if op == Op::SquareAdd {
        (op, producer) = (
            Op::Add,
            followed_by(&producer, |f, x| f.unary(UnaryOp::Square, x)),
        );
    }
    let loops = find(op, job.total).expect("every type of totals has its own loops");
    (loops, producer)
}

impl Draft<'_> {
    /// The most rows in a tile, if each reads and keeps this many elements.
    fn most_rows(&self, rows: &Axis, reads: usize, keeps: usize) -> usize {
        let all = rows.size * nest::volume(&self.job.kept);
        // Memory is quickest in long streams.
        let is_far = all.saturating_mul(reads) > self.machine.l3 / size_of::<f32>();
        let elements = TILE_ELEMENTS * if is_far { 16 } else { 1 };
        all.div_ceil(self.tasks)
            .min(elements / reads)
            .min(self.strip / keeps)
    }

    fn along_rows(&self, rows: Axis, columns: Axis) -> Tiling {
        let columns = Blocked::new(columns, self.strip, 1);
        let fitting = self.strip / columns.block;
        let strip_rows = Blocked::new(rows.clone(), fitting, 4);
        Tiling {
            staging: self
                .spread
                .is_none()
                .then(|| self.staging(&strip_rows, &columns)),
            rows: Blocked::new(rows.clone(), self.most_rows(&rows, self.depth, 1), 4),
            columns,
            layers: None,
            pitch: 1,
        }
    }

    fn down_columns(&self, rows: Axis, columns: Axis) -> Tiling {
        let (job, lanes) = (&self.job, lanes(self.machine.level));
        let layers = Layers::new(
            job.reduced.clone(),
            group_size(
                columns.size * job.total.size(),
                job.places[job.leader()].ty.size(),
            ),
            job.places.len(),
        );
        let group = layers.count(0);
        // Threads share a wide row only as far as they must, to keep its runs long.
        let sharers = self
            .tasks
            .min(self.machine.threads)
            .div_ceil(nest::volume(&job.kept) * rows.size);
        let fair = columns.size.div_ceil(sharers).max(8 * lanes);
        let columns = Blocked::new(
            columns,
            fair.min(self.strip / self.spread.unwrap_or(group)),
            4 * lanes,
        );
        let pitch = ((columns.block - 1) * self.spread.unwrap_or(1) + 1).max(lanes);
        let mut most_rows = self.most_rows(&rows, self.depth * pitch, pitch);

        // The producer is given whichever blocks are the larger: groups, or layers.
        let staging = self.spread.is_none().then(|| {
            let fitting = (self.strip / (group * columns.block)).min(rows.size);
            let by_groups = layers.taps == 1 && group >= fitting;
            most_rows = most_rows.min(if by_groups { 1 } else { fitting }).max(1);
            let (outer, count) = if by_groups {
                (&layers.steps, group)
            } else {
                (&rows, most_rows)
            };
            let staging = self.staging(&Blocked::new(outer.stepped(count, 1), count, 1), &columns);
            let layer = |at| (at * most_rows * staging.pitch) as isize;
            Staging {
                layers: (0..group).map(layer).collect(),
                by_groups,
                ..staging
            }
        });
        Tiling {
            rows: Blocked::new(rows, most_rows, 1),
            columns,
            layers: Some(layers),
            staging,
            pitch,
        }
    }

    /// Plans the producer for blocks of the two axes, packed into the strip.
    fn staging(&self, rows: &Blocked, columns: &Blocked) -> Staging {
        let ty = result_type(&self.producer);
        let pitch = columns.block * ty.size();
        let sources = (0..self.job.sources).map(|at| {
            (
                self.job.places[at].ty,
                [rows, columns].map(|side| side.axis.strides[at]),
            )
        });
        let operands: Vec<_> = sources
            .chain([(ty, [pitch as isize, ty.size() as isize])])
            .collect();
        Staging {
            evaluator: Evaluator::new(
                &self.producer,
                &operands,
                [rows.block, columns.block],
                self.machine,
            ),
            pitch,
            rows: rows.block,
            layers: Vec::new(),
            by_groups: false,
        }
    }

    /// The consumer, unless the loops can leave their totals where the results belong, and the
    /// bytes between rows of totals.
    fn consumer(&self, tiling: &Tiling) -> (Option<Evaluator>, isize) {
        let (job, spread) = (&self.job, self.spread.unwrap_or(1));
        let one_row = Blocked::new(Axis::unit(job.places.len()), 1, 1);
        let (results, has_room) = match tiling.layers {
            None => ([&one_row, &tiling.rows], true),
            // Totals that are updated many times are better off in scratch, which is aligned.
            Some(ref layers) => (
                [&tiling.rows, &tiling.columns],
                tiling.columns.last() >= lanes(self.machine.level)
                    && nest::volume(&layers.groups) < MANY_GROUPS,
            ),
        };
        let strides = |at: usize| results.map(|side| side.axis.strides[at]);
        let [down, across] = strides(job.places.len() - 1);
        let totals = [tiling.pitch, spread].map(|step| (step * job.total.size()) as isize);
        if is_identity(&job.consumer) && has_room && spread == 1 && across == totals[1] {
            return (None, down);
        }
        let others = (job.sources..job.places.len()).map(|at| (job.places[at].ty, strides(at)));
        let operands: Vec<_> = [(job.total, totals)].into_iter().chain(others).collect();
        let block = results.map(|side| side.block);
        (
            Some(Evaluator::new(
                &job.consumer,
                &operands,
                block,
                self.machine,
            )),
            totals[0],
        )
    }
}
