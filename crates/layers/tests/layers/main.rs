//! Each layer, run by the reference interpreter, against its definition.

mod pool;
mod rows;
mod views;

use tremula_graph::{Graph, Result, Scalar, Sequence, Tensor};
use tremula_reference::Interpreter;

/// The shape and values of `layer` of a float tensor.
fn run(
    shape: &[usize],
    values: &[f32],
    layer: impl FnOnce(&Graph, &mut Sequence, &Tensor) -> Result<Tensor>,
) -> (Vec<usize>, Vec<f64>) {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let output = layer(
        &graph,
        &mut program,
        &graph.constant(shape, values, "input").unwrap(),
    )
    .unwrap();
    let mut interpreter = Interpreter::new(&graph);
    interpreter.run(&program).unwrap();
    (
        output.shape().to_vec(),
        interpreter
            .read(&output)
            .into_iter()
            .map(Scalar::to_f64)
            .collect(),
    )
}

#[track_caller]
fn assert_close(got: &[f64], expected: &[f64]) {
    let close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() <= 1e-5 * b.abs().max(1.0);
    assert!(
        got.len() == expected.len() && got.iter().zip(expected).all(close),
        "{got:?} is not {expected:?}"
    );
}
