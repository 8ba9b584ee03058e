//! Folds a batch normalisation into the convolution before it, once for all of a model's engines.

use rustc_hash::FxHashMap;

use super::{Model, Node, ValueId};
use crate::Array;

pub(super) fn fold_into_convolutions(model: &mut Model) {
    // An input counts as a use, because a run may replace its default.
    let mut uses = vec![0usize; model.constants.len()];
    model
        .body
        .reads()
        .chain(model.body.inputs.iter().copied())
        .for_each(|value| uses[value] += 1);
    let mut convolutions = FxHashMap::default();
    for index in 0..model.body.nodes.len() {
        let node = &model.body.nodes[index];
        match (node.operator.name, &node.inputs[..], &node.outputs[..]) {
            ("Conv", [_, Some(weights), ..], [Some(output)])
                if uses[*output] == 1 && uses[*weights] == 1 =>
            {
                convolutions.insert(*output, (index, *weights));
            }
            ("BatchNormalization", [Some(input), ..], [_]) if !node.flag("training_mode") => {
                let Some(&(conv, weights)) = convolutions.get(input) else {
                    continue;
                };
                let Some([scaled, bias]) = folded(model, &model.body.nodes[conv], node) else {
                    continue;
                };
                model.constants[weights] = Some(scaled);
                model.constants.push(Some(bias));
                let conv = &mut model.body.nodes[conv];
                conv.inputs.truncate(2);
                conv.inputs.push(Some(model.constants.len() - 1));
                let node = &mut model.body.nodes[index];
                node.operator = crate::ops::Operator::identity();
                node.inputs.truncate(1);
            }
            _ => {}
        }
    }
}

/// The weights and bias that do the work of both nodes, if all their parameters are stored floats.
fn folded(model: &Model, conv: &Node, norm: &Node) -> Option<[Array; 2]> {
    let stored = |value: &Option<ValueId>| {
        model.constants[value.filter(|value| !model.body.inputs.contains(value))?].as_ref()
    };
    let weights = stored(&conv.inputs[1]).filter(|weights| !weights.bytes.is_empty())?;
    let channels = *weights.shape.first()?;
    let vector = |value| {
        stored(value)
            .filter(|array| array.shape == [channels])
            .map(Array::floats)
    };
    let [_, scale, shift, mean, variance] = &norm.inputs[..] else {
        return None;
    };
    let (scale, shift, mean, variance) = (
        vector(scale)?,
        vector(shift)?,
        vector(mean)?,
        vector(variance)?,
    );
    let bias = match conv.inputs.get(2) {
        Some(bias @ Some(_)) => vector(bias)?,
        _ => vec![0.0; channels],
    };
    let epsilon = norm.float_or("epsilon", 1e-5);
    let gain = |channel: usize| scale[channel] / (variance[channel] + epsilon).sqrt();

    let mut scaled = weights.elements::<f32>().ok()?.to_vec();
    let per_channel = scaled.len() / channels;
    for (channel, filter) in scaled.chunks_mut(per_channel).enumerate() {
        let gain = gain(channel) as f32;
        filter.iter_mut().for_each(|weight| *weight *= gain);
    }
    let bias = (0..channels)
        .map(|channel| ((bias[channel] - mean[channel]) * gain(channel) + shift[channel]) as f32);
    Some([
        Array::from_vec(&weights.shape, scaled).ok()?,
        Array::from_vec(&[channels], bias.collect()).ok()?,
    ])
}
