use tremula::Device;
use tremula_onnx::{ArrayView, Session, SessionOptions};

use crate::wire::one_node;

const FLOAT: i64 = 1;
const INT64: i64 = 7;

fn negation(options: SessionOptions) -> Session {
    Session::with_options(one_node("Neg", &[("x", FLOAT)]), &Device::cpu(), options)
}

#[test]
fn the_engine_used_longest_ago_goes_first() {
    let mut options = SessionOptions::default();
    options.max_shapes = 2;
    let (session, values) = (negation(options), [1.0f32; 3]);
    let shapes = [[1], [2], [3]];
    let inputs = shapes
        .each_ref()
        .map(|shape| [Some(ArrayView::new(shape, &values[..shape[0]]))]);
    for index in [0, 1, 0, 2] {
        session.bind(&inputs[index]).unwrap();
    }
    assert_eq!(
        inputs
            .each_ref()
            .map(|inputs| session.cached(inputs).is_some()),
        [true, false, true]
    );
}

#[test]
fn threads_get_their_own_results() {
    let session = &negation(SessionOptions::default());
    std::thread::scope(|scope| {
        for thread in 0..4u8 {
            scope.spawn(move || {
                for length in (1..4).cycle().take(50) {
                    let values = vec![f32::from(thread); length];
                    let outputs = session
                        .run(&[("x", ArrayView::new(&[length], &values))])
                        .unwrap();
                    assert_eq!(
                        outputs[0].elements::<f32>().unwrap(),
                        vec![-f32::from(thread); length]
                    );
                }
            });
        }
    });
}

#[test]
fn a_node_is_one_step_on_the_callers_buffers() {
    let session = negation(SessionOptions::default());
    let inputs = [Some(ArrayView::new(&[2], &[1.0f32, 2.0]))];
    let (mut bound, mut y) = (session.bind(&inputs).unwrap(), [0.0f32; 2]);
    bound.run_into([bytemuck::cast_slice_mut(&mut y)]).unwrap();
    assert_eq!(y, [-1.0, -2.0]);
    assert_eq!(bound.engine().profile().steps().count(), 1);
    assert!(
        bound
            .run_into([bytemuck::cast_slice_mut(&mut y[..1])])
            .is_err()
    );
    assert!(bound.run_into([]).is_err());
}

#[test]
fn compiling_needs_only_the_values_that_decide_a_shape() {
    let session = Session::new(
        one_node("Reshape", &[("x", FLOAT), ("shape", INT64)]),
        &Device::cpu(),
    );
    let compile = |shape: &[i64]| {
        session.compile(&[
            Some(ArrayView::new::<f32>(&[6], &[])),
            Some(ArrayView::new(&[2], shape)),
        ])
    };
    assert!(compile(&[2, 3]).is_ok());
    assert!(
        compile(&[])
            .unwrap_err()
            .to_string()
            .contains("input \"shape\" decide a shape")
    );
}

#[test]
fn wrong_inputs_are_named() {
    let session = negation(SessionOptions::default());
    let message = |feed: &[_]| session.run(feed).unwrap_err().to_string();
    assert_eq!(message(&[]), "required inputs are missing: \"x\": float[n]");
    assert!(message(&[("z", ArrayView::new(&[1], &[1.0f32]))]).contains("no input \"z\""));
    assert!(
        message(&[("x", ArrayView::new(&[1], &[1.0f64]))])
            .ends_with("double[1], which has the wrong type")
    );
    assert!(message(&[("x", ArrayView::new(&[1, 1], &[1.0f32]))]).ends_with("wrong shape"));
    assert!(message(&[("x", ArrayView::new(&[2], &[1.0f32]))]).ends_with("8 bytes, not 4"));
    let unbound = session.model().inputs()[0]
        .bound_shape(|_| None)
        .unwrap_err();
    assert!(unbound.to_string().starts_with("dimension \"n\""));
}
