//! Decides whether regions name the same element, without listing their elements.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::region::{Region, gcd};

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
    // A term that fills the gaps of a larger one absorbs it, which keeps the search to a few branches.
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
    // Counting `a` up from its lowest element and `b` down from its highest makes every term positive.
    let distance = (b.extent().end - 1).checked_sub(a.extent().start);
    distance.is_some_and(|distance| can_sum(terms(a).chain(terms(b)).collect(), distance))
}

/// Whether two iterations of `region` name one element.
pub(super) fn repeats_element(region: &Region) -> bool {
    let mut terms: Terms = terms(region).collect();
    terms.sort_unstable_by_key(|term| Reverse(term.stride));
    // The first axis on which the two iterations differ moves forward; the later ones may move either way.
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

/// The columns that `region` covers when its variable is cut into rows of `row` elements, unless it wraps round.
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
            // Only regions whose ranges meet are compared. Many columns of one matrix all meet as ranges of the variable,
            // but not as ranges of a row.
            let row = regions
                .iter()
                .flat_map(|(region, _)| terms(region))
                .map(|term| term.stride)
                .max()
                .unwrap_or(1);
            let by_extent = regions.iter().map(|(region, _)| region.extent()).collect();
            let by_column = regions
                .iter()
                .map(|(region, _)| columns(region, row.max(1)))
                .collect::<Option<Vec<_>>>();
            let ranges = by_column
                .into_iter()
                .chain([by_extent])
                .min_by_key(|ranges: &Vec<_>| meeting_pairs(ranges))?;
            let mut sorted: Vec<_> = ranges.into_iter().zip(regions).collect();
            sorted.sort_by_key(|(range, _)| range.start);
            let mut open: [Vec<(usize, &Region, L)>; 2] = Default::default();
            sorted.into_iter().find_map(|(range, &(region, label))| {
                let written = is_written(label);
                let found = open[usize::from(!written)..]
                    .iter_mut()
                    .find_map(|earlier| {
                        earlier.retain(|&(end, ..)| end > range.start);
                        let hit = earlier.iter().find(|(_, other, other_label)| {
                            clash(*other_label, label) && intersect(other, region)
                        });
                        hit.map(|&(.., other_label)| (other_label, label))
                    });
                open[usize::from(written)].push((range.end, region, label));
                found
            })
        })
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
