//! Runs a chain of row-wise loops block by block, so that a softmax or a normalisation reads its
//! input once, keeps the rest in cache, and needs one parallel region.

use std::ops::Range;

use rustc_hash::FxHashMap;
use tremula_kernel::Machine;

use crate::ir::{BufferId, Module, Op, Place, Problem, RowChain, Stage, Step, View};
use crate::plan::MAX_STAGE_OPERANDS;

pub(super) const MAX_STAGES: usize = 12;
/// Blocks come in multiples of this, so that common numbers of threads share them evenly. The
/// cut must not depend on the actual number, lest the results do.
pub(super) const EVEN_SHARES: usize = 4;

/// Steps whose axis 0 has the same size, and of which no row touches what another row writes.
struct Chain {
    steps: Vec<Step>,
    /// The elements that row 0 touches in each written buffer, and the stride between rows.
    written: Vec<(BufferId, Range<usize>, usize)>,
}

pub fn chain(module: &mut Module, machine: &Machine) {
    let steps = std::mem::take(&mut module.steps);
    let mut spans: FxHashMap<BufferId, Range<usize>> = FxHashMap::default();
    for (at, step) in steps.iter().enumerate() {
        step.views()
            .for_each(|view| spans.entry(view.buffer).or_insert(at..at).end = at + 1);
    }
    let mut at = 0;
    while at < steps.len() {
        let chain = longest_chain(&steps[at..], machine);
        let end = at + chain.as_ref().map_or(1, |chain| chain.steps.len());
        let is_local = |id: BufferId| {
            module.buffers[id.0].is_temporary() && at <= spans[&id].start && spans[&id].end <= end
        };
        let step = chain.map_or_else(
            || steps[at].clone(),
            |chain| chain.into_step(is_local, machine),
        );
        module.steps.push(step);
        at = end;
    }
}

fn longest_chain(steps: &[Step], machine: &Machine) -> Option<Chain> {
    let bytes = |step: &Step| step.views().map(View::distinct_bytes).max().unwrap_or(0);
    if !steps[0].is_loop() || bytes(&steps[0]) < machine.l1 {
        return None;
    }
    let mut members = vec![with_rows_first(&steps[0])?];
    let mut longest = None;
    for step in steps[1..].iter().take(MAX_STAGES - 1) {
        // A step that shares nothing with the chain gains nothing from it.
        let is_related = |view: &View| {
            members
                .iter()
                .flat_map(Step::views)
                .any(|other| other.buffer == view.buffer)
        };
        let Some(step) = with_rows_first(step).filter(|step| step.views().any(is_related)) else {
            break;
        };
        members.push(step);
        match Chain::new(&members) {
            Some(chain) if chain.rows() >= EVEN_SHARES && chain.row_bytes() <= machine.l2 / 2 => {
                longest = Some(chain);
            }
            _ => break,
        }
    }
    longest
}

/// The same loop, with as much as possible of its outermost run of axes joined into axis 0.
fn with_rows_first(step: &Step) -> Option<Step> {
    if !step.is_loop() || step.alone || step.views().count() > MAX_STAGE_OPERANDS {
        return None;
    }
    let mut order = step.outputs[0].memory_order();
    let mut joined = vec![order.pop()?];
    while let Some(inner) = order.pop() {
        let outer = joined[joined.len() - 1];
        if !step
            .views()
            .all(|v| v.strides[outer] == v.strides[inner] * v.shape[inner] as isize)
        {
            break;
        }
        joined.push(inner);
    }
    let mut step = step.clone();
    for view in step.views_mut() {
        let rows = joined.iter().map(|&axis| view.shape[axis]).product();
        let first = (rows, view.strides[joined[joined.len() - 1]]);
        let rest = view
            .axes()
            .enumerate()
            .filter(|(axis, _)| !joined.contains(axis));
        (view.shape, view.strides) = [first]
            .into_iter()
            .chain(rest.map(|(_, axis)| axis))
            .unzip();
    }
    Some(step)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

fn first_row(view: &View) -> View {
    let mut row = view.clone();
    row.shape[0] = 1;
    row
}

impl Chain {
    fn new(members: &[Step]) -> Option<Self> {
        let rows = members
            .iter()
            .map(|step| step.outputs[0].shape[0])
            .fold(0, gcd);
        let mut steps = members.to_vec();
        for view in steps
            .iter_mut()
            .flat_map(Step::views_mut)
            .filter(|view| view.shape[0] > rows)
        {
            view.split(0, view.shape[0] / rows);
        }
        let mut written: Vec<(BufferId, Range<usize>, usize)> = Vec::new();
        for output in steps.iter().flat_map(|step| &step.outputs) {
            if written.iter().any(|(buffer, ..)| *buffer == output.buffer) {
                continue;
            }
            let mut touched = first_row(output).extent();
            for view in steps
                .iter()
                .flat_map(Step::views)
                .filter(|view| view.buffer == output.buffer)
            {
                let extent = first_row(view).extent();
                touched = touched.start.min(extent.start)..touched.end.max(extent.end);
                if view.strides[0] != output.strides[0] || view.strides[0] < touched.len() as isize
                {
                    return None;
                }
            }
            written.push((output.buffer, touched, output.strides[0] as usize));
        }
        Some(Self { steps, written })
    }

    fn rows(&self) -> usize {
        self.steps[0].outputs[0].shape[0]
    }

    /// The bytes of one row of the largest operand.
    fn row_bytes(&self) -> usize {
        let moving = self
            .steps
            .iter()
            .flat_map(Step::views)
            .filter(|view| view.strides[0] != 0);
        moving
            .map(|view| first_row(view).distinct_bytes())
            .max()
            .unwrap_or(1)
    }

    fn into_step(self, is_local: impl Fn(BufferId) -> bool, machine: &Machine) -> Step {
        let blocks = self.rows().div_ceil((machine.l1 / self.row_bytes()).max(1));
        let block = self.rows().div_ceil(blocks.next_multiple_of(EVEN_SHARES));
        let mut scratch_bytes = 0;
        let mut locals = FxHashMap::default();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        let mut place = |view: &View| match self.written.iter().find(|(id, ..)| *id == view.buffer)
        {
            Some((id, touched, stride)) if is_local(*id) => {
                let start = *locals.entry(*id).or_insert_with(|| {
                    let start = scratch_bytes;
                    scratch_bytes += (block * stride * view.ty.size()).next_multiple_of(64);
                    start
                });
                Place::Scratch(start + (view.offset - touched.start) * view.ty.size())
            }
            Some(_) => Place::Output(index_in(&mut outputs, view)),
            None => Place::Input(index_in(&mut inputs, view)),
        };
        let stage = |step: &Step| Stage {
            problem: Problem::of(step),
            places: step.views().map(&mut place).collect(),
        };
        let stages = self.steps.iter().map(stage).collect();
        let op = Op::Rows(Box::new(RowChain {
            stages,
            batch: 0,
            block,
            scratch_bytes,
        }));
        Step {
            name: self.steps[0].name.clone(),
            ..Step::new(op, inputs, outputs)
        }
    }
}

pub(super) fn index_in(views: &mut Vec<View>, view: &View) -> usize {
    views
        .iter()
        .position(|known| known == view)
        .unwrap_or_else(|| {
            views.push(view.clone());
            views.len() - 1
        })
}
