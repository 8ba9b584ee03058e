//! Reductions against their definition, between guard pages.

mod extremes;
mod random;

use tremula_harness::{Array, run_guarded};
use tremula_kernel::{Level, Machine};
use tremula_reduce::Reduction;

fn kept_shape(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    let kept = (0..shape.len()).filter(|dimension| !axes.contains(dimension));
    kept.map(|dimension| shape[dimension]).collect()
}

/// The output at each level, having checked that the number of threads changes no bit of it.
fn outputs(reduction: &Reduction, inputs: &mut [Array], at_end: bool) -> Vec<Array> {
    let kept = kept_shape(&reduction.shape, &reduction.axes);
    let mut run = |level, threads| {
        let mut output = Array::new(reduction.output.clone(), &kept, at_end, || 77.into());
        let operands: Vec<_> = inputs
            .iter_mut()
            .chain([&mut output])
            .map(Array::as_mut_ptr)
            .collect();
        // SAFETY: each test passes the arrays whose layouts it describes.
        unsafe {
            run_guarded(
                &reduction.plan(&Machine::typical(level, threads)),
                &operands,
            )
        };
        output
    };
    let at_level = |level| {
        let [one, many] = [1, 7].map(|threads| run(level, threads));
        assert!(one.bytes() == many.bytes(), "threads change {reduction:?}");
        one
    };
    Level::available().into_iter().map(at_level).collect()
}
