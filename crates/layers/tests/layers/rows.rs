//! Layers that reduce along a dimension and then scale.

use tremula_layers::{
    Activation, Affine, attention, group_norm, layer_norm, log_softmax, rms_norm, softmax,
};

use crate::{assert_close, run};

#[test]
fn softmax_survives_large_and_masked_scores() {
    let scores = [1000.0, 1000.0, f32::NEG_INFINITY, 0.0, -200.0, -200.0];
    assert_close(
        &run(&[2, 3], &scores, |graph, program, x| {
            softmax(graph, program, x, 1)
        })
        .1,
        &[0.5, 0.5, 0.0, 1.0, 0.0, 0.0],
    );
    assert_close(
        &run(&[3], &scores[3..], |graph, program, x| {
            log_softmax(graph, program, x, 0)
        })
        .1,
        &[0.0, -200.0, -200.0],
    );
}

#[test]
fn a_large_mean_does_not_spoil_the_variance() {
    let (_, got) = run(&[1, 2], &[99_999.0, 100_001.0], |graph, program, x| {
        layer_norm(graph, program, x, 1, Affine::default(), 0.0)
    });
    assert_close(&got, &[-1.0, 1.0]);
}

#[test]
fn groups_share_statistics_and_channels_have_their_own_scale() {
    let (_, got) = run(&[1, 4, 1], &[1.0, 3.0, 10.0, 0.0], |graph, program, x| {
        let scale = graph.constant(&[4], &[1.0f32, 2.0, 3.0, 4.0], "scale")?;
        group_norm(
            graph,
            program,
            x,
            2,
            Affine {
                scale: Some(&scale),
                bias: Some(&scale),
            },
            0.0,
        )
    });
    assert_close(&got, &[0.0, 4.0, 6.0, 0.0]);
}

#[test]
fn rms_norm_keeps_the_mean() {
    assert_close(
        &run(&[2], &[1.0, 7.0], |graph, program, x| {
            rms_norm(graph, program, x, 0, Affine::default(), 0.0)
        })
        .1,
        &[0.2, 1.4],
    );
}

#[test]
fn attention_sees_only_unmasked_keys() {
    let (_, got) = run(&[2, 1], &[1.0, 2.0], |graph, program, x| {
        let causal = graph.constant(&[2, 2], &[true, false, true, true], "mask")?;
        attention(graph, program, [x, x, x], Some(&causal), None)
    });
    assert_close(&got, &[1.0, 1.0 + 1.0 / (1.0 + (-2.0f64).exp())]);
}

#[test]
fn activations_pass_nan_on_and_stay_finite() {
    use Activation::*;
    for activation in [
        Relu,
        LeakyRelu(0.1),
        Elu(1.0),
        Celu(2.0),
        Gelu,
        GeluTanh,
        Swish(1.5),
        HardSwish,
        Softplus,
        Softsign,
        Mish,
    ] {
        let (_, got) = run(&[3], &[f32::NAN, -1e30, 1e30], |graph, program, x| {
            activation.apply(graph, program, x)
        });
        assert!(
            got[0].is_nan() && got[1].is_finite() && got[2].is_finite(),
            "{activation:?} gave {got:?}"
        );
    }
}
