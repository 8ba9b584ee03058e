//! Takes a convolution apart into dense pieces, and puts their routines together again.

use std::mem;

use num_integer::Integer;
use smallvec::SmallVec;
use tremula_kernel::{Buffers, Kernel, Routine};
use tremula_types::Window;

use crate::{
    index::{Carver, for_each_index},
    problem::{Convolution, FIELD, INPUT, WEIGHTS},
};

/// A convolution with no input dilation, on views of another's operands.
pub struct Piece {
    pub conv: Convolution,
    /// The bytes that each of its operands starts from the whole's.
    shifts: Vec<isize>,
}

/// The outputs of one dimension that meet the same taps, every `outputs[1]`th from `outputs[0]`.
struct Phase {
    window: Window,
    outputs: [usize; 2],
    taps: [usize; 2],
}

impl Piece {
    fn whole(conv: &Convolution) -> Self {
        let mut conv = conv.clone();
        let shifts = vec![0; conv.operands_mut().count()];
        Self { conv, shifts }
    }

    /// Keeps, along a field dimension, every `[1]`th element from `[0]` of each kind of operand.
    fn narrow(&mut self, dim: usize, input: [usize; 2], taps: [usize; 2], outputs: [usize; 2]) {
        for (index, (operand, shift)) in self.conv.operands_mut().zip(&mut self.shifts).enumerate()
        {
            let [first, step] = match index {
                INPUT => input,
                WEIGHTS => taps,
                _ => outputs,
            };
            let stride = &mut operand.strides[FIELD + dim];
            *shift += *stride * (first * operand.ty.size()) as isize;
            *stride = stride.wrapping_mul(step as isize);
        }
    }

    /// Names what a routine for it packs. The input's shape decides which dimensions are forgotten,
    /// and so which taps a method finds in which place.
    fn packing(&self, routine: &Routine) -> String {
        match &self.conv.sum_shape()[1..] {
            kernel if kernel.iter().all(|&taps| taps == 1) => routine.packing.clone(),
            kernel => format!("{} of {kernel:?}", routine.packing),
        }
    }

    /// Forgets steps that are never taken, and dimensions of one product.
    fn simplified(mut self) -> Self {
        for dim in (0..self.conv.windows.len()).rev() {
            let window = &mut self.conv.windows[dim];
            if window.kernel == 1 {
                window.dilation = if window.output == 1 { 1 } else { window.stride };
            }
            if window.output == 1 {
                window.stride = window.dilation;
            }
            if let (1, 1, Some(element)) = (window.kernel, window.output, window.source(0, 0)) {
                self.narrow(dim, [element, 1], [0, 1], [0, 1]);
                self.conv.windows.remove(dim);
                for operand in self.conv.operands_mut() {
                    operand.strides.remove(FIELD + dim);
                }
            }
        }
        self
    }
}

fn phases(window: &Window) -> (Vec<Phase>, bool) {
    let gap = window.input_dilation;
    let [period, tap_step] = [window.stride, window.dilation].map(|step| gap / step.gcd(&gap));
    let phase = |output: usize| {
        let position =
            |tap: usize| (output * window.stride + tap * window.dilation) as isize - window.padding;
        let tap =
            (0..tap_step.min(window.kernel)).find(|&tap| position(tap) % gap as isize == 0)?;
        let window = Window {
            input: window.input,
            kernel: (window.kernel - tap).div_ceil(tap_step),
            output: (window.output - output).div_ceil(period),
            stride: window.stride / (gap / period),
            dilation: window.dilation / (gap / tap_step),
            input_dilation: 1,
            padding: -position(tap) / gap as isize,
        };
        Some(Phase {
            window,
            outputs: [output, period],
            taps: [tap, tap_step],
        })
    };
    let residues = period.min(window.output);
    let phases: Vec<_> = (0..residues).filter_map(phase).collect();
    let covered = phases.len() == residues;
    (phases, covered)
}

/// The pieces that multiply no gap of a dilated input. Where they leave outputs unwritten, there
/// is also a piece that sums nothing into the whole output, to run first.
pub fn split(conv: &Convolution) -> (Option<Piece>, Vec<Piece>) {
    let (phases, covered): (Vec<_>, Vec<_>) = conv.windows.iter().map(phases).unzip();
    let sums_nothing = conv.in_channels == 0
        || conv
            .windows
            .iter()
            .any(|it| it.input == 0 || it.kernel == 0);
    let mut pieces = Vec::new();
    if !sums_nothing {
        for_each_index(&phases.iter().map(Vec::len).collect::<Vec<_>>(), |choice| {
            let mut piece = Piece::whole(conv);
            for (dim, (phases, &chosen)) in phases.iter().zip(choice).enumerate() {
                piece.narrow(dim, [0, 1], phases[chosen].taps, phases[chosen].outputs);
                piece.conv.windows[dim] = phases[chosen].window;
            }
            pieces.push(piece.simplified());
        });
    }
    let zeros = (sums_nothing || covered.contains(&false)).then(|| {
        let mut piece = Piece::whole(conv);
        (piece.conv.in_channels, piece.conv.method) = (0, None);
        for window in &mut piece.conv.windows {
            *window = Window::pointwise(window.output);
        }
        piece
    });
    (zeros, pieces)
}

/// A piece's kernel, with where its memory lies within the whole's.
struct Part {
    kernel: Box<dyn Kernel>,
    shifts: Vec<isize>,
    packed: usize,
    workspace: usize,
}

/// Kernels of several pieces in one parallel region.
struct Together {
    parts: Vec<Part>,
    /// Each task's part, and its number there.
    tasks: Vec<(usize, usize)>,
}

impl Together {
    fn boxed(parts: Vec<Part>) -> Box<dyn Kernel> {
        let counts: Vec<_> = parts.iter().map(|part| part.kernel.tasks()).collect();
        let each = counts.iter().enumerate();
        let mut tasks: Vec<_> = each
            .flat_map(|(part, &count)| (0..count).map(move |task| (part, task)))
            .collect();
        // A thread's run of tasks then holds a like share of each piece, and of the image.
        let progress = |&(part, task): &(usize, usize)| (task as f64 + 0.5) / counts[part] as f64;
        tasks.sort_by(|a, b| progress(a).total_cmp(&progress(b)));
        Box::new(Self { parts, tasks })
    }
}

impl Kernel for Together {
    fn tasks(&self) -> usize {
        self.tasks.len()
    }

    fn scratch_bytes(&self) -> usize {
        self.parts
            .iter()
            .map(|part| part.kernel.scratch_bytes())
            .max()
            .unwrap_or(0)
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, scratch: *mut u8) {
        let (part, task) = self.tasks[task];
        let Part {
            kernel,
            shifts,
            packed,
            workspace,
        } = &self.parts[part];
        let mut operands = SmallVec::<[_; 64]>::from_slice(buffers.operands);
        for (operand, &shift) in operands.iter_mut().zip(shifts) {
            *operand = operand.wrapping_offset(shift);
        }
        let buffers = Buffers {
            operands: &operands,
            packed: buffers.packed.wrapping_add(*packed),
            workspace: buffers.workspace.wrapping_add(*workspace),
        };
        // SAFETY: these are the piece's own operands and its own parts of the buffers.
        unsafe { kernel.run(task, &buffers, scratch) }
    }
}

/// One routine that runs `first`, if any, and then the other pieces side by side.
pub fn join(first: Option<(Piece, Routine)>, mut rest: Vec<(Piece, Routine)>) -> Routine {
    if let (None, [(piece, routine)]) = (&first, rest.as_mut_slice())
        && piece.shifts.iter().all(|&shift| shift == 0)
    {
        routine.packing = piece.packing(routine);
        return mem::take(routine);
    }
    let (mut packed, mut workspace) = (Carver::default(), Carver::default());
    let mut regions: [Vec<Vec<Part>>; 2] = Default::default();
    let (mut packings, mut descriptions) = (Vec::new(), Vec::new());
    // A piece that packs nothing reads its weights at each run.
    let rereads_packed = rest
        .iter()
        .any(|(_, it)| it.rereads_packed || it.packed_bytes == 0);
    let delay = first
        .as_ref()
        .map_or(0, |(_, routine)| routine.phases.len());
    let rest = rest.into_iter().map(|planned| (delay, planned));
    for (delay, (piece, routine)) in rest.chain(first.map(|planned| (0, planned))) {
        let packing = piece.packing(&routine);
        let packed = packed.take::<u8>(routine.packed_bytes);
        let workspace = workspace.take::<u8>(routine.workspace_bytes);
        let stages = [(0, routine.prepare), (delay, routine.phases)];
        for (regions, (delay, kernels)) in regions.iter_mut().zip(stages) {
            regions.resize_with(regions.len().max(delay + kernels.len()), Vec::new);
            for (region, kernel) in regions[delay..].iter_mut().zip(kernels) {
                region.push(Part {
                    kernel,
                    shifts: piece.shifts.clone(),
                    packed,
                    workspace,
                });
            }
        }
        let (shift, strides) = (piece.shifts[WEIGHTS], &piece.conv.weights.strides);
        packings.push(format!("{packing} from {shift} by {strides:?}"));
        descriptions.push(routine.description);
    }
    let [prepare, phases] =
        regions.map(|regions| regions.into_iter().map(Together::boxed).collect());
    Routine {
        prepare,
        packed_bytes: packed.bytes,
        packing: packings.join("; "),
        rereads_packed,
        phases,
        workspace_bytes: workspace.bytes,
        description: descriptions.join("\n"),
    }
}
