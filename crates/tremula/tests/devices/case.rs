//! A graph with its inputs, and the engines to try it on.

use std::ops::Deref;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tremula::{
    Device, DeviceOptions, ElementType, Engine, EngineOptions, ErrorKind, Graph, HostWrite, Input,
    Output, Scalar, Sequence, Tensor,
};
use tremula_reference::Interpreter;

pub const NAN: f64 = f64::NAN;
pub const INF: f64 = f64::INFINITY;

/// The elements of each of several tensors.
pub type Values = Vec<Vec<Scalar>>;

/// One way to compile and run a graph.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    device: &'static str,
    threads: usize,
    optimise: bool,
}

impl Setup {
    const fn new(device: &'static str, threads: usize, optimise: bool) -> Self {
        Self {
            device,
            threads,
            optimise,
        }
    }

    fn device(&self) -> Device {
        let options = DeviceOptions {
            threads: Some(self.threads),
            tiles_per_ipu: Some(8),
            ..DeviceOptions::default()
        };
        Device::open_with(self.device, &options).unwrap()
    }
}

const EVERY_DEVICE: &[Setup] = &[
    Setup::new("Cpu", 2, true),
    Setup::new("Cpu", 2, false),
    Setup::new("IpuModel21", 2, true),
    Setup::new("IpuModel21", 2, false),
];

/// The first three must give the same bits.
pub const THREAD_COUNTS: &[Setup] = &[
    Setup::new("Cpu", 1, true),
    Setup::new("Cpu", 2, true),
    Setup::new("Cpu", 3, true),
    Setup::new("Cpu", 2, false),
];

pub struct Case {
    graph: Graph,
    inputs: Vec<(Tensor, HostWrite<u8>, Vec<u8>)>,
    pub setups: &'static [Setup],
    /// Whether each run is given the inputs again, and the last the outputs, in the test's own
    /// buffers. Otherwise they are copied in at the start and out at the end.
    pub lends: bool,
}

impl Deref for Case {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

/// Values in the device's format.
pub fn encoded<T: Into<Scalar>>(ty: ElementType, values: impl IntoIterator<Item = T>) -> Vec<u8> {
    let encode = |value: T| {
        value
            .into()
            .to_bits(ty)
            .to_le_bytes()
            .into_iter()
            .take(ty.size())
    };
    values.into_iter().flat_map(encode).collect()
}

impl Case {
    pub fn new() -> (Self, Sequence) {
        let case = Self {
            graph: Graph::new(EVERY_DEVICE[2].device().target()),
            inputs: Vec::new(),
            setups: EVERY_DEVICE,
            lends: false,
        };
        (case, Sequence::new())
    }

    /// A variable that the host writes, so that no compiler can fold it.
    pub fn input<T: Into<Scalar>>(
        &mut self,
        ty: ElementType,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> Tensor {
        let tensor = self.variable(ty, shape, "input").unwrap();
        let handle = self.host_write_bytes(&tensor, "input").unwrap();
        self.inputs
            .push((tensor.clone(), handle, encoded(ty, values)));
        tensor
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f64]) -> Tensor {
        self.input(ElementType::Float, shape, values.iter().copied())
    }

    /// An engine for each setup, with the inputs written. Only the CPU has doubles.
    pub fn engines(&self, programs: &[Sequence]) -> impl Iterator<Item = (String, Engine)> {
        self.setups.iter().filter_map(move |setup| {
            // The models' few tiles are too small for the longest cases, whose values count still.
            let options = EngineOptions::default()
                .optimise(setup.optimise)
                .allow_out_of_memory(true);
            // A miscompiled loop should fail its test, not hang it.
            let polls = AtomicU32::new(0);
            let options = options.interrupt(move || polls.fetch_add(1, Relaxed) > 100);
            let mut engine = match Engine::with_options(&setup.device(), self, programs, &options) {
                Err(error)
                    if setup.device != "Cpu"
                        && error.kind() == ErrorKind::Unsupported
                        && error.to_string().contains("double") =>
                {
                    return None;
                }
                engine => engine.unwrap_or_else(|error| panic!("{setup:?}: {error}")),
            };
            for (_, handle, bytes) in &self.inputs {
                engine.write(handle, bytes).unwrap();
            }
            Some((format!("{setup:?}"), engine))
        })
    }

    /// What each engine holds in `outputs` after running the programs with the indices `runs`.
    pub fn results(
        &self,
        programs: &[Sequence],
        runs: &[usize],
        outputs: &[&Tensor],
    ) -> Vec<(String, Values)> {
        let handle = |output: &&Tensor| self.host_read_bytes(output, "output").unwrap();
        let handles: Vec<_> = outputs.iter().map(handle).collect();
        let lent = self.inputs.iter().filter(|_| self.lends);
        let lent: Vec<_> = lent
            .map(|(_, handle, bytes)| Input::new(handle, bytes))
            .collect();
        let run = |(name, mut engine): (String, Engine)| {
            let mut rooms: Vec<_> = outputs
                .iter()
                .map(|output| vec![0xab; output.num_bytes()])
                .collect();
            let filled = handles.iter().zip(&mut rooms);
            let mut filled: Vec<_> = filled
                .map(|(handle, room)| Output::new(handle, room))
                .collect();
            for (turn, &index) in (1..).zip(runs) {
                let given = if self.lends && turn == runs.len() {
                    &mut filled[..]
                } else {
                    &mut []
                };
                let outcome = engine.run_with(index, &lent, given);
                outcome.unwrap_or_else(|error| panic!("{name}: {error}"));
            }
            if !self.lends {
                filled
                    .into_iter()
                    .for_each(|output| engine.read_to(output).unwrap());
            }
            let decode = |(room, output): (&Vec<u8>, &&Tensor)| {
                let ty = output.element_type();
                room.chunks(ty.size())
                    .map(|bytes| Scalar::read(ty, bytes))
                    .collect()
            };
            (name, rooms.iter().zip(outputs).map(decode).collect())
        };
        self.engines(programs).map(run).collect()
    }

    /// What the reference interpreter gives in place of [`results`](Self::results).
    pub fn reference(&self, programs: &[Sequence], runs: &[usize], outputs: &[&Tensor]) -> Values {
        let mut reference = Interpreter::new(&self.graph);
        for (turn, &index) in runs.iter().enumerate() {
            for (tensor, _, bytes) in self.inputs.iter().filter(|_| turn == 0 || self.lends) {
                reference.write_bytes(tensor, bytes);
            }
            reference.run(&programs[index]).unwrap();
        }
        outputs
            .iter()
            .map(|output| reference.read(output))
            .collect()
    }

    /// Runs `program` once everywhere, and requires exactly these values.
    #[track_caller]
    pub fn expect(&self, program: &Sequence, expected: &[(&Tensor, &[f64])]) {
        self.expect_near(program, 0.0, expected);
    }

    #[track_caller]
    pub fn expect_near(&self, program: &Sequence, tolerance: f64, expected: &[(&Tensor, &[f64])]) {
        let outputs: Vec<_> = expected.iter().map(|&(tensor, _)| tensor).collect();
        let wanted: Values = expected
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
        let wanted = self.reference(programs, runs, outputs);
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
