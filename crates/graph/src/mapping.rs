//! Which tile holds each element.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::ir::{Axis, Region, Variable};
use crate::{Graph, Result, Tensor, ensure, limits};

/// The fewest bytes that a linear mapping puts on a tile by default.
const MIN_TILE_BYTES: usize = 128;
/// The width of a tile's data path, and so the default grain of a linear mapping.
const VECTOR_BYTES: usize = 8;

/// Some elements of a variable, and the tile of the whole target that the user put them on.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The elements.
    pub region: Region,
    /// The tile.
    pub tile: usize,
}

type Intervals = Vec<(Range<usize>, usize)>;

impl Variable {
    /// The runs of elements that the user has mapped, in order, each with its tile of the whole
    /// target.
    pub fn tile_intervals(&self) -> Vec<(Range<usize>, usize)> {
        // Each key is where a run of one tile, or of none, begins.
        let mut runs: BTreeMap<usize, Option<usize>> = BTreeMap::new();
        let mut paint = |run: Range<usize>, tile| {
            let after = runs
                .range(..=run.end)
                .next_back()
                .and_then(|(_, &tile)| tile);
            runs.extract_if(run.clone(), |_, _| true).for_each(drop);
            runs.extend([(run.start, Some(tile)), (run.end, after)]);
        };
        for Placement { region, tile } in &self.placements {
            in_memory_order(region).for_each_run(|_, offset, axis| match axis.stride {
                1 => paint(offset..offset + axis.size, *tile),
                stride => (0..axis.size)
                    .map(|i| offset + i * stride as usize)
                    .for_each(|at| paint(at..at + 1, *tile)),
            });
        }
        let ends = runs.keys().skip(1);
        coalesce(
            runs.iter()
                .zip(ends)
                .filter_map(|((&start, &tile), &end)| Some((start..end, tile?)))
                .collect(),
        )
    }
}

/// The same set of elements, in runs as long as they can be.
fn in_memory_order(region: &Region) -> Region {
    let ascending = |axis: &Axis| Axis {
        stride: axis.stride.abs(),
        step: axis.stride.unsigned_abs(),
        ..*axis
    };
    let axes = region
        .axes
        .iter()
        .filter(|axis| axis.stride != 0)
        .map(ascending)
        .collect();
    let mut sorted = Region {
        offset: region.extent().start,
        axes,
        ..*region
    };
    sorted.normalise();
    sorted
}

/// Mappings are resolved a run of neighbouring elements at a time, so the runs must not be endless.
fn check_runs(regions: impl Iterator<Item = Region>) -> Result<()> {
    let runs = regions.map(|region| match region.axes.last() {
        Some(Axis {
            size,
            stride: 1,
            step: 1,
        }) => region.num_elements() / size,
        _ => region.num_elements(),
    });
    limits::check(
        "runs of elements in one tile mapping",
        runs.sum(),
        limits::MAX_MAPPED_RUNS,
    )
}

fn coalesce(mut intervals: Intervals) -> Intervals {
    intervals.sort_unstable_by_key(|(run, _)| run.start);
    intervals.dedup_by(|(next, next_tile), (run, tile)| {
        let continues = run.end == next.start && tile == next_tile;
        if continues {
            run.end = next.end;
        }
        continues
    });
    intervals
}

/// Tile mappings. They are optional: a device places what is left unmapped, and the CPU ignores
/// them.
impl Graph {
    /// Places the elements of a view on one tile. All views of them see it, and the last call wins.
    pub fn set_tile(&self, tensor: &Tensor, tile: usize) -> Result<()> {
        let tile = self.absolute_tile(tile)?;
        self.check_tensor(tensor)?;
        check_runs(tensor.regions().iter().map(in_memory_order))?;
        self.place(tensor, tile);
        Ok(())
    }

    /// Places, for each tile in turn, a list of intervals of the flattened tensor.
    pub fn set_tile_mapping(&self, tensor: &Tensor, mapping: &[Vec<Range<usize>>]) -> Result<()> {
        self.check_tensor(tensor)?;
        let (flat, mut parts) = (tensor.flatten(), Vec::new());
        for (tile, intervals) in mapping.iter().enumerate() {
            for interval in intervals {
                parts.push((flat.slice(interval.clone(), 0)?, self.absolute_tile(tile)?));
            }
        }
        let regions = parts.iter().flat_map(|(part, _)| part.regions());
        check_runs(regions.map(in_memory_order))?;
        parts
            .iter()
            .for_each(|(part, tile)| self.place(part, *tile));
        Ok(())
    }

    /// For each tile of this graph, the intervals of the flattened tensor that the user has placed
    /// there.
    pub fn tile_mapping(&self, tensor: &Tensor) -> Result<Vec<Vec<Range<usize>>>> {
        self.check_tensor(tensor)?;
        let mut mapping = vec![Vec::new(); self.num_tiles()];
        for (positions, tile) in self.mapped_positions(tensor)? {
            ensure!(
                self.tiles.contains(&tile),
                "tile_mapping: {tensor} lies partly outside this virtual graph"
            );
            mapping[tile - self.tiles.start].push(positions);
        }
        Ok(mapping)
    }

    /// Spreads the flattened tensor over the tiles in order, in whole vectors and at least 128
    /// bytes to a tile.
    pub fn map_linearly(&self, tensor: &Tensor) -> Result<()> {
        let size = tensor.element_type().size();
        self.map_linearly_with(tensor, MIN_TILE_BYTES / size, VECTOR_BYTES / size)
    }

    /// As [`map_linearly`](Self::map_linearly), with the least elements per tile and the grain
    /// given.
    pub fn map_linearly_with(
        &self,
        tensor: &Tensor,
        min_per_tile: usize,
        grain: usize,
    ) -> Result<()> {
        ensure!(grain > 0, "map_linearly: the grain must not be 0");
        let intervals =
            linear_intervals(tensor.num_elements(), self.num_tiles(), min_per_tile, grain);
        self.set_tile_mapping(
            tensor,
            &intervals.map(|interval| vec![interval]).collect::<Vec<_>>(),
        )
    }

    pub(crate) fn copy_tile_mapping(&self, from: &Tensor, to: &Tensor) -> Result<()> {
        // A mapping too fine to list is left to the device, which knows what `to` is a clone of.
        for (positions, tile) in self.mapped_positions(from).unwrap_or_default() {
            self.place(&to.flatten().slice(positions, 0)?, tile);
        }
        Ok(())
    }

    pub(crate) fn absolute_tile(&self, tile: usize) -> Result<usize> {
        let last = self.num_tiles() - 1;
        ensure!(
            tile <= last,
            "cannot map to tile {tile}: the graph's last tile is {last}"
        );
        Ok(self.tiles.start + tile)
    }

    fn place(&self, tensor: &Tensor, tile: usize) {
        self.edit(|definition| {
            for region in tensor.regions() {
                definition.variables[region.variable.index()]
                    .placements
                    .push(Placement {
                        region: region.clone(),
                        tile,
                    });
            }
        });
    }

    /// The runs of positions of `tensor` that are mapped, each with its tile of the whole target.
    fn mapped_positions(&self, tensor: &Tensor) -> Result<Intervals> {
        let definition = self.definition();
        let is_mapped =
            |region: &&Region| !definition.variable(region.variable).placements.is_empty();
        check_runs(tensor.regions().iter().filter(is_mapped).cloned())?;
        let (mut resolved, mut found) = (FxHashMap::default(), Vec::new());
        for region in tensor.regions() {
            let intervals = resolved
                .entry(region.variable)
                .or_insert_with(|| definition.variable(region.variable).tile_intervals());
            if intervals.is_empty() {
                continue;
            }
            let mut look_up = |position: usize, elements: Range<usize>| {
                let first = intervals.partition_point(|(run, _)| run.end <= elements.start);
                for (run, tile) in intervals[first..]
                    .iter()
                    .take_while(|(run, _)| run.start < elements.end)
                {
                    let at = |element: usize| {
                        position + element.clamp(elements.start, elements.end) - elements.start
                    };
                    found.push((at(run.start)..at(run.end), *tile));
                }
            };
            region.for_each_run(|position, offset, Axis { size, stride, step }| {
                match (stride, step) {
                    (1, 1) => look_up(position, offset..offset + size),
                    _ => (0..size).for_each(|i| {
                        let element = offset.wrapping_add_signed(i as isize * stride);
                        look_up(position + i * step, element..element + 1)
                    }),
                }
            });
        }
        Ok(coalesce(found))
    }
}

/// The share of `count` elements that each tile in turn gets from a linear mapping.
pub fn linear_intervals(
    count: usize,
    tiles: usize,
    min_per_tile: usize,
    grain: usize,
) -> impl Iterator<Item = Range<usize>> {
    let grains = count.div_ceil(grain);
    let most_tiles = grains
        .checked_div(min_per_tile.div_ceil(grain))
        .unwrap_or(tiles)
        .clamp(1, tiles);
    let used = grains.div_ceil(grains.div_ceil(most_tiles).max(1));
    let boundary = move |tile: usize| {
        count.min((tile as u128 * grains as u128 / used as u128) as usize * grain)
    };
    (0..used).map(move |tile| boundary(tile)..boundary(tile + 1))
}
