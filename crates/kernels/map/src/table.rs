//! A costly function of one 16-bit input, looked up among all its results.

use crate::{Along, BlockKernel, Rows, lane::Port};

const ENTRIES: usize = 1 << 16;
/// Cycles to look up one element.
const LOOKUP_CYCLES: f64 = 1.125;
/// Lookups that are made before any is stored, so that no load waits on a store.
const BATCH: usize = 8;
const PORT: Port = Port {
    size: 2,
    along: Along::Columns,
};

pub(crate) struct Table {
    results: Box<[u16; ENTRIES]>,
    source: BlockKernel,
}

impl Table {
    /// Tabulates `source`, if one run over this many elements would repay that.
    pub fn if_faster(source: &BlockKernel, elements: usize, lanes: usize) -> Option<Self> {
        let program = source.program();
        let fits = program.ports == [PORT; 2] && program.stores.len() == 1;
        if !fits || elements < 2 * ENTRIES || program.cycles() < LOOKUP_CYCLES * lanes as f64 {
            return None;
        }
        let mut results: Vec<u16> = (0..=u16::MAX).collect();
        // SAFETY: the kernel maps one 16-bit input to one 16-bit result, here in place.
        unsafe { source.run(&[Rows::new(results.as_mut_ptr(), 0); 2], 1, ENTRIES) };
        Some(Self {
            results: results.try_into().ok()?,
            source: source.clone(),
        })
    }

    pub fn source(&self) -> &BlockKernel {
        &self.source
    }

    /// # Safety
    /// As for [`BlockKernel::run`].
    pub unsafe fn run(&self, operands: &[Rows], rows: usize, columns: usize) {
        let results = &*self.results;
        for row in 0..rows {
            let [from, to] =
                [0, 1].map(|operand| operands[operand].at(PORT, row, 0).first.cast::<u16>());
            let look_up = |code: u16| results[usize::from(code)];
            let whole = columns - columns % BATCH;
            // SAFETY: the caller vouches for the row.
            unsafe {
                for column in (0..whole).step_by(BATCH) {
                    let codes = from.add(column).cast::<[u16; BATCH]>().read();
                    to.add(column)
                        .cast::<[u16; BATCH]>()
                        .write(codes.map(look_up));
                }
                (whole..columns)
                    .for_each(|column| to.add(column).write(look_up(from.add(column).read())));
            }
        }
    }
}
