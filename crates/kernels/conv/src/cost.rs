//! Cycle estimates for the parts that methods are made of, on a core that starts two vector
//! multiply-adds a cycle, each four cycles long.
//!
//! The constants here and in each method's estimate were fitted to the times of some 1,500 rival
//! plans for 76 layers, with AVX2 and with AVX-512. `examples/time_conv.rs` checks a choice.

use tremula_kernel::{Machine, Microkernel, TILE_ROWS};

use crate::problem::Convolution;

/// The most products summed in a row. Chunks are added afterwards, which keeps long sums accurate
/// even where every term rounds the same way.
pub const LONGEST_SUM: usize = 640;
/// The most chunks summed in a row. Their totals are added as doubles.
pub const MOST_CHUNKS: usize = 128;

/// Work below this many cycles is not worth waking another thread for.
const LEAST_TASK: f64 = 8000.0;

/// Cycles to hand out and set up one piece of work.
pub const TASK: f64 = 400.0;

/// Methods and orders of summation are chosen for this many threads, so that a result does not
/// depend on how many there are.
pub const NOMINAL_THREADS: usize = 2;

/// The machine, with that many threads.
pub fn nominal(machine: &Machine) -> Machine {
    Machine {
        threads: NOMINAL_THREADS,
        ..*machine
    }
}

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
        let step = (height * vectors / 2.0).max(4.0);
        tiles * (step * depth as f64 + 1.5 * segments as f64 + 24.0 + height * vectors)
    };
    let ragged = columns % kernel.panel;
    (columns / kernel.panel) as f64 * strip(kernel.panel)
        + if ragged > 0 { strip(ragged) } else { 0.0 }
}

/// Roughly what the matmul's methods take, on the team, over a convolution of one tap.
pub fn matmul(conv: &Convolution, machine: &Machine) -> f64 {
    let rows = conv.output_shape().iter().product::<usize>() / conv.groups / conv.out_channels;
    let share = conv.groups as f64 / machine.threads as f64;
    let arithmetic = share * product(machine, [rows, conv.out_channels], conv.in_channels, 1);
    let bytes = share * 4.0 * conv.in_channels as f64 * conv.out_channels as f64;
    TASK + with_weights(machine, arithmetic, [bytes; 2], 1.0, 0.0)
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
        2 => 4.0 * vectors + 4.0 * elements / row.0 as f64,
        _ if run > 2 => 2.5 * vectors / filled(run),
        _ => 4.0 * elements + vectors,
    };
    // A run ends within a cache line, and the processor takes a line or two to start prefetching.
    moves + 6.0 * elements / run.max(8) as f64
}

/// What writing and reading back a vector adds when the working set has this many bytes.
pub fn spill(machine: &Machine, bytes: f64) -> f64 {
    let beyond = |capacity: usize| (4.0 * (bytes / capacity as f64 - 0.3)).clamp(0.0, 1.0);
    0.9 * beyond(machine.l1) + 1.8 * beyond(machine.l2)
}

/// Bytes a cycle at which a core streams data that is reread after so many other bytes.
pub fn rate(machine: &Machine, distance: f64) -> f64 {
    // The cores with the widest vectors have the fastest clocks, and no faster memory.
    let memory = if machine.level.lanes() > 8 { 7.5 } else { 11.0 };
    let beyond = |capacity: usize| (2.0 * (distance / capacity as f64 - 0.7)).clamp(0.0, 1.0);
    let (past_l2, past_l3) = (beyond(machine.l2), beyond(machine.l3 / 2));
    1.0 / (0.03 + past_l2 * (1.0 - past_l3) / 45.0 + past_l3 / memory)
}

/// Arithmetic during which `bytes` of weights are prefetched. The layer has `total` of them, and a
/// core goes through its share `rounds` times, between which it touches `between` other bytes.
pub fn with_weights(
    machine: &Machine,
    arithmetic: f64,
    [bytes, total]: [f64; 2],
    rounds: f64,
    between: f64,
) -> f64 {
    let time = |distance: f64| {
        let traffic = bytes / rate(machine, distance);
        arithmetic.max(traffic) + 0.2 * arithmetic.min(traffic)
    };
    let first = time(total + between + machine.constant_bytes as f64);
    (first + (rounds - 1.0) * time(total + between)) / rounds
}

/// How many tasks to cut work into that takes so long on the team.
pub fn tasks(cycles: f64, machine: &Machine) -> usize {
    let each = ((cycles / LEAST_TASK) as usize).min(8);
    if machine.threads == 1 {
        1
    } else {
        (each * machine.threads).max(1)
    }
}

/// The time of equal pieces of work on a team. Threads seldom start together, so some slack is
/// counted against large pieces.
pub fn on_threads(each: f64, pieces: f64, threads: usize) -> f64 {
    let slack = if threads > 1 { 0.015 } else { 0.0 };
    each * ((pieces / threads as f64).ceil() + slack)
}
