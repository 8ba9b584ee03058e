//! From each primitive of the graph to steps.

use tremula_graph::ir::{self as graph, Access};
use tremula_graph::{ComputeSet, ElementType, Result, Tensor, conv};
use tremula_types::{Formula, Window};

use super::Lowering;
use crate::host::Action;
use crate::ir::{
    Buffer, Convolution, Draw, Epilogue, Op, Reduction, Sorting, Step, Storage, View, identity,
};

/// The 32-bit words of the device's random state.
const RANDOM_STATE: usize = 4;

impl Lowering<'_> {
    pub(super) fn operation(&mut self, op: &graph::Op) -> Result<()> {
        use graph::Op as G;
        match op {
            G::Repeat { count, body } => self.repeat(*count, body),
            G::While(repeat) => self.repeat_while(repeat),
            G::If(choice) => self.select(
                &choice.predicate,
                &[(0, choice.otherwise.clone())],
                &choice.then,
            ),
            G::Switch(choice) => self.select(&choice.control, &choice.cases, &choice.default),
            G::Call(function) => self.call(function),
            G::Convolve { convolutions, .. } => self.convolutions(convolutions),
            // Keeping the old values is one way for them to be undefined.
            G::WriteUndef(_) => Ok(()),
            _ => self.single_step(op).map(|step| self.emit(step)),
        }
    }

    fn step<'t>(
        &mut self,
        op: Op,
        inputs: impl IntoIterator<Item = &'t Tensor>,
        outputs: impl IntoIterator<Item = &'t Tensor>,
    ) -> Result<Step> {
        let inputs = self.read_all(inputs)?;
        Ok(Step::new(
            op,
            inputs,
            outputs
                .into_iter()
                .map(|output| self.write(output))
                .collect(),
        ))
    }

    fn single_step(&mut self, op: &graph::Op) -> Result<Step> {
        use graph::Op as G;
        Ok(match op {
            G::Copy {
                source,
                destination,
            } => self.step(Op::Copy, [source], [destination])?,
            G::Map(map) => Step {
                alone: !map.options.enable_generate_codelet,
                ..self.step(
                    Op::Map(Formula::clone(&map.formula)),
                    &map.inputs,
                    &map.outputs,
                )?
            },
            G::Reduce(reduce) => {
                let op = Op::Reduce(Box::new(Reduction {
                    op: reduce.op,
                    producer: identity(reduce.input.element_type()),
                    epilogue: Epilogue::none(reduce.output.element_type()),
                }));
                let mut step = self.step(op, [&reduce.input], [&reduce.output])?;
                step.outputs[0].shape = reduce.input.shape().into();
                reduce
                    .axes
                    .iter()
                    .for_each(|&axis| step.outputs[0].strides.insert(axis, 0));
                step
            }
            G::Gather(graph::Gather { from, output }) => self.step(
                Op::Gather,
                [&from.table].into_iter().chain(&from.indices),
                [output],
            )?,
            G::Scatter(graph::Scatter { op, updates, to }) => {
                let inputs = self.read_all([updates].into_iter().chain(&to.indices))?;
                Step::new(Op::Scatter(*op), inputs, vec![self.update(&to.table)])
            }
            G::Sort(
                sort @ graph::Sort {
                    axis,
                    order,
                    nan_first,
                    ..
                },
            ) => {
                let values = sort.values.is_some();
                let op = Op::Sort(Sorting {
                    axis: *axis,
                    order: *order,
                    nan_first: *nan_first,
                    values,
                });
                self.step(op, [&sort.input], sort.values.iter().chain(&sort.indices))?
            }
            G::Scan(scan) => {
                let op = Op::Scan {
                    op: scan.op,
                    axis: scan.axis,
                    exclusive: scan.exclusive,
                };
                self.step(op, [&scan.input], [&scan.output])?
            }
            G::Random(graph::Random {
                distribution,
                seed,
                output,
            }) => {
                let modifier = seed.as_ref().map_or(0, |seed| seed.modifier());
                let inputs = seed
                    .iter()
                    .map(|seed| self.read_dense(seed.tensor()))
                    .collect();
                let mut outputs = vec![self.write_dense(output)];
                outputs.extend(seed.is_none().then(|| self.random_state()));
                Step::new(
                    Op::Random(Draw {
                        distribution: *distribution,
                        modifier,
                    }),
                    inputs,
                    outputs,
                )
            }
            G::SetSeed(seed) => {
                let inputs = vec![self.read_dense(seed.tensor())];
                Step::new(
                    Op::SetSeed(seed.modifier()),
                    inputs,
                    vec![self.random_state()],
                )
            }
            G::Execute(set) => self.vertices(set),
            G::Print { title, tensor } => {
                let action = Action::Print {
                    title: title.clone(),
                    tensor: tensor.clone(),
                };
                self.action(action, &[(tensor, Access::Read)])
            }
            G::Receive {
                stream,
                destination,
            } => self.action(
                Action::Receive(stream.index()),
                &[(destination, Access::Write)],
            ),
            G::Send { source, stream } => {
                self.action(Action::Send(stream.index()), &[(source, Access::Read)])
            }
            _ => unreachable!("`operation` lowers the rest"),
        })
    }

    fn random_state(&mut self) -> View {
        let state = self.random_state.get_or_insert_with(|| {
            let buffer = Buffer::new(ElementType::U32, RANDOM_STATE, Storage::Persistent);
            View::dense(
                self.module.add_buffer(buffer),
                ElementType::U32,
                &[RANDOM_STATE],
            )
        });
        state.clone()
    }

    /// The tensors must be in the order: read, written, updated.
    fn action(&mut self, action: Action, tensors: &[(&Tensor, Access)]) -> Step {
        let (mut inputs, mut outputs, mut overwritten) = (Vec::new(), Vec::new(), 0);
        for &(tensor, access) in tensors {
            match access {
                Access::Read => inputs.push(self.read_dense(tensor)),
                Access::Write => outputs.push(self.write_dense(tensor)),
                Access::Update => outputs.push(self.update_dense(tensor)),
            }
            overwritten += usize::from(access == Access::Write);
        }
        self.module.actions.push(action);
        Step::new(
            Op::Host {
                action: self.module.actions.len() - 1,
                overwritten,
            },
            inputs,
            outputs,
        )
    }

    fn vertices(&mut self, set: &ComputeSet) -> Step {
        let mut operands: Vec<_> = set
            .vertices()
            .iter()
            .map(|vertex| vec![0; vertex.fields().len()])
            .collect();
        let mut tensors = Vec::new();
        for access in [Access::Read, Access::Write, Access::Update] {
            let fields = set.vertices().iter().flat_map(|vertex| vertex.fields());
            for (field, operand) in fields.zip(operands.iter_mut().flatten()) {
                if field.access == access {
                    *operand = tensors.len();
                    tensors.push((&field.tensor, access));
                }
            }
        }
        let workers = self.definition.target.workers_per_tile();
        self.action(
            Action::Execute {
                set: set.clone(),
                operands,
                workers,
            },
            &tensors,
        )
    }

    fn convolutions(&mut self, convolutions: &[conv::Convolution]) -> Result<()> {
        let call = (convolutions.len() > 1).then_some(self.module.steps.len());
        let (mut steps, mut zeros) = (Vec::new(), Vec::new());
        for recorded in convolutions {
            let mut canonical = recorded.canonical()?;
            zeros.append(&mut canonical.zeros);
            if !canonical.output.is_empty() {
                steps.push(self.convolution(recorded, canonical, call)?);
            }
        }
        let copies_out = std::mem::take(&mut self.pending);
        steps
            .into_iter()
            .chain(copies_out)
            .for_each(|step| self.emit(step));
        for tensor in &zeros {
            let mut formula = Formula::default();
            formula.outputs = vec![formula.constant(tensor.element_type(), 0)];
            let fill = self.step(Op::Map(formula), [], [tensor])?;
            self.emit(fill);
        }
        Ok(())
    }

    fn convolution(
        &mut self,
        recorded: &conv::Convolution,
        canonical: conv::CanonicalConvolution,
        call: Option<usize>,
    ) -> Result<Step> {
        let conv::CanonicalConvolution {
            mut input,
            mut weights,
            mut output,
            mut windows,
            ..
        } = canonical;
        if windows.iter().all(|window| *window == Window::pointwise(1)) {
            windows.clear();
            let matrices =
                |tensor: &Tensor, order| tensor.reshape(&tensor.shape()[..3])?.dim_shuffle(order);
            input = matrices(&input, &[1, 0, 2])?;
            weights = matrices(&weights, &[0, 2, 1])?;
            output = matrices(&output, &[1, 0, 2])?;
        }
        let convolution = Convolution {
            windows,
            method: recorded.options.cpu_method,
            network_layer: recorded.options.pass.is_network_layer(),
            nonzero_percent: 100,
            epilogue: Epilogue::none(output.element_type()),
            call,
        };
        let mut step = self.step(
            Op::Convolve(Box::new(convolution)),
            [&input, &weights],
            [&output],
        )?;
        for metadata in self.read_all(input.metadata().into_iter().chain(weights.metadata()))? {
            step.inputs.push(View::scalar(
                metadata.buffer,
                metadata.ty,
                metadata.offset,
                output.shape(),
            ));
        }
        Ok(step)
    }
}
