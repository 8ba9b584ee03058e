//! The cycles of each method's vertex on one tile.
//!
//! The constants are instruction counts of the chip's kernels: supervisor cycles outside a
//! `workers * (..)`, and a worker's inside. No cost falls when its piece grows, which the search's
//! bounds rely on.

use super::method::{AMP_LOADS, Family, Method, SLIC_WINDOW};
use super::piece::Piece;
use super::types::Precision;
use crate::Chip;
use crate::timing::ceil_div;

/// A method at work on one piece.
pub(super) struct Vertex<'a> {
    pub chip: &'a Chip,
    pub method: &'a Method,
    pub partial: Precision,
    pub wide_weight_loads: bool,
    pub piece: &'a Piece,
}

impl Vertex<'_> {
    pub fn cycles(&self) -> f64 {
        match self.method.family {
            Family::Amp { units, .. } if self.piece.is_pointwise => self.amp_1x1(units),
            Family::Amp { units, .. } => self.amp_nx1(units) + self.zeroing(),
            Family::Slic { chains } => self.slic(chains),
            Family::Hmac { limited } => self.hmac(limited) + self.zeroing(),
            Family::Vmac => self.vmac() + self.zeroing(),
            Family::OuterProduct => self.outer_product(),
        }
    }

    /// The cycles of the innermost loops alone.
    pub fn steady_cycles(&self) -> f64 {
        let (piece, method) = (self.piece, self.method);
        let per_block = match method.family {
            Family::Amp { units, .. } => {
                self.amp_passes(units).0
                    * if method.operand == Precision::Float {
                        8.0
                    } else {
                        4.0
                    }
            }
            Family::Slic { chains } => {
                (4 / chains * method.groups.div_ceil(4)) as f64 / SLIC_WINDOW as f64
            }
            Family::Hmac { .. } => 7.0 + method.out_channels as f64 * self.dot_product(),
            Family::Vmac => method.groups as f64 * 3.0 / 8.0,
            Family::OuterProduct => 1.0,
        };
        self.sweeps() * piece.positions_per_tap * per_block
    }

    /// How often the positions are passed over, if each block of weights and each tap takes a pass.
    fn sweeps(&self) -> f64 {
        let piece = self.piece;
        piece.group_blocks
            * piece.in_blocks
            * piece.out_blocks
            * piece.outer_taps
            * piece.inner_taps
    }

    fn dot_product(&self) -> f64 {
        let width = self.chip.vector_width(self.method.operand.bytes());
        7.0 + ceil_div(self.method.in_channels as f64, width)
    }

    fn workers(&self) -> f64 {
        self.chip.workers as f64
    }

    /// The positions and the rows of the busiest worker, for one tap.
    fn worker_share(&self) -> (f64, f64) {
        let positions = ceil_div(self.piece.positions_per_tap, self.workers());
        (positions, ceil_div(positions, self.piece.row_length))
    }

    fn zeroing(&self) -> f64 {
        ceil_div(
            self.piece.partials * self.partial.bytes(),
            self.chip.data_path_bytes as f64,
        )
    }

    /// The passes that one output block takes, and the cycles to load the weights of each.
    fn amp_passes(&self, units: u64) -> (f64, f64) {
        // A float accumulator for half operands takes the place of two half ones.
        let widens = self.method.operand < self.partial;
        let units = if widens {
            units.min(self.chip.amp_units / 2)
        } else {
            units
        };
        let is_wide = self.wide_weight_loads && self.method.filter_height() < 4;
        let load = units * AMP_LOADS / if is_wide { 2 } else { 1 };
        ((self.method.out_channels / units) as f64, load as f64)
    }

    fn amp_1x1(&self, units: u64) -> f64 {
        let piece = self.piece;
        let (passes, load) = self.amp_passes(units);
        let (positions, _) = self.worker_share();
        // The supervisor starts and joins the workers in the shadow of any that has less to do.
        let is_even = piece.positions_per_tap == positions * self.workers();
        let inner = |worker: f64| self.workers() * worker + if is_even { 14.0 } else { 0.0 };
        let block = |worker: f64| 19.0 + passes * (6.0 + load + inner(worker));
        match self.method.operand {
            Precision::Half => {
                // One or two positions cannot fill the pipeline, and take their own paths.
                let (first, later) = match positions {
                    1.0 => (25.0, 25.0),
                    2.0 => (30.0, 30.0),
                    _ => (18.0 + 4.0 * positions, 19.0 + 4.0 * positions),
                };
                let blocks = block(first) + (piece.in_blocks - 1.0) * block(later);
                74.0 + piece.group_blocks
                    * (9.0 + 33.0 * piece.in_blocks + piece.out_blocks * blocks)
            }
            Precision::Float => {
                let zeroing = passes * self.workers() * (2.0 + units as f64 / 2.0 * positions);
                let blocks = zeroing + piece.in_blocks * block(22.0 + 8.0 * positions);
                50.0 + piece.group_blocks
                    * (9.0 + 15.0 * piece.in_blocks + piece.out_blocks * blocks)
            }
            Precision::Quarter => {
                let block = 108.0 + load + inner(32.0 + 4.0 * positions);
                46.0 + piece.group_blocks
                    * (21.0
                        + piece.out_blocks
                            * (69.0 + piece.in_blocks * block - 5.0 * self.workers()))
            }
        }
    }

    fn amp_nx1(&self, units: u64) -> f64 {
        let piece = self.piece;
        let (passes, load) = self.amp_passes(units);
        let (positions, rows) = self.worker_share();
        let worker = match self.method.operand {
            Precision::Float => 17.0 + 15.0 * rows + 8.0 * positions,
            _ => 17.0 + 16.0 * rows + 4.0 * positions,
        };
        let addressing = match self.method.filter_height() {
            1 => 18.0,
            2 => 49.0,
            _ => 63.0,
        };
        let tap = 12.0 + addressing + passes * (load + self.workers() * worker);
        let kernel = piece.outer_taps * (14.0 + piece.inner_taps * tap);
        215.0
            + piece.group_blocks
                * (17.0
                    + 23.0 * piece.out_blocks
                    + piece.in_blocks * (14.0 + piece.out_blocks * (14.0 + kernel)))
    }

    fn slic(&self, chains: u64) -> f64 {
        let piece = self.piece;
        let (positions, rows) = self.worker_share();
        let position = if self.method.operand == Precision::Quarter {
            2.0
        } else {
            1.0
        };
        let sweep = 10.0 * rows + positions * position * piece.inner_stride;
        let worker = 18.0 + 10.0 * rows + sweep * (4 / chains) as f64;
        // Several groups' weights are first spread along the diagonal of the unit's matrix.
        let loading = if self.method.groups == 1 { 60.0 } else { 130.0 };
        let windows = piece.outer_taps * ceil_div(piece.inner_taps, SLIC_WINDOW as f64);
        let sweeps = piece.group_blocks * self.method.groups.div_ceil(4) as f64 * windows;
        let blocks = piece.in_blocks * piece.out_blocks;
        30.0 + blocks * sweeps * (loading + self.workers() * worker)
    }

    fn hmac(&self, limited: bool) -> f64 {
        let (positions, rows) = self.worker_share();
        // Full-width counters need one more instruction to unpack.
        let row = if limited { 10.0 } else { 11.0 };
        let position = 7.0 + self.method.out_channels as f64 * self.dot_product();
        60.0 + self.sweeps() * self.workers() * (rows * row + positions * position)
    }

    fn vmac(&self) -> f64 {
        let piece = self.piece;
        let groups = self.method.groups as f64;
        let (product, run) = if groups > 4.0 {
            (groups * 3.0 / 8.0, 25.0)
        } else {
            (2.0, 13.0)
        };
        // Workers share the runs of the sum, each into a copy of the partials of its own.
        let runs = ceil_div(
            piece.positions_per_tap * piece.outer_taps * piece.in_blocks,
            self.workers(),
        );
        let products = piece.group_blocks
            * piece.out_blocks
            * self.workers()
            * runs
            * (run + piece.inner_taps * product);
        100.0 + products + self.workers() * self.zeroing()
    }

    fn outer_product(&self) -> f64 {
        let (piece, width) = (self.piece, self.method.out_channels as f64);
        let vectors = piece.out_blocks;
        // The pipelined loop needs three vectors of output channels; the other goes by elements.
        let position = if vectors >= 3.0 {
            vectors
        } else {
            vectors * width * 2.5
        };
        let sweeps = piece.group_blocks * piece.in_blocks;
        sweeps * self.chip.loop_cycles(piece.positions, position + 3.0)
    }
}
