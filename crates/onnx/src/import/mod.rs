//! Builds the graph of a model for one set of input shapes.
//!
//! Every operator is written once, on the graph API. Shape arithmetic needs no second definition:
//! a node that reads only small constants is run at once by the reference interpreter.

mod evaluate;
mod op;
mod recurrence;

use rustc_hash::{FxHashMap, FxHashSet};
use tremula::{Device, Executable};
use tremula_graph::ir::VariableId;
use tremula_graph::{
    ElementType, Error, Graph, HostRead, HostWrite, QuarterFormat, Result, Sequence, Tensor,
    ensure, limits,
};

pub(crate) use self::op::{Op, axis, size};
pub(crate) use self::recurrence::Iteration;
use crate::model::{Body, Node, ValueId};
use crate::{Array, ArrayView, DataType, Model, SessionOptions};

/// The most nodes of one graph, counting each turn of an unrolled loop.
const MAX_LOWERED_NODES: usize = 1 << 19;

/// What a name in a model stands for.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Tensor(Tensor),
    Sequence(Vec<Tensor>),
    /// An optional that holds nothing. One that holds a value is that value.
    Nothing,
}

impl Value {
    pub fn tensor(&self) -> Result<Tensor> {
        let Self::Tensor(tensor) = self else {
            return Err(Error::invalid(
                "a tensor is needed, not a sequence or an optional",
            ));
        };
        Ok(tensor.clone())
    }
}

/// A model as a graph and its one program.
pub(crate) struct Imported {
    pub graph: Graph,
    pub program: Sequence,
    /// One for each input that was given.
    pub inputs: Vec<Option<HostWrite<u8>>>,
    /// For each input, whether the graph is right only for the values that it had.
    pub deciding: Vec<bool>,
    pub outputs: Vec<(HostRead<u8>, DataType, Vec<usize>)>,
    pub faults: Option<Faults>,
    pub seed: Option<SeedInput>,
    /// What was compiled to find shapes. While it lives, others share its packed weights.
    pub probes: Vec<Executable>,
}

/// Where a run gives the seed of its random numbers.
pub(crate) struct SeedInput {
    pub handle: HostWrite<u32>,
    /// The only seed that the graph is right for, if random numbers decided a shape.
    pub fixed: Option<[u32; 2]>,
}

/// How a run reports what only its data can show, such as an index out of range.
#[derive(Clone)]
pub(crate) struct Faults {
    /// 0, or one more than the index of a message.
    pub handle: HostRead<u32>,
    pub messages: Vec<String>,
}

pub(crate) fn import(
    model: &Model,
    device: &Device,
    options: &SessionOptions,
    given: &[Option<ArrayView>],
    seed: [u32; 2],
) -> Result<Imported> {
    let graph = Graph::new(device.target()).with_map_options(options.map.clone());
    let metadata =
        |format| graph.quarter_metadata(DataType::quarter(format).metadata().unwrap_or_default());
    let host = &Device::cpu().with_threads(device.threads())?;
    let mut importer = Importer {
        model,
        host,
        options,
        given,
        quarter_metadata: [
            metadata(QuarterFormat::F143)?,
            metadata(QuarterFormat::F152)?,
        ],
        fault: graph.variable(ElementType::U32, &[], "fault")?,
        random: Randomness {
            seed,
            tensor: graph.variable(ElementType::U32, &[2], "seed")?,
            streams: 0,
            is_deciding: false,
        },
        probes: Vec::new(),
        graph,
        values: vec![None; model.constants.len()],
        program: Sequence::new(),
        enclosing: Vec::new(),
        deciding: vec![false; given.len()],
        looping: FxHashSet::default(),
        turns: Vec::new(),
        known: FxHashMap::default(),
        zero_padded: FxHashMap::default(),
        fault_messages: Vec::new(),
        lowered_nodes: 0,
    };
    let mut inputs = Vec::new();
    for ((info, &value), array) in model.inputs.iter().zip(&model.body.inputs).zip(given) {
        inputs.push(
            array
                .map(|array| importer.input(&info.name, value, array))
                .transpose()?,
        );
    }
    let mut outputs = Vec::new();
    for (info, value) in model.outputs.iter().zip(importer.body(&model.body)?) {
        let tensor = value
            .tensor()
            .map_err(|error| error.context(format_args!("output {:?}", info.name)))?;
        outputs.push((
            importer.graph.host_read_bytes(&tensor, &info.name)?,
            importer.data_type(&tensor),
            tensor.shape().to_vec(),
        ));
    }
    let Importer {
        graph,
        mut program,
        deciding,
        fault,
        fault_messages: messages,
        random,
        probes,
        ..
    } = importer;
    let mut faults = None;
    if !messages.is_empty() {
        let steps = std::mem::take(&mut program);
        graph.zero(&mut program, &fault)?;
        program.append(&steps)?;
        faults = Some(Faults {
            handle: graph.host_read(&fault, "fault")?,
            messages,
        });
    }
    let handle = (random.streams > 0).then(|| graph.host_write(&random.tensor, "seed"));
    let seed = handle.transpose()?.map(|handle| SeedInput {
        handle,
        fixed: random.is_deciding.then_some(seed),
    });
    Ok(Imported {
        seed,
        probes,
        graph,
        program,
        inputs,
        deciding,
        outputs,
        faults,
    })
}

struct Randomness {
    seed: [u32; 2],
    tensor: Tensor,
    streams: u32,
    is_deciding: bool,
}

struct Importer<'m> {
    model: &'m Model,
    /// Computes the values that decide shapes.
    host: &'m Device,
    options: &'m SessionOptions,
    given: &'m [Option<ArrayView<'m>>],
    graph: Graph,
    /// The metadata that all F143 tensors share, and that of all F152 ones.
    quarter_metadata: [Tensor; 2],
    values: Vec<Option<Value>>,
    /// The steps of the innermost loop or branch being built, and before them those around it.
    program: Sequence,
    enclosing: Vec<Sequence>,
    deciding: Vec<bool>,
    /// Variables that change with each turn of a loop being built, and so have no one value.
    looping: FxHashSet<VariableId>,
    /// The number of the turn of each of those loops.
    turns: Vec<Tensor>,
    known: FxHashMap<Tensor, Array>,
    /// Views made by padding with zeros, with what was padded and by how much.
    zero_padded: FxHashMap<Tensor, (Tensor, Vec<[usize; 2]>)>,
    fault: Tensor,
    fault_messages: Vec<String>,
    random: Randomness,
    probes: Vec<Executable>,
    lowered_nodes: usize,
}

impl Importer<'_> {
    fn input(&mut self, name: &str, value: ValueId, array: ArrayView) -> Result<HostWrite<u8>> {
        let tensor = self.typed(array.data_type, |ty| {
            self.graph.variable(ty, array.shape, name)
        })?;
        let handle = self.graph.host_write_bytes(&tensor, name)?;
        self.values[value] = Some(Value::Tensor(tensor));
        Ok(handle)
    }

    /// The tensor that `make` gives, with the shared metadata if it is a quarter.
    fn typed(
        &self,
        data_type: DataType,
        make: impl FnOnce(ElementType) -> Result<Tensor>,
    ) -> Result<Tensor> {
        match self.metadata(data_type) {
            Some(metadata) => make(ElementType::U8)?.with_metadata(metadata),
            None => make(data_type.element_type()),
        }
    }

    fn metadata(&self, data_type: DataType) -> Option<&Tensor> {
        data_type.metadata().map(|metadata| {
            &self.quarter_metadata[usize::from(metadata.format() == QuarterFormat::F152)]
        })
    }

    fn data_type(&self, tensor: &Tensor) -> DataType {
        match tensor.metadata() == Some(&self.quarter_metadata[1]) {
            true => DataType::quarter(QuarterFormat::F152),
            false => tensor.element_type().into(),
        }
    }

    fn constant(&self, array: &Array, name: &str) -> Result<Tensor> {
        self.typed(array.data_type, |ty| {
            self.graph
                .constant_from_bytes(ty, &array.shape, array.bytes.clone(), name)
        })
    }

    fn value(&mut self, id: ValueId) -> Result<Value> {
        if let (None, Some(array)) = (&self.values[id], &self.model.constants[id]) {
            let name = self
                .model
                .constant_names
                .get(&id)
                .map_or("constant", String::as_str);
            self.values[id] = Some(Value::Tensor(self.constant(array, name)?));
        }
        self.values[id]
            .clone()
            .ok_or_else(|| Error::invalid("it reads a value that nothing has computed"))
    }

    /// Lowers a graph whose inputs have their values, and returns its outputs.
    fn body(&mut self, body: &Body) -> Result<Vec<Value>> {
        self.lowered_nodes += body.nodes.len() + 1;
        limits::check(
            "nodes once loops are unrolled",
            self.lowered_nodes,
            MAX_LOWERED_NODES,
        )?;
        for node in &body.nodes {
            self.node(node).map_err(|error| error.context(node))?;
        }
        body.outputs.iter().map(|&id| self.value(id)).collect()
    }

    fn node(&mut self, node: &Node) -> Result<()> {
        let inputs = node
            .inputs
            .iter()
            .map(|id| id.map(|id| self.value(id)).transpose())
            .collect::<Result<_>>()?;
        let results = Op::new(self, node, inputs).lower()?;
        let wanted = node
            .outputs
            .iter()
            .rposition(Option::is_some)
            .map_or(0, |last| last + 1);
        ensure!(
            wanted <= results.len(),
            "it names {wanted} outputs, but has {}",
            results.len()
        );
        for (id, result) in node.outputs.iter().zip(results) {
            if let Some(id) = *id {
                self.values[id] = Some(result);
            }
        }
        Ok(())
    }
}
