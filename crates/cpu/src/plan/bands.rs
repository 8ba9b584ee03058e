//! The kernel that takes each band of rows through a chain of convolutions.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use tremula_kernel::{Buffers, Kernel, Machine, Routine};

use super::{Change, MAX_STAGE_OPERANDS, Plan, products};
use crate::ir::{BAND_AXIS, BandChain, Op, Problem, View};
use crate::memory::{Extent, staggered};

/// The place of the weights among a stage's inputs.
const WEIGHTS: usize = 1;

/// One stage, planned for one kind of band. Bands differ only at the edges of the field.
struct Piece {
    stage: usize,
    problem: Problem,
    plan: Plan,
    packed: usize,
}

enum Source {
    /// An operand of the chain, and its bytes between samples and between rows.
    Operand(usize, [isize; 2]),
    Scratch(usize),
}

struct Bands {
    pieces: Vec<Piece>,
    /// For each stage, where its inputs lie and then its output.
    sources: Vec<Vec<Source>>,
    /// For each band and stage, its piece and the first rows of its input and its output.
    bands: Vec<Vec<(usize, [usize; 2])>>,
    samples: usize,
    /// The scratch holds the values between stages, then a stage's workspace, then its scratch.
    workspace: usize,
    stage_scratch: usize,
    scratch_bytes: usize,
}

impl Bands {
    /// Runs kernels of a piece on this thread, from these rows of a sample.
    unsafe fn run(
        &self,
        piece: &Piece,
        kernels: &[Box<dyn Kernel>],
        (sample, rows): (usize, [usize; 2]),
        buffers: &Buffers,
        scratch: *mut u8,
    ) {
        let mut operands = [ptr::null_mut(); MAX_STAGE_OPERANDS];
        for (operand, &place) in operands.iter_mut().zip(&piece.plan.operands) {
            *operand = match self.sources[piece.stage][place] {
                Source::Operand(index, strides) => {
                    let offset =
                        sample as isize * strides[0] + rows[place.min(1)] as isize * strides[1];
                    buffers.operands[index].wrapping_offset(offset)
                }
                Source::Scratch(offset) => scratch.wrapping_add(offset),
            };
        }
        let buffers = Buffers {
            operands: &operands[..piece.plan.operands.len()],
            packed: buffers.packed.wrapping_add(piece.packed),
            workspace: scratch.wrapping_add(self.workspace),
        };
        for kernel in kernels {
            for task in 0..kernel.tasks() {
                // SAFETY: no other band writes these rows, and the scratch was sized for this.
                unsafe { kernel.run(task, &buffers, scratch.wrapping_add(self.stage_scratch)) };
            }
        }
    }
}

/// Packs the weights of each of these pieces or, with none, computes each band.
struct Tasks(Arc<Bands>, Option<Vec<usize>>);

impl Kernel for Tasks {
    fn tasks(&self) -> usize {
        self.1
            .as_ref()
            .map_or(self.0.samples * self.0.bands.len(), Vec::len)
    }

    fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let Self(chain, packers) = self;
        // SAFETY: the contract is passed on, and each packed buffer has one packer.
        unsafe {
            if let Some(packers) = packers {
                let piece = &chain.pieces[packers[task]];
                return chain.run(
                    piece,
                    &piece.plan.routine.prepare,
                    (0, [0; 2]),
                    buffers,
                    scratch,
                );
            }
            for &(piece, rows) in &chain.bands[task % chain.bands.len()] {
                let piece = &chain.pieces[piece];
                chain.run(
                    piece,
                    &piece.plan.routine.phases,
                    (task / chain.bands.len(), rows),
                    buffers,
                    scratch,
                );
            }
        }
    }
}

/// A stage that takes some rows of one sample's input to some rows of its output.
fn narrowed(stage: &Problem, [input, output]: [&Range<usize>; 2]) -> Problem {
    let mut stage = stage.clone();
    if let Op::Convolve(convolution) = &mut stage.op {
        let window = &mut convolution.windows[0];
        window.padding += input.start as isize - (output.start * window.stride) as isize;
        (window.input, window.output) = (input.len(), output.len());
    }
    let views = stage.inputs.iter_mut().chain(&mut stage.outputs);
    for (place, view) in views.enumerate().filter(|(place, _)| *place != WEIGHTS) {
        (view.shape[0], view.shape[BAND_AXIS]) = (1, [input, output][place.min(1)].len());
    }
    stage
}

/// `changes` has an entry for each input of the chain.
pub fn plan(chain: &BandChain, changes: &[Change], machine: &Machine) -> Plan {
    let samples = chain.stages[0].outputs[0].shape[0];
    // After a thread's first band, the weights are near.
    let one_core = Machine {
        threads: 1,
        constant_bytes: 0,
        ..*machine
    };
    let mut whole = Plan::new("convolution chain", Routine::default(), 0..=changes.len());
    let all_rows: Vec<_> = (0..chain.count()).map(|band| chain.rows(band)).collect();
    let (mut pieces, mut sources, mut packers) = (Vec::<Piece>::new(), Vec::new(), Vec::new());
    let mut bands = vec![Vec::new(); all_rows.len()];
    let (mut packed, mut scratch) = (Extent::default(), Extent::default());
    let (mut before, mut handed) = (0, None);
    for (stage, problem) in chain.stages.iter().enumerate() {
        let own_changes = [
            &[Change::DuringRuns],
            &changes[before + 1..before + problem.inputs.len()],
        ]
        .concat();
        let first = pieces.len();
        for (rows, band) in all_rows.iter().zip(&mut bands) {
            let problem = narrowed(problem, [&rows[stage], &rows[stage + 1]]);
            let known = (first..pieces.len()).find(|&at| pieces[at].problem == problem);
            band.push((
                known.unwrap_or(pieces.len()),
                [rows[stage].start, rows[stage + 1].start],
            ));
            if let (None, Op::Convolve(convolution)) = (known, &problem.op) {
                let plan = products::plan(convolution, &problem, &own_changes, &one_core);
                let Routine {
                    packing,
                    packed_bytes,
                    ..
                } = &plan.routine;
                let is_alike = |other: &&Piece| {
                    (&other.plan.routine.packing, other.plan.routine.packed_bytes)
                        == (packing, *packed_bytes)
                };
                let packed = pieces[first..]
                    .iter()
                    .find(is_alike)
                    .map(|it| it.packed)
                    .unwrap_or_else(|| {
                        packers.push(pieces.len());
                        whole.routine.packing += &format!("{stage} {packing};");
                        packed.add(*packed_bytes)
                    });
                whole.rereads_packed |= plan.rereads_packed || plan.packed_from.is_empty();
                pieces.push(Piece {
                    stage,
                    problem,
                    plan,
                    packed,
                });
            }
        }
        if pieces[first..]
            .iter()
            .any(|piece| !piece.plan.packed_from.is_empty())
        {
            whole.packed_from.push(before + WEIGHTS);
        }

        let output = &problem.outputs[0];
        let taps: usize = problem.inputs[WEIGHTS].shape[2..].iter().product();
        whole.flops = whole
            .flops
            .saturating_add(2 * output.count() as u64 * taps as u64);
        let moving = |index: usize, view: &View| {
            Source::Operand(
                index,
                [0, BAND_AXIS].map(|axis| view.strides[axis] * view.ty.size() as isize),
            )
        };
        let mut own = vec![
            handed.map_or_else(|| moving(0, &problem.inputs[0]), Source::Scratch),
            Source::Operand(before + WEIGHTS, [0; 2]),
        ];
        own.extend(
            (2..problem.inputs.len()).map(|place| moving(before + place, &problem.inputs[place])),
        );
        let highest = all_rows
            .iter()
            .map(|rows| rows[stage + 1].len())
            .max()
            .unwrap_or(0);
        let bytes = highest * output.strides[BAND_AXIS].unsigned_abs() * output.ty.size();
        handed = (stage + 1 < chain.stages.len()).then(|| scratch.add(staggered(bytes)));
        own.push(handed.map_or_else(|| moving(changes.len(), output), Source::Scratch));
        sources.push(own);
        before += problem.inputs.len() - 1;
    }

    let most = |bytes: fn(&Routine) -> usize| {
        pieces
            .iter()
            .map(|piece| bytes(&piece.plan.routine))
            .max()
            .unwrap_or(0)
    };
    let (workspace, stage_scratch) = (
        scratch.add(most(|routine| routine.workspace_bytes)),
        scratch.add(most(Routine::scratch_bytes)),
    );
    let routine = &mut whole.routine;
    routine.description = format!(
        "bands: {} of {} rows pass through {} stages",
        samples * bands.len(),
        chain.band,
        sources.len()
    );
    for &(piece, _) in &bands[bands.len() / 2] {
        routine.description += &format!("\n{}", pieces[piece].plan.routine.description);
    }
    let bands = Arc::new(Bands {
        pieces,
        sources,
        bands,
        samples,
        workspace,
        stage_scratch,
        scratch_bytes: scratch.0,
    });
    routine.packed_bytes = packed.0;
    if packed.0 > 0 {
        routine
            .prepare
            .push(Box::new(Tasks(bands.clone(), Some(packers))));
    }
    routine.phases.push(Box::new(Tasks(bands, None)));
    whole
}
