//! Finds the style, block and chunk that take the fewest cycles.

use tremula_kernel::{Machine, Microkernel};

use super::layout::{Layout, Style};
use crate::{
    cost::{self, NOMINAL_THREADS},
    index::{Dims, PerAxis},
    problem::{BATCH, CHANNEL, Convolution, FIELD, GROUP},
    sliding,
};

const MOST_SCRATCH: f64 = (1 << 20) as f64;

/// A way to cut a convolution.
#[derive(Clone)]
pub struct Blocking {
    pub(super) style: Style,
    pub(super) block: Dims,
    pub(super) chunk: Dims,
    /// The estimated time.
    pub cycles: f64,
}

impl Blocking {
    /// The best of the styles that the pinned method allows, or of all where it allows none.
    pub fn best(conv: &Convolution, machine: &Machine) -> Self {
        let lanes = machine.level.lanes();
        let long_rows = conv
            .windows
            .last()
            .is_some_and(|window| window.kernel >= conv.in_channels.min(lanes).max(2));
        let applies = |style: &Style| match style {
            Style::Direct | Style::Depthwise => true,
            Style::LongKernel => long_rows,
            Style::Planar | Style::Filters => !conv.windows.is_empty(),
        };
        let promises = |style: &Style| match style {
            Style::Direct | Style::LongKernel => true,
            Style::Planar => conv.out_channels < 4 * lanes || conv.in_channels < lanes,
            Style::Filters => conv.out_channels > 2 && conv.output.strides.last() == Some(&1),
            Style::Depthwise => conv.groups > 1,
        };
        let styles = Style::ALL.into_iter().filter(applies);
        let mut chosen: Vec<_> = styles
            .clone()
            .filter(|style| conv.method == Some(style.method()))
            .collect();
        if chosen.is_empty() {
            chosen.extend(styles.filter(promises));
        }
        let found = chosen
            .into_iter()
            .map(|style| Search::new(conv, style, machine).run(None));
        found
            .min_by(Self::compare)
            .expect("the direct style always applies")
    }

    /// The best blocks for a machine's threads, with the same order of summation.
    pub(super) fn for_threads(self, conv: &Convolution, machine: &Machine) -> Self {
        match machine.threads {
            NOMINAL_THREADS => self,
            _ => Search::new(conv, self.style, machine).run(Some(self.chunk)),
        }
    }

    fn compare(&self, other: &Self) -> std::cmp::Ordering {
        self.cycles.total_cmp(&other.cycles)
    }
}

/// Sizes here run over the output's axes and then the sum's.
struct Search<'a> {
    conv: &'a Convolution,
    style: Style,
    machine: &'a Machine,
    shape: PerAxis<usize>,
    /// What each size is a multiple of, unless it is the whole.
    grains: PerAxis<usize>,
    outputs: usize,
}

impl<'a> Search<'a> {
    fn new(conv: &'a Convolution, style: Style, machine: &'a Machine) -> Self {
        let mut shape = conv.output_shape();
        let outputs = shape.len();
        shape.extend(conv.sum_shape().into_iter().map(|size| size.max(1)));
        let mut grains: Dims = shape.iter().map(|_| 1).collect();
        let vector_axis = style.vector_axis(conv.windows.len());
        grains[vector_axis] = match vector_axis {
            CHANNEL => Microkernel::of(machine.level).panel,
            _ => machine.level.lanes(),
        };
        if style == Style::Direct {
            grains[outputs] = machine.level.lanes();
        }
        Self {
            conv,
            style,
            machine,
            shape,
            grains,
            outputs,
        }
    }

    /// Halves one axis after another, always the best, down to the least block. Caches make the
    /// cost step down on the way, so it does not stop at the first rise. Then it refines the best.
    fn run(&self, chunk: Option<Dims>) -> Blocking {
        let mut sizes = self.shape.clone();
        let free = if chunk.is_some() {
            self.outputs
        } else {
            sizes.len()
        };
        sizes[free..].copy_from_slice(&chunk.unwrap_or_default());
        let mut current = (self.cycles(&sizes), sizes);
        let mut best = current.clone();
        while let Some(next) = self.best_move(&current.1, free, |parts| [2 * parts]) {
            current = next;
            if current.0 < best.0 {
                best = current.clone();
            } else if current.0 > 2.0 * best.0 {
                break;
            }
        }
        let nearby = |parts: usize| [parts / 2, parts - 1, parts + 1, parts * 3 / 2, parts * 2];
        while let Some(next) = self
            .best_move(&best.1, free, nearby)
            .filter(|next| next.0 < 0.998 * best.0)
        {
            best = next;
        }
        let (block, chunk) = best.1.split_at(self.outputs);
        Blocking {
            style: self.style,
            block: block.into(),
            chunk: chunk.into(),
            cycles: best.0,
        }
    }

    /// The cheapest sizes that cut one of the first `free` axes into another number of parts.
    fn best_move<const N: usize>(
        &self,
        sizes: &Dims,
        free: usize,
        parts: impl Fn(usize) -> [usize; N],
    ) -> Option<(f64, Dims)> {
        let moves = (0..free).flat_map(|axis| {
            let (whole, grain) = (self.shape[axis], self.grains[axis]);
            let cut = move |parts: usize| {
                whole
                    .div_ceil(parts.max(1))
                    .next_multiple_of(grain)
                    .min(whole)
            };
            let choices = parts(whole.div_ceil(sizes[axis])).map(cut);
            let fresh = (0..N).filter(move |&at| {
                choices[at] != sizes[axis] && !choices[..at].contains(&choices[at])
            });
            fresh.map(move |at| {
                let mut sizes = sizes.clone();
                sizes[axis] = choices[at];
                (self.cycles(&sizes), sizes)
            })
        });
        moves.min_by(|a, b| a.0.total_cmp(&b.0))
    }

    fn cycles(&self, sizes: &[usize]) -> f64 {
        let (conv, machine) = (self.conv, self.machine);
        let (block, chunk) = sizes.split_at(self.outputs);
        let layout = Layout::new(conv, self.style, block, chunk, machine.level);
        let parts = |axis: usize| self.shape[axis].div_ceil(sizes[axis]) as f64;
        let blocks: f64 = (0..self.outputs).map(parts).product();
        let chunks: f64 = (self.outputs..sizes.len()).map(parts).product();
        let [input, weights, mut sums] =
            [layout.input_len, layout.weights_len, layout.sums_len].map(|len| len as f64 * 4.0);
        let vector = 4.0 * machine.level.lanes() as f64;
        let mut deliver = self.transfer(block, &conv.output.strides, &layout.sums_order);
        if layout.in_place(conv).is_some() {
            (sums, deliver) = (0.0, 0.5 * deliver);
        } else if conv.epilogue.is_some()
            && conv.output.strides[self.style.vector_axis(conv.windows.len())] != 1
        {
            // A generated loop transposes far more slowly than a plain copy.
            deliver *= 8.0;
        }

        let mut from: PerAxis<isize> = conv.input.strides.as_slice().into();
        for (stride, lattice) in from[FIELD..].iter_mut().zip(&layout.lattices) {
            *stride = stride.wrapping_mul(lattice.step as isize);
        }
        let staging =
            layout.phases() as f64 * self.transfer(&layout.extents, &from, &layout.input_order);
        // An input that is read in place still has to come to the core.
        let mut each_chunk = cost::TASK + staging * if layout.borrowed { 0.3 } else { 1.0 };
        // The microkernel waits on arithmetic, so it hides the second-level cache.
        let (arithmetic, exposed) = match self.style {
            Style::Direct | Style::LongKernel => (self.multiply(&layout), 0.6),
            Style::Filters => (self.filter(&layout), 0.6),
            Style::Planar | Style::Depthwise => (self.slide(&layout), 1.0),
        };
        each_chunk +=
            exposed * cost::spill(machine, input + sums + weights) * (input + sums) / vector;
        if conv.constant_weights {
            let total = weights * parts(GROUP) * parts(CHANNEL) * chunks;
            let rounds = (blocks / parts(GROUP) / parts(CHANNEL) / machine.threads as f64).max(1.0);
            each_chunk +=
                cost::with_weights(machine, arithmetic, [weights, total], rounds, input + sums);
        } else {
            let sizes: Dims = block[GROUP..FIELD].iter().chain(chunk).copied().collect();
            each_chunk +=
                arithmetic + self.transfer(&sizes, &conv.weights.strides, &layout.weights_order);
            each_chunk += cost::spill(machine, weights) * weights / vector;
        }
        let each = cost::TASK + chunks * each_chunk + deliver;

        // Limits bend the cost instead of ending it, so that the search can find its way down.
        let scratch = if layout.borrowed { 0.0 } else { input }
            + layout.sums_len as f64 * 4.0
            + if conv.constant_weights { 0.0 } else { weights };
        let length: f64 = chunk.iter().map(|&size| size as f64).product();
        let excess = |ratio: f64| {
            if ratio > 1.0 {
                1e3 * ratio * ratio
            } else {
                1.0
            }
        };
        let penalty = excess(scratch / MOST_SCRATCH) * excess(length / cost::LONGEST_SUM as f64);
        cost::on_threads(each, blocks, machine.threads) * penalty
    }

    /// Moving a box with these strides in its operand, and this order in the scratch.
    fn transfer(&self, sizes: &[usize], strides: &[isize], order: &[usize]) -> f64 {
        let mut run = 1;
        let continues = |run: usize| {
            (0..sizes.len()).find(|&axis| sizes[axis] > 1 && strides[axis].unsigned_abs() == run)
        };
        while let Some(axis) = continues(run) {
            run = run.saturating_mul(sizes[axis]);
        }
        let inner = order[order.len() - 1];
        let elements = sizes.iter().map(|&size| size as f64).product();
        let row = if strides[inner] == 1
            && sizes[inner] < self.machine.level.lanes()
            && self.style == Style::Direct
        {
            run
        } else {
            sizes[inner]
        };
        cost::transfer(
            self.machine,
            elements,
            (row, strides[inner]),
            if strides[inner] == 2 {
                run.max(2 * row)
            } else {
                run
            },
        )
    }

    fn multiply(&self, layout: &Layout) -> f64 {
        let (rows, length) = (
            layout.rows(&layout.block),
            layout.chunk.iter().product::<usize>(),
        );
        let segments = length / layout.depth(&layout.chunk).1;
        let product = cost::product(
            self.machine,
            [rows, layout.block[CHANNEL]],
            length,
            segments,
        );
        let panel_spills = length.saturating_mul(layout.panel * 4) > self.machine.l1 * 3 / 4;
        let each_group = 70.0 + product * if panel_spills { 1.02 } else { 1.0 };
        layout.block[GROUP] as f64 * each_group + 6.0 * rows as f64 + 2.0 * segments as f64
    }

    fn filter(&self, layout: &Layout) -> f64 {
        let (size, length) = (
            layout.tile_axes().map(|axis| layout.block[axis]),
            layout.chunk.iter().product::<usize>(),
        );
        let segments = length / layout.depth(&layout.chunk).1;
        let lines =
            layout.block.iter().map(|&it| it as f64).product::<f64>() / (size[0] * size[1]) as f64;
        // Most taps load their vectors from across two cache lines.
        lines * (120.0 + 1.05 * cost::product(self.machine, size, length, segments))
            + 2.0 * segments as f64
    }

    fn slide(&self, layout: &Layout) -> f64 {
        let ([row_axis, vector_axis], block) = (layout.tile_axes(), &layout.block);
        let vectors = block[vector_axis].div_ceil(self.machine.level.lanes());
        let (rows, vectors) = if row_axis == vector_axis {
            (vectors, 1)
        } else {
            (block[row_axis], vectors)
        };
        let others = (BATCH..block.len()).filter(|axis| ![row_axis, vector_axis].contains(axis));
        let planes: f64 = others.map(|axis| block[axis] as f64).product();
        let chain = layout.chain(&layout.chunk).1;
        let chains = layout.chunk.iter().product::<usize>() / chain.taps;

        // Each chain of each tile works out its masks, and a stride doubles its loads.
        let masking = match layout.borrowed {
            true => [2.0, 14.0][chain.stride - 1] * (rows.div_ceil(8) * vectors * chains) as f64,
            false => 0.0,
        };
        // With registers for tiles two vectors wide, a plane that is read in place hides its delays,
        // the more so if few outputs read it again.
        let is_roomy = layout.borrowed && self.machine.level.registers() >= 32;
        let pace = match self.conv.out_channels {
            _ if !is_roomy => 1.0,
            ..=4 => 0.72,
            _ => 0.88,
        };
        planes * pace * (120.0 + masking + sliding::cycles(rows, vectors, chains, chain))
            + 2.0 * chains as f64
    }
}
