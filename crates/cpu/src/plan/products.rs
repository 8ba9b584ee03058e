//! Plans for convolutions and matmuls.

use tremula_graph::{ElementType, Error, Result};
use tremula_kernel::Machine;
use tremula_matmul::{Matmul, Method};

use super::{Change, Plan, epilogue, operand, operands};
use crate::ir::{Convolution, Problem};

/// Each phase of a dilated input gets a plan of its own.
const MOST_PHASES: usize = 1 << 14;

pub fn check_phases(convolution: &Convolution) -> Result<()> {
    let each = convolution
        .windows
        .iter()
        .map(|it| it.input_dilation.min(it.output).min(it.kernel));
    match each.fold(1, usize::saturating_mul) {
        ..=MOST_PHASES => Ok(()),
        phases => Err(Error::limit(format!(
            "a dilated input, as in the gradient of a strided convolution, has {phases} phases; the limit is {MOST_PHASES}"
        ))),
    }
}

pub fn plan(
    convolution: &Convolution,
    problem: &Problem,
    changes: &[Change],
    machine: &Machine,
) -> Plan {
    let (inputs, output) = (&problem.inputs, &problem.outputs[0]);
    let factors = convolution.epilogue.split(inputs).0.len();
    // A factor is packed together with its metadata.
    let sources = |factor: usize| {
        let metadata =
            (inputs[factor].ty == ElementType::Quarter).then_some([2, factors - 1][factor]);
        [factor].into_iter().chain(metadata)
    };
    let changes_at_most = |factor, most| sources(factor).all(|source| changes[source] <= most);
    let epilogue = epilogue(&convolution.epilogue, operands(&inputs[factors..]));
    let order = [0, 1, inputs.len()]
        .into_iter()
        .chain(factors..inputs.len())
        .chain(2..factors);

    let (plan, packed) = if convolution.windows.is_empty() {
        let packed = [1, 0]
            .into_iter()
            .find(|&factor| changes_at_most(factor, Change::Seldom));
        let batch = output.shape.len() - 2;
        let matmul = Matmul {
            batch: output.shape[..batch].to_vec(),
            rows: output.shape[batch],
            depth: inputs[0].shape[batch + 1],
            columns: output.shape[batch + 1],
            a: operand(&inputs[0]),
            b: operand(&inputs[1]),
            c: operand(output),
            constant: [packed == Some(0), packed == Some(1)],
            epilogue,
            exact: !convolution.network_layer,
            method: Method::named(convolution.method.name()),
        };
        let method = tremula_conv::Method::named(convolution.method.name());
        let is_pinned = method == Some(tremula_conv::Method::Sparse);
        let routine = (is_pinned || matmul.method.is_none())
            .then(|| {
                tremula_conv::plan_sparse_matmul(
                    &matmul,
                    convolution.nonzero_percent,
                    is_pinned,
                    machine,
                )
            })
            .flatten()
            .unwrap_or_else(|| tremula_matmul::plan(&matmul, machine));
        let plan = Plan::new("matmul", routine, order);
        (plan.with_flops(output.count(), 2 * matmul.depth), packed)
    } else {
        let (input, weights) = (&inputs[0], &inputs[1]);
        let problem = tremula_conv::Convolution {
            batch: input.shape[0],
            groups: input.shape[1],
            in_channels: input.shape[2],
            out_channels: output.shape[2],
            windows: convolution.windows.clone(),
            input: operand(input),
            weights: operand(weights),
            output: operand(output),
            epilogue,
            constant_weights: changes_at_most(1, Change::Seldom),
            nonzero_percent: convolution.nonzero_percent,
            exact: !convolution.network_layer,
            method: tremula_conv::Method::named(convolution.method.name()),
        };
        let plan = Plan::new("convolution", tremula_conv::plan(&problem, machine), order);
        // The gaps of a dilated input are not multiplied.
        let taps = convolution
            .windows
            .iter()
            .map(|it| it.kernel as f64 / it.input_dilation as f64);
        let products = weights.shape[2] as f64 * taps.product::<f64>();
        let plan = plan.with_flops(output.count(), (2.0 * products).round() as usize);
        (plan, problem.constant_weights.then_some(1))
    };
    let packed = packed.filter(|_| plan.routine.packed_bytes > 0);
    Plan {
        rereads_packed: plan.routine.rereads_packed,
        packed_from: packed.into_iter().flat_map(sources).collect(),
        ..plan
    }
}
