//! One planned convolution as its pieces: partial sums of slices, then the plan's stages.

use std::ops::Range;
use std::sync::Arc;

use tremula_graph::conv::{CanonicalConvolution, ConvDim, ConvParams, Convolution};
use tremula_graph::ir::Op;
use tremula_graph::options::{ConvOptions, MultiConvOptions};
use tremula_graph::{ElementType, Expr, Graph, Result, Sequence, Tensor};
use tremula_types::Window;

use super::blocks::{Block, Cut, intersections};
use crate::Chip;
use crate::plan::{Coordinate, Plan, Precision, Schedule};

/// A plan with at most this many pieces gives each a call of its own. In a larger one, runs of
/// neighbouring pieces share a call, since a full chip's are too small for a CPU's kernels.
const MOST_SEPARATE_PIECES: u64 = 32;
/// How many calls that leaves. A sum that is rounded to half between tiles keeps all its cuts.
const MERGED_RUNS: u64 = 4;
/// The most partial sums that are held at once, before they are added.
const MOST_TERMS: usize = 16;

pub(super) fn lower(
    chip: &Chip,
    graph: &Graph,
    sequence: &mut Sequence,
    convolutions: &[Convolution],
    schedule: &Schedule,
) -> Result<()> {
    let mut late_copies = Vec::new();
    for (convolution, seat) in convolutions.iter().zip(&schedule.seats) {
        let mut convolution = convolution.clone();
        let is_read = |other: &Convolution| {
            other.input.overlaps(&convolution.output) || other.weights.overlaps(&convolution.output)
        };
        if convolutions.iter().any(is_read) {
            let fresh = graph.variable(
                convolution.output.element_type(),
                convolution.output.shape(),
                "result",
            )?;
            late_copies.push((
                fresh.clone(),
                std::mem::replace(&mut convolution.output, fresh),
            ));
        }
        let Some(seat) = seat else {
            graph.zero(sequence, &convolution.output)?;
            continue;
        };
        let whole = Convolution {
            params: seat.plan.params.clone(),
            ..convolution
        }
        .canonical()?;
        whole
            .zeros
            .iter()
            .try_for_each(|zeros| graph.zero(sequence, zeros))?;
        Pieces::new(chip, graph, &seat.plan, &whole).compute(sequence)?;
    }
    late_copies
        .iter()
        .try_for_each(|(fresh, output)| graph.copy(sequence, fresh, output))
}

/// One level of the tree of sums: how many terms each sum has, and the type that they arrive in.
type Level = (usize, ElementType);

struct Pieces<'a> {
    graph: &'a Graph,
    plan: &'a Plan,
    whole: &'a CanonicalConvolution,
    options: Arc<ConvOptions>,
    /// Disjoint blocks that make up the result.
    cells: Vec<Block>,
    /// For each partial sum, in the order of the tiles, the blocks that it adds up.
    slices: Vec<Vec<Block>>,
    /// From the first stage to the last.
    levels: Vec<Level>,
}

impl<'a> Pieces<'a> {
    fn new(chip: &Chip, graph: &'a Graph, plan: &'a Plan, whole: &'a CanonicalConvolution) -> Self {
        let partition = &plan.partition;
        let mut levels: Vec<_> = plan
            .stages(chip)
            .iter()
            .map(|stage| (stage.fan_in as usize, stage.ty.element_type()))
            .collect();
        if partition.in_channels.serial > 1 {
            levels.push((
                partition.in_channels.serial as usize,
                plan.types.inter_tile.element_type(),
            ));
        }
        let is_merged = partition.tiles() * partition.iterations() > MOST_SEPARATE_PIECES;
        let rounds_to_half = levels
            .iter()
            .any(|level| level.1 == Precision::Half.element_type());
        let runs = |is_merged| if is_merged { MERGED_RUNS } else { u64::MAX };
        let slices = divide(&plan.sum_cuts(), runs(is_merged && !rounds_to_half));
        if is_merged && !rounds_to_half {
            levels = vec![(slices.len(), ElementType::Float)];
        }
        let cells = divide(
            &plan.output_cuts(),
            (runs(is_merged) / slices.len() as u64).max(1),
        )
        .concat();
        let options = Arc::new(ConvOptions::default().pass(plan.options.pass));
        Self {
            graph,
            plan,
            whole,
            options,
            cells,
            slices,
            levels,
        }
    }

    fn compute(&self, sequence: &mut Sequence) -> Result<()> {
        self.sum(sequence, &self.slices, &self.levels, &self.whole.output)
    }

    /// Adds up `slices` through `levels`, into `total`.
    fn sum(
        &self,
        sequence: &mut Sequence,
        slices: &[Vec<Block>],
        levels: &[Level],
        total: &Tensor,
    ) -> Result<()> {
        match (slices, levels.split_last()) {
            ([blocks], None) if blocks.len() == 1 => self.multiply(sequence, &blocks[0], total),
            (_, None) => {
                let blocks = slices.concat();
                self.add(
                    sequence,
                    &blocks,
                    ElementType::Float,
                    total,
                    |sequence, block, term| self.multiply(sequence, block, term),
                )
            }
            (_, Some((&(fan_in, ty), earlier))) => {
                let groups: Vec<_> = slices.chunks(slices.len().div_ceil(fan_in)).collect();
                self.add(sequence, &groups, ty, total, |sequence, group, term| {
                    self.sum(sequence, group, earlier, term)
                })
            }
        }
    }

    /// Computes a term of type `ty` for each of `parts`, and rounds their float sum into `total`.
    fn add<T>(
        &self,
        sequence: &mut Sequence,
        parts: &[T],
        ty: ElementType,
        total: &Tensor,
        compute: impl Fn(&mut Sequence, &T, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let mut sum: Option<Expr> = None;
        for (index, part) in parts.iter().enumerate() {
            let term = self.graph.variable(ty, total.shape(), "partials")?;
            compute(sequence, part, &term)?;
            let term = Expr::from(&term).cast(ElementType::Float);
            let longer = sum.map_or(term.clone(), |sum| sum + term);
            sum = Some(if (index + 1) % MOST_TERMS == 0 {
                self.graph.map(sequence, longer)?.into()
            } else {
                longer
            });
        }
        match sum {
            Some(sum) => {
                self.graph
                    .map_with_output(sequence, sum.cast(total.element_type()), total)
            }
            None => self.graph.zero(sequence, total),
        }
    }

    /// Sums one block's products for every cell of the result.
    fn multiply(&self, sequence: &mut Sequence, summed: &Block, partials: &Tensor) -> Result<()> {
        // A dimension that is both expanded and flattened is summed along its own outputs.
        if summed
            .iter()
            .any(|(coordinate, _)| matches!(coordinate, Coordinate::Output(_)))
        {
            self.graph.zero(sequence, partials)?;
        }
        let pieces = self
            .cells
            .iter()
            .map(|cell| self.piece(&[&cell[..], summed].concat(), partials));
        let convolutions = pieces
            .filter_map(Result::transpose)
            .collect::<Result<_>>()?;
        self.graph.record(
            sequence,
            "pieces",
            Op::Convolve {
                convolutions,
                options: MultiConvOptions::default(),
            },
        )
    }

    /// The convolution of one block, unless the block is empty.
    fn piece(&self, block: &Block, partials: &Tensor) -> Result<Option<Convolution>> {
        let within = |wanted: Coordinate, size: usize, period: u64| {
            let ranges = block.iter().filter(|(coordinate, _)| *coordinate == wanted);
            ranges.fold(0..size, |sofar, (_, range)| {
                sofar.start.max((range.start * period) as usize)
                    ..sofar.end.min((range.end * period) as usize)
            })
        };
        let params = &self.plan.params;
        let samples = within(Coordinate::Sample, params.batch, 1);
        let groups = within(Coordinate::Group, params.groups, 1);
        let ins = within(Coordinate::InChannel, params.in_channels, 1);
        let outs = within(Coordinate::OutChannel, params.out_channels, 1);
        let mut piece = ConvParams {
            input_type: params.input_type,
            output_type: partials.element_type(),
            batch: samples.len(),
            groups: groups.len(),
            in_channels: ins.len(),
            out_channels: outs.len(),
            dims: Vec::new(),
        };
        let mut input = vec![samples.clone(), groups.clone(), ins.clone()];
        let mut weights = vec![groups.clone(), outs.clone(), ins];
        let mut output = vec![samples, groups, outs];
        let axes = &self.plan.problem.axes[self.plan.problem.extra_dims..];
        for (dim, (window, axis)) in self.whole.windows.iter().zip(axes).enumerate() {
            let inputs = within(Coordinate::Input(dim), window.input, 1);
            let taps = within(Coordinate::Tap(dim), window.kernel, 1);
            let outputs = within(Coordinate::Output(dim), window.output, axis.output_period);
            if outputs.is_empty() {
                return Ok(None);
            }
            let taps = reaching(window, &inputs, taps, &outputs);
            piece.dims.push(narrowed(window, &inputs, &taps, &outputs));
            input.push(inputs);
            weights.push(taps);
            output.push(outputs);
        }
        Ok(Some(Convolution {
            params: piece,
            options: self.options.clone(),
            input: self.whole.input.slice_dims(&input)?,
            weights: self.whole.weights.slice_dims(&weights)?,
            output: partials.slice_dims(&output)?,
        }))
    }
}

/// The pieces of `cuts` in at most `runs` runs of neighbours, each as its blocks.
fn divide(cuts: &[Cut], mut runs: u64) -> Vec<Vec<Block>> {
    cuts.iter().fold(vec![vec![Block::new()]], |sofar, cut| {
        let own: Vec<_> = cut
            .runs(runs)
            .into_iter()
            .map(|run| cut.blocks(run))
            .collect();
        runs /= own.len() as u64;
        sofar
            .iter()
            .flat_map(|outer| own.iter().map(|inner| intersections(outer, inner)))
            .collect()
    })
}

/// Those of `taps` that can meet `inputs` at one of `outputs`; at least one.
fn reaching(
    window: &Window,
    inputs: &Range<usize>,
    taps: Range<usize>,
    outputs: &Range<usize>,
) -> Range<usize> {
    let tap = |input: usize, output: usize| {
        let offset = window.padding + (input * window.input_dilation) as isize
            - (output * window.stride) as isize;
        (offset.max(0).unsigned_abs() / window.dilation).clamp(taps.start, taps.end - 1)
    };
    tap(inputs.start, outputs.end - 1)..tap(inputs.end - 1, outputs.start) + 1
}

/// The dimension that computes `outputs` of `window` from slices of its inputs and its taps.
fn narrowed(
    window: &Window,
    inputs: &Range<usize>,
    taps: &Range<usize>,
    outputs: &Range<usize>,
) -> ConvDim {
    let Window {
        stride,
        dilation,
        input_dilation,
        padding,
        ..
    } = *window;
    let before = padding + (inputs.start * input_dilation) as isize
        - (outputs.start * stride + taps.start * dilation) as isize;
    let reach = (outputs.len() - 1) * stride + (taps.len() - 1) * dilation;
    let after = reach as isize - before - ((inputs.len() - 1) * input_dilation) as isize;
    let positive = |extent: isize| extent.max(0).unsigned_abs();
    let mut dim = ConvDim::new(inputs.len(), taps.len());
    (dim.input.dilation, dim.input.padding) = (input_dilation, [before, after].map(positive));
    (dim.output.stride, dim.output.truncation) = (stride, [-before, -after].map(positive));
    dim.kernel.dilation = dilation;
    dim
}
