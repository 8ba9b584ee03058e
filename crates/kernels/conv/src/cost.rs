//! Cycle estimates for the parts that methods are made of, on a core that starts two vector
//! multiply-adds a cycle, each four cycles long.

use tremula_kernel::{Machine, Microkernel, TILE_ROWS};

/// Bytes a cycle that one core streams from the last-level cache, and from memory.
const CACHE_RATE: f64 = 18.0;
const MEMORY_RATE: f64 = 8.0;

/// Cycles to hand out and set up one piece of work.
pub const TASK: f64 = 400.0;

/// Methods and orders of summation are chosen for this many threads, so that a result does not
/// depend on how many there are.
pub const NOMINAL_THREADS: usize = 2;

/// A product on the microkernel, whose inner dimension has `segments` runs and `depth` in all.
pub fn product(
    machine: &Machine,
    [rows, columns]: [usize; 2],
    depth: usize,
    segments: usize,
) -> f64 {
    let kernel = Microkernel::of(machine.level);
    let tiles = rows.div_ceil(TILE_ROWS) as f64;
    let height = rows as f64 / tiles;
    let strip = |columns: usize| {
        let vectors = columns.div_ceil(kernel.lanes) as f64;
        let step = (height * vectors / 2.0).max(4.3);
        tiles * (step * depth as f64 + 2.5 * segments as f64 + 14.0 + height * vectors)
    };
    let ragged = columns % kernel.panel;
    (columns / kernel.panel) as f64 * strip(kernel.panel)
        + if ragged > 0 { strip(ragged) } else { 0.0 }
}

/// Moving a box between an operand and scratch. `row` is the length and the operand's stride of
/// the axis that is innermost in the scratch, and `run` is how many elements lie together in the
/// operand.
pub fn transfer(machine: &Machine, elements: f64, row: (usize, isize), run: usize) -> f64 {
    let lanes = machine.level.lanes();
    let filled = |length: usize| length as f64 / length.next_multiple_of(lanes) as f64;
    let vectors = elements / lanes as f64 / filled(row.0);
    let moves = match row.1 {
        1 => vectors + 4.0 * elements / row.0 as f64,
        2 => 2.0 * vectors + 4.0 * elements / row.0 as f64,
        _ if run > 2 => 2.5 * vectors / filled(run),
        _ => 1.5 * elements + vectors,
    };
    // A run ends within a cache line, and the processor takes a line or two to start prefetching.
    moves + 10.0 * elements / run.max(8) as f64
}

/// What writing and reading back a vector adds when the working set has this many bytes.
pub fn spill(machine: &Machine, bytes: f64) -> f64 {
    let beyond = |capacity: usize| (2.0 * (bytes / capacity as f64 - 0.75)).clamp(0.0, 1.0);
    1.2 * beyond(machine.l1) + 2.0 * beyond(machine.l2)
}

/// Arithmetic during which `bytes` of weights are prefetched, out of `total` in the layer. Those
/// are likely to be the few among many in a network, so large ones are taken to come from memory.
pub fn with_weights(machine: &Machine, arithmetic: f64, bytes: f64, total: f64) -> f64 {
    if total <= machine.l2 as f64 / 2.0 {
        return arithmetic;
    }
    let rate = if total <= machine.l3 as f64 / 8.0 {
        CACHE_RATE
    } else {
        MEMORY_RATE
    };
    let traffic = bytes / rate;
    arithmetic.max(traffic) + 0.25 * arithmetic.min(traffic)
}

/// The time of equal pieces of work on a team. Threads seldom start together, so some slack is
/// counted against large pieces.
pub fn on_threads(each: f64, pieces: f64, threads: usize) -> f64 {
    let slack = if threads > 1 { 0.03 } else { 0.0 };
    each * ((pieces / threads as f64).ceil() + slack)
}
