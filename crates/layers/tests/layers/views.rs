//! Layers that move or resample elements.

use tremula_graph::ElementType;
use tremula_layers::{
    Interpolation, PadMode, ResizeDim, Rounding, dynamic_slice, dynamic_update, pad, resize,
};

use crate::{assert_close, run};

#[test]
fn padding_may_be_longer_than_the_tensor() {
    let padded = |mode: PadMode| run(&[3], &[1.0, 2.0, 3.0], |_, _, x| pad(x, 0, [5, 4], mode)).1;
    assert_eq!(
        padded(PadMode::Edge),
        [1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 3].map(f64::from)
    );
    assert_eq!(
        padded(PadMode::Wrap),
        [2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1].map(f64::from)
    );
    assert_eq!(
        padded(PadMode::Reflect),
        [2, 1, 2, 3, 2, 1, 2, 3, 2, 1, 2, 3].map(f64::from)
    );
}

#[test]
fn dynamic_slices_wrap_round() {
    let (_, got) = run(&[4], &[1.0, 2.0, 3.0, 4.0], |graph, program, x| {
        let slice = dynamic_slice(graph, program, x, &graph.scalar(ElementType::U32, 7)?, 2, 0)?;
        let target = graph.duplicate(program, x)?;
        dynamic_update(
            graph,
            program,
            &target,
            &slice,
            &graph.scalar(ElementType::I32, -3)?,
            0,
        )?;
        Ok(target)
    });
    assert_eq!(got, [1.0, 4.0, 1.0, 4.0]);
}

#[test]
fn resizing_interpolates_between_cell_centres() {
    let resized = |size, how| {
        run(&[2], &[0.0, 4.0], |graph, program, x| {
            resize(graph, program, x, &[ResizeDim::new(0, size, how)])
        })
        .1
    };
    assert_close(&resized(4, Interpolation::Linear), &[0.0, 1.0, 3.0, 4.0]);
    assert_close(
        &resized(4, Interpolation::Nearest(Rounding::HalfUp)),
        &[0.0, 0.0, 4.0, 4.0],
    );
    assert_close(
        &resized(3, Interpolation::Nearest(Rounding::HalfDown)),
        &[0.0, 0.0, 4.0],
    );
}
