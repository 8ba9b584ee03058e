//! Packs a constant factor once, ahead of the runs.

use std::fmt::Write;

use tremula_kernel::{Buffers, Kernel, Machine, Routine};
use tremula_types::ElementType;

use crate::{
    Copier, Panels,
    shape::{Factor, Home, locate},
};

/// Rows and columns that one task packs.
const PIECE: [usize; 2] = [256, 256];

struct Prepack {
    from: Factor,
    to: Factor,
    /// The batch, without the dimensions that the factor is broadcast along.
    batch: Vec<usize>,
    size: [usize; 2],
    panel: Option<usize>,
    copier: Copier,
}

/// Has `routine` pack the matrices of `factor` as floats, and redirects `factor` to them.
///
/// They become plain rows, or else panels of `panel` columns. The strides then hold for the
/// columns that start a panel.
pub fn prepack(
    factor: &mut Factor,
    batch: &[usize],
    [rows, columns]: [usize; 2],
    panel: Option<usize>,
    machine: &Machine,
    routine: &mut Routine,
) {
    let padded = columns.next_multiple_of(panel.unwrap_or(machine.level.lanes()));
    let distinct = batch.iter().zip(&factor.strides);
    let batch: Vec<_> = distinct
        .map(|(&size, &it)| if it == 0 { 1 } else { size })
        .collect();
    let mut strides = match panel {
        Some(panel) => vec![rows as isize, panel as isize],
        None => vec![1, padded as isize],
    };
    let mut floats = rows * padded;
    for &size in batch.iter().rev() {
        strides.push(if size == 1 { 0 } else { floats as isize });
        floats *= size;
    }
    strides.reverse();
    let to = Factor {
        ty: ElementType::Float,
        strides,
        constant: true,
        home: Home::Packed(routine.packed_bytes),
        metadata: None,
    };
    let from = std::mem::replace(factor, to.clone());
    routine.packed_bytes += (floats * size_of::<f32>()).next_multiple_of(64);
    // Only what reaches the packed bytes is named, so that plans for other lengths share them.
    let steps = batch
        .iter()
        .zip(&from.strides)
        .filter(|&(&size, _)| size > 1);
    let (steps, matrix): (Vec<_>, _) = (steps.collect(), from.matrix_strides());
    let (home, ty) = (from.home, from.ty);
    write!(
        routine.packing,
        "{home:?} {ty} {steps:?} {rows}x{columns} {matrix:?} {panel:?} {padded};"
    )
    .expect("a string takes any text");
    routine.prepare.push(Box::new(Prepack {
        from,
        to,
        batch,
        size: [rows, columns],
        panel,
        copier: Copier::of(machine.level),
    }));
}

impl Prepack {
    fn pieces(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(PIECE[axis]))
    }
}

impl Kernel for Prepack {
    fn tasks(&self) -> usize {
        self.batch.iter().chain(&self.pieces()).product()
    }

    unsafe fn run(&self, task: usize, buffers: &Buffers, _: *mut u8) {
        let ([down, across], mut index) = (self.pieces(), [0; _]);
        let index = locate(&self.batch, task / (down * across), &mut index);
        let (row, column) = (task % down * PIECE[0], task / down % across * PIECE[1]);
        let size = [
            PIECE[0].min(self.size[0] - row),
            PIECE[1].min(self.size[1] - column),
        ];
        // SAFETY: the piece lies within the factor and starts a panel, and the packed buffer was
        // sized for whole vectors.
        unsafe {
            let from = self.from.matrix(buffers, index).moved(row, column);
            let to = self.to.matrix(buffers, index).moved(row, column);
            let mut panels = Panels::rows(to.at.cast(), to.strides[0] as usize);
            if let Some(width) = self.panel {
                (panels.width, panels.apart) = (width, width * self.size[0]);
            }
            self.copier.widen(from, panels, size);
        }
    }
}
