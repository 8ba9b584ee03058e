//! A plan's cuts of its transformed dimensions, as blocks of the original convolution.

use std::ops::Range;

use crate::plan::{Coordinate, Extent, Plan};

/// The part of a convolution in which each listed index stays within its range.
pub(super) type Block = Vec<(Coordinate, Range<u64>)>;

/// One transformed dimension, and how the plan cuts it.
#[derive(Clone)]
pub(super) struct Cut {
    pub extent: Extent,
    /// Pieces start at multiples of this.
    pub grain: u64,
    pub pieces: u64,
}

impl Cut {
    /// The elements of some consecutive pieces.
    pub fn range(&self, pieces: Range<u64>) -> Range<u64> {
        let size = self.extent.size();
        let grains = u128::from(size.div_ceil(self.grain));
        let start = |piece: u64| {
            ((grains * u128::from(piece) / u128::from(self.pieces)) as u64 * self.grain).min(size)
        };
        start(pieces.start)..start(pieces.end)
    }

    /// The pieces in `runs` runs of neighbours, or singly if there are no more than that.
    pub fn runs(&self, runs: u64) -> Vec<Range<u64>> {
        let runs = runs.clamp(1, self.pieces);
        (0..runs)
            .map(|run| run * self.pieces / runs..(run + 1) * self.pieces / runs)
            .collect()
    }

    /// Disjoint blocks that make up some consecutive pieces.
    pub fn blocks(&self, pieces: Range<u64>) -> Vec<Block> {
        unfold(&self.extent.parts, self.range(pieces))
    }
}

/// A range of a folded index is a ragged start, whole rows, and a ragged end.
fn unfold(parts: &[(Coordinate, u64)], range: Range<u64>) -> Vec<Block> {
    if range.is_empty() {
        return Vec::new();
    }
    let Some((&(coordinate, _), inner)) = parts.split_first() else {
        return vec![Block::new()];
    };
    let row: u64 = inner.iter().map(|part| part.1).product();
    let within_row = |range: Range<u64>| {
        let index = range.start / row;
        let mut blocks = unfold(inner, range.start - index * row..range.end - index * row);
        blocks
            .iter_mut()
            .for_each(|block| block.push((coordinate, index..index + 1)));
        blocks
    };
    let whole = range.start.div_ceil(row)..range.end / row;
    if whole.start > whole.end {
        return within_row(range);
    }
    let mut blocks = within_row(range.start..whole.start * row);
    blocks.extend((!whole.is_empty()).then(|| vec![(coordinate, whole.clone())]));
    blocks.extend(within_row(whole.end * row..range.end));
    blocks
}

/// What each block of one list has in common with each of the other.
pub(super) fn intersections(outer: &[Block], inner: &[Block]) -> Vec<Block> {
    outer
        .iter()
        .flat_map(|outer| inner.iter().map(move |inner| [&outer[..], inner].concat()))
        .collect()
}

impl Plan {
    /// The cuts that divide the result: groups, batch, field and output channels.
    pub(super) fn output_cuts(&self) -> Vec<Cut> {
        let (problem, partition) = (&self.problem, &self.partition);
        let groups = Extent::of(Coordinate::Group, self.params.groups);
        let mut cuts = vec![
            Cut {
                extent: groups,
                grain: self.method.groups * problem.combined,
                pieces: partition.groups,
            },
            Cut {
                extent: problem.batch.clone(),
                grain: 1,
                pieces: partition.batch,
            },
        ];
        cuts.extend(
            problem
                .axes
                .iter()
                .zip(&partition.field)
                .map(|(axis, &pieces)| Cut {
                    extent: axis.output.clone(),
                    grain: 1,
                    pieces,
                }),
        );
        cuts.push(Cut {
            extent: problem.out_channels.clone(),
            grain: self.method.out_channels,
            pieces: partition.out_channels.pieces(),
        });
        cuts
    }

    /// The cuts that divide each sum: input channels, iteration by iteration, and the kernel.
    pub(super) fn sum_cuts(&self) -> Vec<Cut> {
        let (problem, partition) = (&self.problem, &self.partition);
        let channels = Cut {
            extent: problem.in_channels.clone(),
            grain: self.method.in_channels,
            pieces: partition.in_channels.pieces(),
        };
        let taps = problem
            .axes
            .iter()
            .zip(&partition.kernel)
            .map(|(axis, &pieces)| Cut {
                extent: axis.kernel.clone(),
                grain: 1,
                pieces,
            });
        std::iter::once(channels).chain(taps).collect()
    }
}
