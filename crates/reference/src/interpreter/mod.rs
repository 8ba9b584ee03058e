//! Runs programs one element at a time.

mod indexing;

use std::collections::HashMap;

use tremula_graph::conv::Convolution;
use tremula_graph::ir::{
    Access, FieldData, If, Map, Op, Reduce, Region, Switch, VariableId, While,
};
use tremula_graph::{Error, Graph, Result, Sequence, Tensor, Vertex};
use tremula_types::{QuarterMetadata, Scalar};

use crate::{conv, decode_quarter, formula, reduce_axes};

/// The state of a graph's variables, and the meaning of every step that does not involve the host
/// or chance.
///
/// A variable gets memory when it is first written, and the graph may keep growing between runs.
pub struct Interpreter {
    graph: Graph,
    written: HashMap<VariableId, Vec<u64>>,
}

impl Interpreter {
    /// Starts with the initial values that `graph` has now.
    pub fn new(graph: &Graph) -> Self {
        let mut interpreter = Self {
            graph: graph.clone(),
            written: HashMap::new(),
        };
        for initial in &graph.definition().initial_values {
            interpreter.write_bytes(&initial.tensor, &initial.data);
        }
        interpreter
    }

    /// Runs a program. Random numbers, streams and printing are refused.
    pub fn run(&mut self, program: &Sequence) -> Result<()> {
        program.steps().iter().try_for_each(|step| {
            self.step(&step.op)
                .map_err(|error| error.context(&step.name))
        })
    }

    /// The values of a view in row-major order; for quarter, the true values.
    pub fn read(&self, tensor: &Tensor) -> Vec<Scalar> {
        let metadata = tensor
            .metadata()
            .map(|metadata| QuarterMetadata::from_byte(self.load(metadata)[0] as u8));
        let decode = |bits: u64| match metadata {
            Some(metadata) => decode_quarter(bits as u8, metadata).into(),
            None => Scalar::from_bits(tensor.element_type(), bits),
        };
        self.load(tensor).into_iter().map(decode).collect()
    }

    /// The elements of a view in row-major order, in the device's format.
    pub fn read_bytes(&self, tensor: &Tensor) -> Vec<u8> {
        let size = tensor.element_type().size();
        self.load(tensor)
            .into_iter()
            .flat_map(|bits| bits.to_le_bytes().into_iter().take(size))
            .collect()
    }

    /// Casts `values` to the type of a view, which is not quarter, and writes them in row-major
    /// order.
    pub fn write(&mut self, tensor: &Tensor, values: impl IntoIterator<Item = Scalar>) {
        let bits: Vec<u64> = values
            .into_iter()
            .map(|value| value.to_bits(tensor.element_type()))
            .collect();
        self.store(tensor, &bits);
    }

    /// Writes elements in the device's format to a view, in row-major order.
    pub fn write_bytes(&mut self, tensor: &Tensor, bytes: &[u8]) {
        let bits: Vec<u64> = bytes
            .chunks(tensor.element_type().size())
            .map(from_little_endian)
            .collect();
        self.store(tensor, &bits);
    }

    fn load(&self, tensor: &Tensor) -> Vec<u64> {
        let (definition, size) = (self.graph.definition(), tensor.element_type().size());
        let mut bits = vec![0; tensor.num_elements()];
        for region in tensor.regions() {
            if let Some(constant) = &definition.variable(region.variable).constant {
                for_each_element(region, |position, at| {
                    bits[position] = from_little_endian(&constant[at * size..][..size])
                });
            } else if let Some(elements) = self.written.get(&region.variable) {
                for_each_element(region, |position, at| bits[position] = elements[at]);
            }
        }
        bits
    }

    fn store(&mut self, tensor: &Tensor, bits: &[u64]) {
        assert_eq!(
            bits.len(),
            tensor.num_elements(),
            "the wrong number of values for {tensor}"
        );
        let definition = self.graph.definition();
        for region in tensor.regions() {
            let zeros = || vec![0; definition.variable(region.variable).tensor.num_elements()];
            let elements = self.written.entry(region.variable).or_insert_with(zeros);
            for_each_element(region, |position, at| elements[at] = bits[position]);
        }
    }

    fn step(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Copy {
                source,
                destination,
            } => self.store(destination, &self.load(source)),
            Op::Map(map) => self.map(map),
            Op::Reduce(Reduce {
                op,
                input,
                axes,
                output,
                ..
            }) => {
                self.write(
                    output,
                    reduce_axes(
                        *op,
                        input.element_type(),
                        input.shape(),
                        axes,
                        &self.read(input),
                    ),
                );
            }
            Op::Convolve { convolutions, .. } => {
                let results: Vec<_> = convolutions
                    .iter()
                    .map(|convolution| self.convolve(convolution))
                    .collect();
                for (convolution, values) in convolutions.iter().zip(results) {
                    self.write(&convolution.output, values.into_iter().map(Scalar::from));
                }
            }
            Op::Gather(gather) => self.gather(gather),
            Op::Scatter(scatter) => self.scatter(scatter),
            Op::Sort(sort) => self.sort(sort),
            Op::Scan(scan) => self.scan(scan),
            Op::Execute(set) => set
                .vertices()
                .iter()
                .try_for_each(|vertex| self.vertex(vertex))?,
            Op::WriteUndef(_) => {}
            Op::Repeat { count, body } => (0..*count).try_for_each(|_| self.run(body))?,
            Op::While(While {
                condition,
                predicate,
                proceed_if,
                body,
            }) => loop {
                self.run(condition)?;
                if self.read(predicate)[0] != Scalar::Bool(*proceed_if) {
                    break;
                }
                self.run(body)?;
            },
            Op::If(If {
                predicate,
                then,
                otherwise,
            }) => {
                self.run(if self.read(predicate)[0] == Scalar::Bool(true) {
                    then
                } else {
                    otherwise
                })?;
            }
            Op::Switch(Switch {
                control,
                cases,
                default,
            }) => {
                let value = self.read(control)[0];
                self.run(
                    cases
                        .iter()
                        .find(|(case, _)| Scalar::from(*case) == value)
                        .map_or(default, |(_, body)| body),
                )?;
            }
            Op::Call(function) => self.run(function.body())?,
            Op::Random(_)
            | Op::SetSeed(_)
            | Op::Print { .. }
            | Op::Receive { .. }
            | Op::Send { .. } => {
                return Err(Error::unsupported(
                    "the reference has no generator and no host",
                ));
            }
        }
        Ok(())
    }

    fn map(&mut self, map: &Map) {
        let inputs: Vec<_> = map.inputs.iter().map(|input| self.load(input)).collect();
        let at = |position: usize| {
            formula(
                &map.formula,
                &inputs
                    .iter()
                    .map(|input| input[position])
                    .collect::<Vec<_>>(),
            )
        };
        let results: Vec<_> = (0..map.outputs[0].num_elements()).map(at).collect();
        for (number, output) in map.outputs.iter().enumerate() {
            self.store(
                output,
                &results
                    .iter()
                    .map(|result| result[number])
                    .collect::<Vec<_>>(),
            );
        }
    }

    fn convolve(
        &self,
        Convolution {
            params,
            input,
            weights,
            ..
        }: &Convolution,
    ) -> Vec<f64> {
        let [input, weights] = [input, weights].map(|tensor| {
            self.read(tensor)
                .into_iter()
                .map(Scalar::to_f64)
                .collect::<Vec<_>>()
        });
        conv::forward(params, &input, &weights)
    }

    fn vertex(&mut self, vertex: &Vertex) -> Result<()> {
        let fields = vertex.fields();
        let words = |tensor| bytemuck::pod_collect_to_vec::<u8, u64>(&self.read_bytes(tensor));
        let mut buffers: Vec<_> = fields.iter().map(|field| words(&field.tensor)).collect();
        let lent = fields.iter().zip(&mut buffers).map(|(field, words)| {
            let bytes = &mut bytemuck::cast_slice_mut(words)[..field.tensor.num_bytes()];
            if field.access == Access::Read {
                FieldData::Shared(bytes)
            } else {
                FieldData::Exclusive(bytes)
            }
        });
        let mut data: Vec<_> = lent.collect();
        vertex.run(self.graph.target().workers_per_tile(), &mut data)?;
        for (field, data) in fields.iter().zip(data) {
            if let FieldData::Exclusive(bytes) = data {
                self.write_bytes(&field.tensor, bytes);
            }
        }
        Ok(())
    }
}

fn from_little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

/// Calls `visit` with each position of the region and its element of the variable.
fn for_each_element(region: &Region, mut visit: impl FnMut(usize, usize)) {
    for mut iteration in 0..region.num_elements() {
        let (mut position, mut element) = (region.position, region.offset as isize);
        for axis in region.axes.iter().rev() {
            position += iteration % axis.size * axis.step;
            element += (iteration % axis.size) as isize * axis.stride;
            iteration /= axis.size;
        }
        visit(position, element as usize);
    }
}
