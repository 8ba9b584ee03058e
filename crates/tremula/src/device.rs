//! What programs run on.

use std::fmt;
use std::path::Path;

use tremula_graph::{Error, Result, Target, ensure, limits};
use tremula_ipu::Chip;
use tremula_kernel::{Machine, Peak};

/// The names of devices that other software has, and why they cannot be opened.
const UNAVAILABLE: [(&[&str], &str); 2] = [
    (&["Sim2", "Sim21", "Hw"], "it needs Graphcore's closed SDK"),
    (&["Cuda"], "this version has no GPU device"),
];

/// The size of a device. Each field is accepted by every device, and acts where it applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DeviceOptions {
    /// The threads that compute. The default is what the process's affinity and quota allow.
    pub threads: Option<usize>,
    /// The tiles of each chip.
    pub tiles_per_ipu: Option<usize>,
    /// The number of chips.
    pub ipus: Option<usize>,
}

/// Something that compiles and runs programs. It is a plain description, and cheap to clone.
#[derive(Clone, Debug)]
pub struct Device {
    name: &'static str,
    target: Target,
    threads: Option<usize>,
    chip: Option<Chip>,
}

impl Device {
    /// This processor, with all the threads that the process may use.
    pub fn cpu() -> Self {
        Self {
            name: "Cpu",
            target: Target::default(),
            threads: None,
            chip: None,
        }
    }

    /// A model of a tiled chip. It estimates cycles and memory, and computes values on this
    /// processor.
    pub fn ipu_model(chip: Chip) -> Result<Self> {
        Ok(Self {
            name: if chip.fp8 { "IpuModel21" } else { "IpuModel2" },
            target: chip.target()?,
            threads: None,
            chip: Some(chip),
        })
    }

    /// The same model, with the keys of a JSON file changed in its [`Chip`].
    pub fn with_chip_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let refuse = || {
            Error::invalid(format_args!(
                "a chip description applies to an IPU model, not to {self}"
            ))
        };
        let chip = self
            .chip
            .as_ref()
            .ok_or_else(refuse)?
            .with_file(path.as_ref())?;
        Ok(Self {
            threads: self.threads,
            ..Self::ipu_model(chip)?
        })
    }

    /// The chip, if the device is a model of one.
    pub fn chip(&self) -> Option<&Chip> {
        self.chip.as_ref()
    }

    /// Every device that can be opened, at its default size.
    pub fn list() -> Vec<Self> {
        let models = [Chip::ipu2(), Chip::ipu21()]
            .into_iter()
            .flat_map(Self::ipu_model);
        std::iter::once(Self::cpu()).chain(models).collect()
    }

    /// The device with this name, in any case of letters.
    pub fn open(name: &str) -> Result<Self> {
        let devices = Self::list();
        if let Some(device) = devices
            .iter()
            .find(|device| device.name.eq_ignore_ascii_case(name))
        {
            return Ok(device.clone());
        }
        let choices = devices
            .iter()
            .map(Self::name)
            .collect::<Vec<_>>()
            .join(", ");
        let known = UNAVAILABLE
            .iter()
            .find(|(names, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
        Err(match known {
            Some((_, reason)) => Error::unsupported(format_args!(
                "cannot open {name}: {reason}; the devices are {choices}"
            )),
            None => Error::invalid(format_args!(
                "unknown device {name:?}; the devices are {choices}"
            )),
        })
    }

    /// As [`open`](Self::open), at another size.
    pub fn open_with(name: &str, options: &DeviceOptions) -> Result<Self> {
        Self::open(name)?.resized(options)
    }

    /// The same device, with whatever `options` give changed.
    pub fn resized(self, options: &DeviceOptions) -> Result<Self> {
        ensure!(
            options.threads != Some(0),
            "a device needs at least one thread"
        );
        limits::check("threads", options.threads.unwrap_or(1), limits::MAX_THREADS)?;
        let ipus = options.ipus.unwrap_or(self.target.ipus());
        let target = Target::new(
            ipus,
            options.tiles_per_ipu.unwrap_or(self.target.tiles_per_ipu()),
        )?;
        let tiles_per_ipu = target.tiles_per_ipu();
        let chip = self.chip.map(|chip| Chip {
            ipus,
            tiles_per_ipu,
            ..chip
        });
        Ok(Self {
            target: chip.as_ref().map_or(Ok(target), Chip::target)?,
            chip,
            threads: options.threads.or(self.threads),
            ..self
        })
    }

    /// The same device, computing on this many threads.
    pub fn with_threads(self, threads: usize) -> Result<Self> {
        self.resized(&DeviceOptions {
            threads: Some(threads),
            ..DeviceOptions::default()
        })
    }

    /// The name that [`open`](Self::open) takes.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What to build graphs for.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The threads that compute.
    pub fn threads(&self) -> usize {
        self.machine().map_or(1, |machine| machine.threads)
    }

    /// The limits of this processor on those threads. The first call measures them, in about 30 ms.
    pub fn peak(&self) -> Result<Peak> {
        Ok(tremula_cpu::peak(&self.machine()?))
    }

    pub(crate) fn machine(&self) -> Result<Machine> {
        let host = Machine::host().map_err(Error::invalid)?;
        // The affinity may have changed since the host was first described, as in a forked worker.
        let allowed = || std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Machine {
            threads: self.threads.unwrap_or_else(allowed),
            ..host
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
