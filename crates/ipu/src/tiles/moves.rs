//! Lookups, sorts, scans and host transfers. No published figure stands behind these estimates.

use tremula_graph::ir::{Addressing, Scan, Sort};
use tremula_graph::{Result, Tensor};

use super::Compiler;
use super::exchange::Traffic;
use super::layout::distinct_elements;
use super::ledger::Work;
use crate::timing::{Round, WORD_BYTES, ceil_div};

/// A worker's cycles to load an index, test whether it is the tile's own, and branch.
const INDEX_TEST_CYCLES: f64 = 5.0;
/// Indices pass through a buffer of this size.
const INDEX_BUFFER_BYTES: f64 = 4096.0;
/// A worker's cycles to load two keys, compare them, and store them and their indices.
const COMPARE_AND_SWAP_CYCLES: f64 = 12.0;
/// A worker's cycles to load an element, combine it with the running value, and store that.
const SCAN_CYCLES: f64 = 3.0;

impl Compiler<'_> {
    /// Exchange is fixed at compile time, so every tile that holds part of the table sees every
    /// index, and serves those that are its own.
    pub(super) fn look_up(
        &mut self,
        kind: &str,
        addressing: &Addressing,
        values: &Tensor,
    ) -> Result<()> {
        self.placement.place(&addressing.table)?;
        self.placement.place(values)?;
        let (chip, tiles, owners) = (
            self.chip,
            self.placement.holders(&addressing.table),
            self.placement.holders(values),
        );
        let indices: usize = addressing
            .indices
            .iter()
            .flat_map(Tensor::regions)
            .map(distinct_elements)
            .sum();
        let (index_bytes, size) = (indices as f64 * WORD_BYTES, values.element_type().size());
        let served = ceil_div(
            values.num_elements() as f64,
            tiles.tiles.len().max(1) as f64,
        );
        let round = Round {
            exchange: chip.exchange_cycles(index_bytes),
            link: self.link_cycles_of_pool(index_bytes),
            compute: chip.loop_cycles(indices as f64, INDEX_TEST_CYCLES)
                + chip.copy_cycles(served * size as f64, f64::INFINITY),
        };
        let step = self.ledger.next();
        self.ledger.push(Work {
            exchanged_bytes: index_bytes as u64,
            ..Work::new(kind, &tiles, round)
        });
        let senders = tiles
            .tiles
            .iter()
            .map(|&(tile, _)| (tile, served as u64))
            .collect();
        let traffic = Traffic::all(std::rc::Rc::new(senders), owners.clone(), size);
        self.ledger.push(Work {
            exchanged_bytes: traffic.bytes(),
            ..Work::new("copy", &owners, traffic.round(chip))
        });
        let bytes = index_bytes.min(INDEX_BUFFER_BYTES) + served * size as f64;
        self.ledger.claim(
            "indices and rows",
            &tiles,
            bytes,
            step..=self.ledger.next().saturating_sub(1),
        );
        Ok(())
    }

    /// A bitonic network. Its passes with a stride longer than a tile's share need an exchange.
    pub(super) fn sort(&mut self, sort: &Sort) -> Result<()> {
        self.placement.place(&sort.input)?;
        let (chip, tiles) = (self.chip, self.placement.holders(&sort.input));
        let (length, held) = (sort.input.shape()[sort.axis] as f64, tiles.most as f64);
        let passes = |length: f64| {
            let levels = length.log2().ceil().max(0.0);
            levels * (levels + 1.0) / 2.0
        };
        let bytes = held * (sort.input.element_type().size() as f64 + WORD_BYTES);
        let exchanges = passes(length / held) + 1.0;
        let round = Round {
            exchange: exchanges * chip.exchange_cycles(bytes),
            link: self.link_cycles_of_pool(bytes),
            compute: passes(length).max(1.0)
                * chip.loop_cycles(ceil_div(held, 2.0), COMPARE_AND_SWAP_CYCLES),
        };
        let step = self.ledger.next();
        let exchanged_bytes = (exchanges * bytes * tiles.tiles.len() as f64) as u64;
        self.ledger.push(Work {
            rounds: exchanges,
            exchanged_bytes,
            ..Work::new("sort", &tiles, round)
        });
        self.ledger
            .claim("keys and indices", &tiles, 2.0 * bytes, step..=step);
        Ok(())
    }

    /// Each tile scans its share; where a row spans tiles, their totals double their reach in each
    /// exchange, and a second pass adds them in.
    pub(super) fn scan(&mut self, scan: &Scan) -> Result<()> {
        let mut work = self.element_wise("scan", &scan.output, &[&scan.input])?;
        let (chip, held) = (self.chip, work.tiles.most as f64);
        let shape = &scan.input.shape()[scan.axis..];
        let (length, inner) = (shape[0] as f64, shape[1..].iter().product::<usize>() as f64);
        let exchanges = (length * inner / held).min(length).log2().ceil().max(0.0);
        let totals = inner.min(held);
        let carrying = Round {
            exchange: chip.exchange_cycles(totals * scan.input.element_type().size() as f64),
            link: 0.0,
            compute: chip.loop_cycles(totals, SCAN_CYCLES),
        };
        let passes = if exchanges > 0.0 { 2.0 } else { 1.0 };
        work.round = carrying
            .times(exchanges)
            .then(Round::compute(passes * chip.loop_cycles(held, SCAN_CYCLES)));
        (work.rounds, work.flops) = (exchanges.max(1.0), scan.input.num_elements() as u64);
        self.ledger.push(work);
        Ok(())
    }

    pub(super) fn host_transfer(&mut self, kind: &str, view: &Tensor) -> Result<()> {
        self.placement.place(view)?;
        let (tiles, bytes) = (self.placement.holders(view), view.num_bytes());
        let chips = self.chips_of(&tiles.span()).max(1);
        let busiest = self
            .chip
            .exchange_cycles(tiles.most as f64 * view.element_type().size() as f64);
        let host_cycles =
            self.chip.host_cycles(bytes as f64, chips).max(busiest) + self.chip.sync_cycles as f64;
        self.ledger.push(Work {
            host_cycles,
            exchanged_bytes: bytes as u64,
            ..Work::new(kind, &tiles, Round::default())
        });
        Ok(())
    }
}
