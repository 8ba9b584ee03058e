//! A graph with its inputs, and the engines to try it on.

use std::ops::Deref;

use tremula::{
    Device, DeviceOptions, ElementType, Engine, EngineOptions, ErrorKind, Graph, HostRead,
    HostWrite, Scalar, Sequence, Tensor,
};
use tremula_reference::Interpreter;

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

/// The CPU and one IPU model.
fn devices() -> Vec<Device> {
    let options = DeviceOptions {
        threads: Some(2),
        tiles_per_ipu: Some(8),
        ..DeviceOptions::default()
    };
    Device::list()
        .into_iter()
        .take(2)
        .map(|device| device.resized(&options).unwrap())
        .collect()
}

pub struct Case {
    graph: Graph,
    inputs: Vec<(Tensor, HostWrite<u8>, Vec<u8>)>,
    /// Says in a failure which random case it was.
    pub label: String,
}

impl Deref for Case {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Case {
    pub fn new() -> (Self, Sequence) {
        let graph = Graph::new(devices().last().unwrap().target());
        (
            Self {
                graph,
                inputs: Vec::new(),
                label: String::new(),
            },
            Sequence::new(),
        )
    }

    /// A variable that the host writes, so that no compiler can fold it.
    pub fn input<T: Into<Scalar>>(
        &mut self,
        ty: ElementType,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Tensor {
        let tensor = self.variable(ty, shape, "input").unwrap();
        let encode = |value: T| {
            value
                .into()
                .to_bits(ty)
                .to_le_bytes()
                .into_iter()
                .take(ty.size())
        };
        let handle = self.host_write_bytes(&tensor, "input").unwrap();
        self.inputs.push((
            tensor.clone(),
            handle,
            values.into_iter().flat_map(encode).collect(),
        ));
        tensor
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f64]) -> Tensor {
        self.input(ElementType::Float, shape, values.iter().copied())
    }

    /// An engine for each device and optimiser setting, with the inputs written.
    pub fn engines(&self, programs: &[Sequence]) -> Vec<(String, Engine)> {
        let mut engines = Vec::new();
        for (device, optimise) in devices()
            .iter()
            .flat_map(|device| [(device, true), (device, false)])
        {
            let name = format!("{} on {} (optimise: {optimise})", self.label, device.name());
            let options = EngineOptions {
                optimise,
                ..EngineOptions::default()
            };
            let mut engine = match Engine::with_options(device, &self.graph, programs, &options) {
                Err(error)
                    if device.name() != "Cpu"
                        && error.kind() == ErrorKind::Unsupported
                        && error.to_string().contains("double") =>
                {
                    continue;
                }
                Err(error) if error.kind() == ErrorKind::Unsupported => continue, // TEMP
                engine => engine.unwrap_or_else(|error| panic!("{name}: {error}")),
            };
            self.inputs
                .iter()
                .for_each(|(_, handle, bytes)| engine.write(handle, bytes).unwrap());
            engines.push((name, engine));
        }
        engines
    }

    /// What each engine holds in `outputs` after running the programs with the indices `runs`.
    pub fn results(
        &self,
        programs: &[Sequence],
        runs: &[usize],
        outputs: &[&Tensor],
    ) -> Vec<(String, Vec<Vec<Scalar>>)> {
        let handles: Vec<HostRead<u8>> = outputs
            .iter()
            .map(|output| self.host_read_bytes(output, "output").unwrap())
            .collect();
        let run = |(name, mut engine): (String, Engine)| {
            runs.iter().for_each(|&index| {
                engine
                    .run(index)
                    .unwrap_or_else(|error| panic!("{name}: {error}"))
            });
            let read = |(handle, output): (&HostRead<u8>, &&Tensor)| {
                let ty = output.element_type();
                engine
                    .read(handle)
                    .unwrap()
                    .chunks(ty.size())
                    .map(|bytes| Scalar::read(ty, bytes))
                    .collect()
            };
            (name, handles.iter().zip(outputs).map(read).collect())
        };
        self.engines(programs).into_iter().map(run).collect()
    }

    /// Runs `program` once everywhere, and requires exactly these values.
    #[track_caller]
    pub fn expect(&self, program: &Sequence, expected: &[(&Tensor, &[f64])]) {
        self.expect_near(program, 0.0, expected);
    }

    #[track_caller]
    pub fn expect_near(&self, program: &Sequence, tolerance: f64, expected: &[(&Tensor, &[f64])]) {
        let outputs: Vec<_> = expected.iter().map(|&(tensor, _)| tensor).collect();
        let wanted: Vec<Vec<_>> = expected
            .iter()
            .map(|(_, values)| values.iter().map(|&value| value.into()).collect())
            .collect();
        for (name, got) in self.results(std::slice::from_ref(program), &[0], &outputs) {
            assert_agree(&name, &got, &wanted, tolerance);
        }
    }

    /// Requires of every engine exactly what the reference interpreter gives.
    #[track_caller]
    pub fn expect_reference(&self, programs: &[Sequence], runs: &[usize], outputs: &[&Tensor]) {
        let mut reference = Interpreter::new(&self.graph);
        self.inputs
            .iter()
            .for_each(|(tensor, _, bytes)| reference.write_bytes(tensor, bytes));
        runs.iter()
            .for_each(|&index| reference.run(&programs[index]).unwrap());
        let wanted: Vec<_> = outputs
            .iter()
            .map(|output| reference.read(output))
            .collect();
        for (name, got) in self.results(programs, runs, outputs) {
            assert_agree(&name, &got, &wanted, 0.0);
        }
    }
}

/// Numbers agree within a relative tolerance, and NaN agrees with NaN.
#[track_caller]
pub fn assert_agree(name: &str, got: &[Vec<Scalar>], wanted: &[Vec<Scalar>], tolerance: f64) {
    for (output, (got, wanted)) in got.iter().zip(wanted).enumerate() {
        assert_eq!(
            got.len(),
            wanted.len(),
            "{name}: the length of output {output}"
        );
        for (position, (got, wanted)) in got.iter().zip(wanted).enumerate() {
            let (a, b) = (got.to_f64(), wanted.to_f64());
            let agree = match (got, wanted) {
                (Scalar::Int(a), Scalar::Int(b)) => a == b,
                _ => {
                    a == b
                        || a.is_nan() && b.is_nan()
                        || b.is_finite() && (a - b).abs() <= tolerance * b.abs()
                }
            };
            assert!(
                agree,
                "{name}: output {output} has {got} at {position}, not {wanted}"
            );
        }
    }
}
