//! Decides whether regions name the same element, without listing their elements.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::region::{Region, gcd};

/// So many regions that comparing each with each is quick.
const FEW_REGIONS: usize = 16;

/// Any multiple of `stride` from 0 to `most` times.
#[derive(Clone, Copy)]
struct Term {
    stride: usize,
    most: usize,
}

type Terms = SmallVec<[Term; 8]>;

fn terms(region: &Region) -> impl Iterator<Item = Term> {
    region.axes.iter().map(|axis| Term {
        stride: axis.stride.unsigned_abs(),
        most: axis.size - 1,
    })
}

fn reach(terms: &[Term]) -> usize {
    terms.iter().map(|term| term.stride * term.most).sum()
}

/// Whether a choice of each term adds up to `total`.
fn can_sum(mut terms: Terms, total: usize) -> bool {
    fn search(terms: &[Term], total: usize) -> bool {
        let [term, rest @ ..] = terms else {
            return total == 0;
        };
        if !total.is_multiple_of(
            terms
                .iter()
                .fold(0, |divisor, term| gcd(divisor, term.stride)),
        ) {
            return false;
        }
        let least = total.saturating_sub(reach(rest)).div_ceil(term.stride);
        (least..=term.most.min(total / term.stride))
            .any(|times| search(rest, total - times * term.stride))
    }
    terms.retain(|term| term.stride > 0);
    terms.sort_unstable_by_key(|term| term.stride);
    // A term that fills the gaps of a larger one absorbs it, which keeps the search to a few
    // branches.
    terms.dedup_by(|large, small| {
        let ratio = large.stride / small.stride;
        let absorbs = large.stride.is_multiple_of(small.stride) && ratio <= small.most + 1;
        if absorbs {
            small.most += ratio * large.most;
        }
        absorbs
    });
    terms.reverse();
    search(&terms, total)
}

fn intersect(a: &Region, b: &Region) -> bool {
    // Counting `a` up from its lowest element and `b` down from its highest makes every term
    // positive.
    let distance = (b.extent().end - 1).checked_sub(a.extent().start);
    distance.is_some_and(|distance| can_sum(terms(a).chain(terms(b)).collect(), distance))
}

/// Whether two iterations of `region` name one element.
pub(super) fn repeats_element(region: &Region) -> bool {
    let mut terms: Terms = terms(region).collect();
    terms.sort_unstable_by_key(|term| Reverse(term.stride));
    // The first axis on which the two iterations differ moves forward; the later ones may move
    // either way.
    (0..terms.len()).any(|index| {
        let (first, later) = (terms[index], &terms[index + 1..]);
        reach(later).checked_sub(first.stride).is_some_and(|total| {
            let either_way = later.iter().map(|term| Term {
                most: 2 * term.most,
                ..*term
            });
            can_sum(
                either_way
                    .chain([Term {
                        most: first.most - 1,
                        ..first
                    }])
                    .collect(),
                total,
            )
        })
    })
}

/// The columns that `region` covers when its variable is cut into rows of `row` elements, unless it
/// wraps round.
fn columns(region: &Region, row: usize) -> Option<Range<usize>> {
    let start = region.extent().start % row;
    let reach: usize = terms(region)
        .map(|term| term.stride % row * term.most)
        .sum();
    (start + reach < row).then_some(start..start + reach + 1)
}

/// Finds the labels of two regions that share an element, among pairs for which `clash` holds.
///
/// A pair can clash only if `is_written` holds for one of its labels.
pub(crate) fn find_overlap<L: Copy>(
    mut regions: Vec<(&Region, L)>,
    is_written: impl Fn(L) -> bool,
    clash: impl Fn(L, L) -> bool,
) -> Option<(L, L)> {
    regions.sort_by_key(|(region, _)| region.variable);
    regions
        .chunk_by(|a, b| a.0.variable == b.0.variable)
        .find_map(|regions| {
            let mut pieces = Vec::new();
            let most_each = if regions.len() > FEW_REGIONS {
                FEW_REGIONS
            } else {
                1
            };
            for &(region, label) in regions {
                pieces.extend(
                    unrolled(region, most_each)
                        .into_iter()
                        .map(|piece| (piece, label)),
                );
            }
            let mut sorted: Vec<_> = tightest_ranges(&pieces).into_iter().zip(&pieces).collect();
            sorted.sort_by_key(|(range, _)| range.start);
            // The pieces whose ranges are still open: those that are read, and those that are
            // written.
            let mut open: [Vec<(usize, &Region, L)>; 2] = Default::default();
            for (range, &(ref piece, label)) in sorted {
                let written = is_written(label);
                for earlier in &mut open[usize::from(!written)..] {
                    earlier.retain(|&(end, ..)| end > range.start);
                    let mut rivals = earlier.iter().filter(|rival| clash(rival.2, label));
                    if let Some(rival) = rivals.find(|rival| intersect(rival.1, piece)) {
                        return Some((rival.2, label));
                    }
                }
                open[usize::from(written)].push((range.end, piece, label));
            }
            None
        })
}

/// At most `most` pieces without the shortest axes. Any two scattered slices join along such an
/// axis, into a region whose range meets that of every other.
fn unrolled(region: &Region, most: usize) -> Vec<Region> {
    let shortest = region
        .axes
        .iter()
        .enumerate()
        .min_by_key(|(_, axis)| axis.size);
    match shortest.filter(|(_, axis)| axis.size <= most) {
        Some((index, axis)) => (0..axis.size)
            .flat_map(|i| unrolled(&region.part(index, i..i + 1), most / axis.size))
            .collect(),
        None => vec![region.clone()],
    }
}

/// A range for each piece, such that pieces whose ranges do not meet share no element.
///
/// The columns of a matrix all meet as ranges of the variable, but not as ranges of a row.
fn tightest_ranges<L>(pieces: &[(Region, L)]) -> Vec<Range<usize>> {
    let regions = || pieces.iter().map(|(region, _)| region);
    let row = regions()
        .flat_map(terms)
        .map(|term| term.stride)
        .fold(1, usize::max);
    let extents: Vec<_> = regions().map(Region::extent).collect();
    let columns: Option<Vec<_>> = regions().map(|region| columns(region, row)).collect();
    columns
        .filter(|columns| meeting_pairs(columns) < meeting_pairs(&extents))
        .unwrap_or(extents)
}

/// A count that grows with the number of pairs of `ranges` that meet.
fn meeting_pairs(ranges: &[Range<usize>]) -> usize {
    let mut starts: Vec<usize> = ranges.iter().map(|range| range.start).collect();
    starts.sort_unstable();
    let before = |bound: usize| starts.partition_point(|&start| start < bound);
    ranges
        .iter()
        .map(|range| before(range.end) - before(range.start))
        .sum()
}
