//! The rounds that a planned convolution takes, and the memory that they need.

use smallvec::SmallVec;
use tremula_graph::options::ConvOptions;

use super::method::{Family, Method};
use super::piece::{Partition, Piece};
use super::types::{Precision, Types};
use super::vertex::Vertex;
use crate::Chip;
use crate::timing::{Round, TRANSPOSED_RUN_BYTES, WORD_BYTES, ceil_div};

/// Partials up to this size can be gathered in one block, which the quicker summing loops need.
const GATHERED_PARTIALS_BYTES: f64 = 32.0 * 1024.0;
/// Reading and storing the cycle counter on each side of a stage.
const CYCLE_COUNTER_CYCLES: f64 = 2.0 * 24.0;

/// Where an operand is before the convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// Spread over the tiles that use each part, as the `create` functions leave it.
    InPlace,
    /// On other tiles, with the right channels innermost.
    Elsewhere,
    /// On other tiles, with another dimension innermost.
    Transposed,
}

/// One stage of the sum across tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stage {
    /// The partial sums that each of its results adds up, at most.
    pub fan_in: u64,
    /// The type in which they arrive.
    pub ty: Precision,
    pub crosses_chips: bool,
}

/// How many values each stage combines, when `depth` tiles each hold a part of one result.
pub(crate) fn fan_ins(mut depth: u64, multi_stage: bool) -> impl Iterator<Item = u64> {
    let count = match depth {
        0 | 1 => 0,
        125.. if multi_stage => 3,
        16.. if multi_stage => 2,
        _ => 1,
    };
    (1..=count).rev().map(move |left| {
        let is_root = |fan_in: &u64| fan_in.pow(left) >= depth;
        let fan_in = if left == 1 {
            depth
        } else {
            (2..).find(is_root).unwrap_or(depth)
        };
        depth = depth.div_ceil(fan_in);
        fan_in
    })
}

/// The stages that add up the partial sums of `partition`.
pub(crate) fn stages(
    chip: &Chip,
    partition: &Partition,
    types: &Types,
    options: &ConvOptions,
) -> SmallVec<[Stage; 4]> {
    let tiles = partition.depth() * partition.out_channels.parallel;
    let chips = tiles
        .div_ceil(chip.tiles_per_ipu as u64)
        .min(partition.depth());
    let on_chip = fan_ins(
        partition.depth().div_ceil(chips),
        options.enable_multi_stage_reduce,
    );
    let mut stages: SmallVec<_> = on_chip
        .map(|fan_in| Stage {
            fan_in,
            ty: types.inter_tile,
            crosses_chips: false,
        })
        .collect();
    if chips > 1 {
        stages.push(Stage {
            fan_in: chips,
            ty: types.inter_ipu,
            crosses_chips: true,
        });
    }
    stages
}

/// The rounds of one convolution, on its busiest tile.
#[derive(Clone, Debug, Default)]
pub(crate) struct Cost {
    /// Unfolding, transposing and widening the operands where they live.
    pub rearrange: Round,
    /// Sending the input once, ahead of a loop over output channels.
    pub broadcast: Round,
    /// This round and the following ones run once per serial iteration.
    pub multiply: Round,
    pub reduce: [Round; 4],
    /// Narrowing the sums, and adding or storing them to the result.
    pub store: Round,
    pub iterations: f64,
    /// Bytes of the rearranged operands, which last through all iterations.
    pub rearranged_bytes: f64,
    /// Further bytes while multiplying, and while reducing.
    pub multiply_bytes: f64,
    pub reduce_bytes: f64,
    /// Those of them that must be in interleaved memory.
    pub interleaved_bytes: f64,
}

impl Cost {
    pub fn cycles(&self, chip: &Chip) -> f64 {
        let cycles = |round: &Round| chip.round_cycles(*round);
        let iteration = cycles(&self.multiply)
            + self.reduce.iter().map(cycles).sum::<f64>()
            + cycles(&self.store);
        cycles(&self.rearrange) + cycles(&self.broadcast) + self.iterations * iteration
    }

    pub fn temporary_bytes(&self) -> f64 {
        self.rearranged_bytes + self.multiply_bytes.max(self.reduce_bytes)
    }
}

/// Prices the partitions of one transformed problem under one method.
#[derive(Clone, Copy)]
pub(super) struct Pricer<'a> {
    pub chip: &'a Chip,
    pub options: &'a ConvOptions,
    pub types: &'a Types,
    pub method: Method,
    /// Of the transformed problem's input and weights.
    pub sources: [Source; 2],
    pub unfolded_runs: [Option<u64>; 2],
    /// Whether the result must be transposed after it is computed.
    pub transposes_output: bool,
}

impl Pricer<'_> {
    /// With `is_bound`, leaves out what a smaller piece or fewer tiles might avoid.
    pub fn cost(&self, partition: &Partition, piece: &Piece, is_bound: bool) -> Cost {
        let mut cost = Cost {
            iterations: partition.iterations() as f64,
            ..Cost::default()
        };
        self.bring_operands(partition, piece, is_bound, &mut cost);
        self.multiply(piece, &mut cost);
        let (outputs, ty) = self.reduce(partition, piece, is_bound, &mut cost);
        self.store(partition, outputs, ty, &mut cost);
        if self.options.insert_transforms_cycle_count_progs {
            let stages = [&mut cost.rearrange, &mut cost.multiply, &mut cost.store];
            stages
                .into_iter()
                .for_each(|round| round.compute += CYCLE_COUNTER_CYCLES);
        }
        cost
    }

    /// The cycles of a piece's multiply-adds at the method's peak rate, with no overhead.
    pub fn steady_cycles(&self, piece: &Piece) -> f64 {
        self.vertex(piece).steady_cycles()
    }

    /// The cycles of a piece's vertex.
    pub fn vertex_cycles(&self, piece: &Piece) -> f64 {
        self.vertex(piece).cycles()
    }

    /// What any plan costs outside its vertices, and the least memory that it takes, if `tiles`
    /// tiles share `whole` evenly.
    pub fn least_cost(&self, whole: &Piece, tiles: f64) -> Cost {
        let [inputs, weights, outputs] =
            [whole.inputs, whole.weights, whole.partials].map(|count| (count / tiles).floor());
        let size = self.method.operand.bytes();
        let mut cost = Cost {
            iterations: 1.0,
            ..Cost::default()
        };
        for (operand, elements) in [inputs, weights].into_iter().enumerate() {
            let round = self.rearrange(operand, elements);
            if !round.is_empty() {
                cost.rearrange = cost.rearrange.then(round);
                cost.rearranged_bytes += elements * size;
            } else if operand == 0 && self.chip.tiles() > 1 {
                // A loop shrinks the input that a tile receives or its partials, but never both.
                cost.multiply_bytes = (inputs * size).min(outputs * self.types.partial.bytes());
            }
        }
        self.store(&Partition::whole(0), outputs, self.types.result, &mut cost);
        cost
    }

    fn vertex<'a>(&'a self, piece: &'a Piece) -> Vertex<'a> {
        let wide_weight_loads = self.options.use_128_bit_conv_unit_load;
        Vertex {
            chip: self.chip,
            method: &self.method,
            partial: self.types.partial,
            wide_weight_loads,
            piece,
        }
    }

    fn bring_operands(
        &self,
        partition: &Partition,
        piece: &Piece,
        is_bound: bool,
        cost: &mut Cost,
    ) {
        let (chip, size) = (self.chip, self.method.operand.bytes());
        let input_users = partition.out_channels.parallel;
        let operands = [
            (
                piece.inputs,
                input_users as f64,
                partition.in_channels.serial,
            ),
            (piece.weights, piece.position_tiles, partition.iterations()),
        ];
        for (index, (elements, users, slices)) in operands.into_iter().enumerate() {
            let (bytes, slices) = (elements * size, slices as f64);
            // The users of a slice each hold an equal share of it.
            let share = ceil_div(elements, users);
            let rearranging = self.rearrange(index, share * slices);
            let is_in_place = self.sources[index] == Source::InPlace || !rearranging.is_empty();
            if !rearranging.is_empty() {
                cost.rearrange = cost.rearrange.then(rearranging);
                cost.rearranged_bytes += share * slices * size;
            }
            let is_local = (is_in_place && users == 1.0) || chip.tiles() == 1;
            // A bound cannot know whether one tile will be the only user.
            let is_free = is_local || (is_bound && is_in_place && index == 1);
            let shares_bus = index == 0 && input_users.is_multiple_of(chip.tiles_per_bus);
            let received = if shares_bus {
                bytes / chip.tiles_per_bus as f64
            } else {
                bytes
            };
            let mut round = Round::default();
            if !is_free {
                // A bound cannot know how many tiles will share the weights.
                let senders = if is_bound && index == 1 { 1.0 } else { users };
                round.exchange = chip.gathering_cycles(received, senders);
            }
            if !is_free || slices > 1.0 {
                cost.multiply_bytes += bytes;
            }
            if slices > 1.0 {
                round.compute = chip.copy_cycles(share * size, f64::INFINITY);
            }
            // Unfolding writes whole blocks anyway.
            if self.unfolded_runs[index].is_none() && piece.padded[index] > 0.0 {
                round.compute +=
                    chip.copy_cycles(piece.padded[index] * size, piece.padded_run * size);
            }
            round.link = match index {
                0 if input_users > chip.tiles_per_ipu as u64 => chip.link_cycles(bytes),
                1 => self.weights_link_cycles(partition, bytes),
                _ => 0.0,
            };
            if index == 0 && partition.out_channels.serial > 1 {
                cost.broadcast = round;
                cost.reduce_bytes += if is_free { 0.0 } else { bytes };
            } else {
                cost.multiply = cost.multiply.then(round);
            }
        }
    }

    /// What one tile does to its `elements` of an operand before the kernels can read them.
    fn rearrange(&self, operand: usize, elements: f64) -> Round {
        let (chip, stored) = (self.chip, self.types.stored.size() as f64);
        let bytes = elements * stored;
        let block = (self.method.groups * self.method.in_channels) as f64 * stored;
        let mut round = Round::default();
        let is_transposed = self.sources[operand] == Source::Transposed;
        if is_transposed {
            round.exchange = chip.fragmented_exchange_cycles(bytes, TRANSPOSED_RUN_BYTES);
            round.compute = chip.transpose_cycles(bytes);
        }
        if let Some(run) = self.unfolded_runs[operand] {
            let run = if is_transposed {
                block
            } else {
                block.min(run as f64 * stored)
            };
            round.exchange = round
                .exchange
                .max(chip.fragmented_exchange_cycles(bytes, run));
            if !self.options.conv_transforms_estimates || run < block {
                round.compute += chip.copy_cycles(bytes, run.max(WORD_BYTES));
            }
        }
        if self.types.stored != self.method.operand.element_type() {
            round.compute += chip.cast_cycles(elements);
        }
        round
    }

    /// Every chip that uses a slice of the weights receives the other chips' shares of it.
    fn weights_link_cycles(&self, partition: &Partition, bytes: f64) -> f64 {
        let per_chip = self.chip.tiles_per_ipu as u64;
        if self.chip.ipus == 1 || partition.tiles() <= per_chip {
            return 0.0;
        }
        let slices = partition.depth() * partition.out_channels.parallel;
        let chips = (slices * partition.position_tiles()).div_ceil(per_chip);
        let holders = chips.min(partition.position_tiles()) as f64;
        self.chip
            .link_cycles(bytes * slices.min(per_chip) as f64 * (1.0 - 1.0 / holders))
    }

    fn multiply(&self, piece: &Piece, cost: &mut Cost) {
        let (chip, method) = (self.chip, &self.method);
        let vertex = self.vertex(piece);
        cost.multiply.compute += vertex.cycles().ceil();

        let unfolded = piece.unfolded_inputs * method.operand.bytes();
        let run = method.in_channels as f64 * method.operand.bytes();
        cost.multiply.compute += chip.copy_cycles(unfolded, run);

        let partials = piece.partials * self.types.partial.bytes();
        let copies = if method.family == Family::Vmac {
            chip.workers + 1
        } else {
            1
        };
        cost.multiply_bytes += unfolded + partials * copies as f64;
        if matches!(method.family, Family::Amp { .. } | Family::Slic { .. }) {
            let weights = if vertex.wide_weight_loads {
                piece.weights * method.operand.bytes()
            } else {
                0.0
            };
            cost.interleaved_bytes = partials + weights;
        }
    }

    /// Each stage is spread over all the tiles that feed it. Returns a tile's sums and their type.
    fn reduce(
        &self,
        partition: &Partition,
        piece: &Piece,
        is_bound: bool,
        cost: &mut Cost,
    ) -> (f64, Precision) {
        let (chip, workers) = (self.chip, self.chip.workers as f64);
        let (mut sums, mut ty) = (piece.partials, self.types.partial);
        let stages = stages(chip, partition, self.types, self.options);
        let mut most_bytes: f64 = 0.0;
        for (index, stage) in stages.iter().enumerate() {
            if index == 0 && stage.ty != ty {
                cost.multiply.compute += chip.cast_cycles(sums);
            }
            let fan_in = stage.fan_in as f64;
            // The summing loops load twice the data path, from interleaved memory.
            let width = 2.0 * chip.vector_width(stage.ty.bytes());
            let outputs = ceil_div(sums, fan_in * width) * width;
            let (sent, gathered) = (sums * stage.ty.bytes(), outputs * fan_in * stage.ty.bytes());
            let per_partial = match self.options.enable_fast_reduce {
                _ if gathered > GATHERED_PARTIALS_BYTES && !is_bound => 3.0,
                true => 1.0,
                false => 2.0,
            };
            let round = &mut cost.reduce[index];
            round.exchange = chip.fragmented_exchange_cycles(gathered, outputs * stage.ty.bytes());
            round.compute = 33.0
                + workers
                    * (20.0 + ceil_div(outputs, workers * width) * (per_partial * fan_in + 8.0));
            if stage.crosses_chips {
                round.link =
                    chip.link_cycles(sent * chip.tiles_per_ipu as f64 * (1.0 - 1.0 / fan_in));
            }
            // The quicker loop also has the tile's own partials copied into the block.
            let own = if self.options.enable_fast_reduce {
                outputs * stage.ty.bytes()
            } else {
                0.0
            };
            most_bytes = most_bytes.max(sent + gathered + own);
            (sums, ty) = (outputs, self.types.result);
        }
        cost.reduce_bytes += most_bytes;
        (sums, ty)
    }

    fn store(&self, partition: &Partition, outputs: f64, ty: Precision, cost: &mut Cost) {
        let (chip, result) = (self.chip, self.types.result);
        let bytes = outputs * result.bytes();
        if ty != result {
            cost.store.compute += chip.cast_cycles(outputs);
        }
        if partition.in_channels.serial > 1 {
            let width = chip.vector_width(self.types.inter_tile.bytes());
            cost.store.compute += chip.loop_cycles(ceil_div(outputs, width), 3.0);
            cost.rearranged_bytes += outputs * self.types.inter_tile.bytes();
        }
        if partition.out_channels.serial > 1 {
            cost.store.compute += chip.copy_cycles(bytes, f64::INFINITY);
        }
        if self.transposes_output {
            cost.store.exchange = chip.fragmented_exchange_cycles(bytes, TRANSPOSED_RUN_BYTES);
            cost.store.compute += chip.transpose_cycles(bytes);
        }
    }
}
