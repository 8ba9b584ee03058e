//! Keeps the large values between cheap convolutions in cache, such as those of an expand,
//! depthwise and project chain, by taking one band of rows at a time through all of them.

use rustc_hash::FxHashMap;
use tremula_kernel::Machine;

use crate::ir::{BAND_AXIS, BandChain, BufferId, Module, Op, Problem, Step, View};
use crate::plan::MAX_STAGE_OPERANDS;

const MAX_STAGES: usize = 4;
/// A value smaller than this many second-level caches is as quick to pass on whole.
const LARGE: usize = 4;
/// The cut must not depend on the number of threads, lest the results do, so it leaves enough
/// bands for several.
const LEAST_BANDS: usize = 8;
/// Neighbouring bands both compute the rows that their windows share. This bounds the extra work.
const MOST_WORK: f64 = 1.15;

pub fn chain(module: &mut Module, machine: &Machine) {
    let mut views: FxHashMap<BufferId, usize> = FxHashMap::default();
    for view in module.steps.iter().flat_map(Step::views) {
        *views.entry(view.buffer).or_default() += 1;
    }
    let is_link = |[before, after]: &[Step; 2]| {
        let (written, read) = (&before.outputs[0], &after.inputs[0]);
        let buffer = &module.buffers[written.buffer.0];
        buffer.is_temporary()
            && views[&written.buffer] == 2
            && share_rows(written, read, buffer.len)
    };
    let (mut steps, mut at) = (Vec::new(), 0);
    while at < module.steps.len() {
        let rest = &module.steps[at..];
        let cheap = rest
            .iter()
            .take(MAX_STAGES)
            .take_while(|step| is_cheap(step, machine))
            .count();
        let mut stages = 1;
        for pair in rest[..cheap]
            .windows(2)
            .map_while(|pair| pair.first_chunk().filter(|pair| is_link(pair)))
        {
            // A chain goes on to a small value, or the next one would start from a large one.
            let [between, after] = pair.each_ref().map(|step| step.outputs[0].distinct_bytes());
            let is_large = between > LARGE * machine.l2;
            stages += usize::from(is_large || (stages > 1 && after < between));
            if !is_large {
                break;
            }
        }
        let merged = (2..=stages)
            .rev()
            .find_map(|stages| Some((stages, merged(&rest[..stages], machine)?)));
        let (stages, step) = merged.unwrap_or_else(|| (1, rest[0].clone()));
        steps.push(step);
        at += stages;
    }
    module.steps = steps;
}

/// Whether it is a convolution that loses nothing on a few rows: Winograd's tiles would, and so
/// would weights that leave the cache between bands. Each of its windows meets the input.
fn is_cheap(step: &Step, machine: &Machine) -> bool {
    let Op::Convolve(convolution) = &step.op else {
        return false;
    };
    let Some(window) = convolution.windows.first() else {
        return false;
    };
    let (weights, reach) = (
        &step.inputs[1],
        window.kernel.saturating_sub(1) * window.dilation,
    );
    let last = window.output.saturating_sub(1) * window.stride;
    step.views().all(|view| view.count() > 0)
        && (weights.shape[2] <= 4 || weights.shape[BAND_AXIS..].iter().all(|&taps| taps == 1))
        && weights.distinct_bytes() <= machine.l2 / 8
        && window.input_dilation == 1
        && (0..=reach as isize).contains(&window.padding)
        && last < window.input + window.padding as usize
        && convolution.epilogue.split(&step.inputs).0.len() == 2
        && step.views().count() <= MAX_STAGE_OPERANDS
        && !step.alone
}

/// Whether both views are of a whole buffer, in which the same rows lie one after another.
fn share_rows(written: &View, read: &View, len: usize) -> bool {
    let (samples, rows) = (written.shape[0], written.shape[BAND_AXIS]);
    let row = (len / samples / rows) as isize;
    [written, read].iter().all(|view| {
        (view.buffer, view.ty, view.count(), view.extent())
            == (written.buffer, written.ty, len, 0..len)
            && (view.shape[0], view.shape[BAND_AXIS]) == (samples, rows)
            && view.strides[BAND_AXIS] == row
            && (samples == 1 || view.strides[0] == row * rows as isize)
            && view.offset == 0
            && !view.repeats()
    })
}

/// One step with the highest bands that stay in cache, if those repeat little work.
fn merged(members: &[Step], machine: &Machine) -> Option<Step> {
    let output = &members[members.len() - 1].outputs[0];
    let others = members.iter().flat_map(|step| &step.inputs[1..]);
    let inputs: Vec<_> = members[0].inputs[..1]
        .iter()
        .chain(others)
        .cloned()
        .collect();
    if inputs.iter().any(|input| input.may_overlap(output)) {
        return None;
    }
    let (samples, rows) = (output.shape[0], output.shape[BAND_AXIS]);
    let mut chain = BandChain {
        stages: members.iter().map(Problem::of).collect(),
        band: 0,
    };
    // The sum over the stages of what one row costs, times the rows in a middle band.
    let in_band = |chain: &BandChain, cost: &dyn Fn(&Step) -> f64| -> f64 {
        let rows = chain.rows(chain.count() / 2 - usize::from(chain.count() == 2));
        let each = |step: &Step| cost(step) / (samples * step.outputs[0].shape[BAND_AXIS]) as f64;
        members
            .iter()
            .zip(&rows[1..])
            .map(|(step, rows)| each(step) * rows.len() as f64)
            .sum()
    };
    let bytes = |step: &Step| step.outputs[0].distinct_bytes() as f64;
    let mut count = LEAST_BANDS.div_ceil(samples);
    loop {
        chain.band = rows.div_ceil(count);
        let is_even = (samples * chain.count()).is_multiple_of(2) || samples > LEAST_BANDS;
        if is_even && in_band(&chain, &bytes) <= machine.l2 as f64 * 0.8 {
            break;
        }
        (count <= rows).then_some(())?;
        count += count.div_ceil(16);
    }
    // Storing a value costs about as much as a dozen products.
    let work = |step: &Step| {
        step.outputs[0].count() as f64
            * (12 + step.inputs[1].shape[2..].iter().product::<usize>()) as f64
    };
    let total = in_band(&chain, &work) * (samples * rows) as f64 / chain.band as f64;
    (samples * chain.count() >= LEAST_BANDS
        && total <= MOST_WORK * members.iter().map(work).sum::<f64>())
    .then(|| Step {
        name: members[0].name.clone(),
        ..Step::new(Op::Bands(Box::new(chain)), inputs, vec![output.clone()])
    })
}
