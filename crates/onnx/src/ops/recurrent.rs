//! Recurrent layers. The input's part of every gate is one product over all the steps; the rest is
//! a loop on the device.

use tremula_graph::{ElementType, Error, Expr, Result, Tensor, ensure};
use tremula_layers::Activation;

use super::indexing::reverse_sequences;
use super::{Operator, many};
use crate::import::{Iteration, Op};
use crate::model::Node;

pub(super) const OPERATORS: &[Operator] = &[
    many("GRU", |op| {
        recurrent(
            op,
            Kind {
                gates: 3,
                states: 1,
                activations: &["Sigmoid", "Tanh"],
                step: gru,
            },
        )
    }),
    many("LSTM", |op| {
        recurrent(
            op,
            Kind {
                gates: 4,
                states: 2,
                activations: &["Sigmoid", "Tanh", "Tanh"],
                step: lstm,
            },
        )
    }),
    many("RNN", |op| {
        recurrent(
            op,
            Kind {
                gates: 1,
                states: 1,
                activations: &["Tanh"],
                step: simple,
            },
        )
    }),
];

type Step = fn(&mut Op, &Cell, &Tensor, &[Tensor]) -> Result<Vec<Tensor>>;

struct Kind {
    gates: usize,
    states: usize,
    activations: &'static [&'static str],
    /// The next state, from the input's part of the gates and the state.
    step: Step,
}

/// The parameters of one direction.
struct Cell<'a> {
    hidden: usize,
    /// `[hidden, gates × hidden]`.
    weights: Tensor,
    bias: Tensor,
    peepholes: Option<Tensor>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl Cell<'_> {
    /// Gates `range` of a tensor that has them all along its last dimension.
    fn gates(&self, all: &Tensor, range: std::ops::Range<usize>) -> Result<Tensor> {
        all.slice(
            range.start * self.hidden..range.end * self.hidden,
            all.rank().saturating_sub(1),
        )
    }

    /// The state's part of gates `range`.
    fn recurrence(
        &self,
        op: &mut Op,
        state: &Tensor,
        range: std::ops::Range<usize>,
    ) -> Result<Tensor> {
        let product = op.matmul(state, &self.gates(&self.weights, range.clone())?)?;
        op.map(product + self.gates(&self.bias, range)?)
    }

    fn activate(&self, which: usize, x: Expr) -> Expr {
        self.activations[which].of(self
            .clip
            .map_or_else(|| x.clone(), |limit| x.clamp(-limit, limit)))
    }
}

fn simple(op: &mut Op, cell: &Cell, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let recurrence = cell.recurrence(op, &state[0], 0..1)?;
    Ok(vec![op.map(cell.activate(0, input + recurrence))?])
}

fn gru(op: &mut Op, cell: &Cell, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let (previous, reset_last) = (&state[0], op.node.flag("linear_before_reset"));
    let recurrence = cell.recurrence(op, previous, 0..if reset_last { 3 } else { 2 })?;
    let gate = |index: usize| {
        Ok::<_, Error>(cell.activate(
            0,
            cell.gates(input, index..index + 1)? + cell.gates(&recurrence, index..index + 1)?,
        ))
    };
    let (update, reset) = (gate(0)?, gate(1)?);
    let remembered = if reset_last {
        reset * cell.gates(&recurrence, 2..3)?
    } else {
        let kept = op.map(reset * previous)?;
        cell.recurrence(op, &kept, 2..3)?.into()
    };
    let candidate = cell.activate(1, cell.gates(input, 2..3)? + remembered);
    Ok(vec![op.map((1 - &update) * candidate + update * previous)?])
}

fn lstm(op: &mut Op, cell: &Cell, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
    let (recurrence, previous) = (cell.recurrence(op, &state[0], 0..4)?, Expr::from(&state[1]));
    let sum = |index: usize| {
        Ok::<_, Error>(
            cell.gates(input, index..index + 1)? + cell.gates(&recurrence, index..index + 1)?,
        )
    };
    let gate = |index: usize, memory: &Expr| match &cell.peepholes {
        Some(peepholes) => Ok::<_, Error>(cell.activate(
            0,
            sum(index)? + cell.gates(peepholes, index..index + 1)? * memory,
        )),
        None => Ok(cell.activate(0, sum(index)?)),
    };
    let write = gate(0, &previous)?;
    let keep = if op.node.flag("input_forget") {
        1 - &write
    } else {
        gate(2, &previous)?
    };
    let memory = keep * &previous + write * cell.activate(1, sum(3)?);
    let output = gate(1, &memory)? * cell.activations[2].of(&memory);
    op.graph.map_many(&mut op.steps, &[output, memory])
}

/// The activations of all directions. Each takes its parameters from the front of the node's lists.
fn activations(node: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Activation>> {
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"].map(|name| {
        node.floats(name)
            .unwrap_or_default()
            .iter()
            .map(|&value| f64::from(value))
    });
    let names = node
        .texts("activations")
        .map_or(defaults.repeat(directions), |names| {
            names.iter().map(String::as_str).collect()
        });
    ensure!(
        names.len() >= defaults.len() * directions,
        "there are too few activations in {names:?}"
    );
    let named = |name: &str| {
        Ok(match &*name.to_ascii_lowercase() {
            "relu" => Activation::Relu,
            "tanh" => Activation::Tanh,
            "sigmoid" => Activation::Sigmoid,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "elu" => Activation::Elu(alphas.next().unwrap_or(1.0)),
            "leakyrelu" => Activation::LeakyRelu(alphas.next().unwrap_or(0.01)),
            "hardsigmoid" => Activation::HardSigmoid {
                slope: alphas.next().unwrap_or(0.2),
                offset: betas.next().unwrap_or(0.5),
            },
            _ => {
                return Err(Error::unsupported(format_args!(
                    "activation {name:?} is not supported"
                )));
            }
        })
    };
    names.into_iter().map(named).collect()
}

fn recurrent(op: &mut Op, kind: Kind) -> Result<Vec<Tensor>> {
    let batch_first = op.node.flag("layout");
    let time_first = |x: Tensor| if batch_first { x.dim_roll(1, 0) } else { Ok(x) };
    let backwards: &[bool] = op.node.choice(
        "direction",
        &[
            ("forward", &[false][..]),
            ("reverse", &[true]),
            ("bidirectional", &[false, true]),
        ],
    )?;
    let (x, (weights, _), (recurrence, [.., hidden])) = (
        time_first(op.shaped::<3>(0)?.0)?,
        op.shaped::<3>(1)?,
        op.shaped::<3>(2)?,
    );
    let (ty, time, batch, width) = (
        x.element_type(),
        x.shape()[0],
        x.shape()[1],
        kind.gates * hidden,
    );
    let fits = [&weights, &recurrence]
        .iter()
        .all(|weights| weights.shape()[..2] == [backwards.len(), width]);
    ensure!(
        fits,
        "weights {weights} and {recurrence} do not suit {} gates in {} directions",
        kind.gates,
        backwards.len()
    );
    let biases = op
        .optional(3)
        .map_or_else(|| op.full(ty, &[backwards.len(), 2 * width], 0), Ok)?
        .reshape(&[backwards.len(), 2, width])?;
    let lengths = op
        .optional(4)
        .map(|lengths| lengths.reshape(&[batch, 1]))
        .transpose()?;
    let activations = activations(op.node, kind.activations, backwards.len())?;

    let mut results = vec![Vec::new(); 1 + kind.states];
    for (direction, &backwards) in backwards.iter().enumerate() {
        let directed = |op: &mut Op, x: &Tensor| match &lengths {
            _ if !backwards => Ok(x.clone()),
            Some(lengths) => reverse_sequences(op, x, lengths),
            None => x.reverse(0),
        };
        let cell = Cell {
            hidden,
            weights: recurrence.at(direction)?.transpose()?,
            bias: biases.index(&[direction, 1])?,
            peepholes: op
                .optional(7)
                .map(|peepholes| peepholes.at(direction))
                .transpose()?,
            activations: &activations[direction * kind.activations.len()..],
            clip: op.node.float("clip"),
        };
        let product = op.matmul(&x, &weights.at(direction)?.transpose()?)?;
        let inputs = op.map(product + biases.index(&[direction, 0])?)?;
        let inputs = directed(op, &inputs)?;
        let initial = |index| {
            op.optional(index).map_or_else(
                || op.full(ty, &[batch, hidden], 0),
                |all| time_first(all)?.at(direction)?.reshape(&[batch, hidden]),
            )
        };
        let initial = (5..5 + kind.states)
            .map(initial)
            .collect::<Result<Vec<_>>>()?;
        let Iteration { state, emitted } = op.recur(Some(time), &initial, |op, step, state| {
            let input = op.gather(&inputs, step, 0)?;
            let next = (kind.step)(op, &cell, &input, state)?;
            let Some(lengths) = &lengths else {
                return Ok(Iteration {
                    emitted: next[..1].to_vec(),
                    state: next,
                });
            };
            let is_running = step.lt(lengths.cast(ElementType::I64));
            let kept: Vec<_> = next
                .iter()
                .zip(state)
                .map(|(new, old)| Expr::select(new, old, &is_running))
                .collect();
            Ok(Iteration {
                emitted: vec![op.map(Expr::select(&next[0], 0, is_running))?],
                state: op.graph.map_many(&mut op.steps, &kept)?,
            })
        })?;
        let outputs = [directed(op, &emitted[0])?].into_iter().chain(state);
        results
            .iter_mut()
            .zip(outputs)
            .for_each(|(result, output)| result.push(output));
    }
    let joined = |directions: Vec<Tensor>| {
        let all = Tensor::stack(&directions, directions[0].rank() - 2)?;
        if batch_first {
            all.dim_roll(all.rank() - 2, 0)
        } else {
            Ok(all)
        }
    };
    results.into_iter().map(joined).collect()
}
