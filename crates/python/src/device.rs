//! Devices.

use pyo3::prelude::*;
use tremula::DeviceOptions;

use crate::error::{Result, wrong_type};

/// What programs run on. Each size is accepted by every device, and acts where it applies.
#[pyclass(frozen, from_py_object, module = "tremula")]
#[derive(Clone)]
pub struct Device(pub tremula::Device);

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (name = "Cpu", *, threads = None, tiles_per_ipu = None, ipus = None))]
    fn new(
        name: &str,
        threads: Option<usize>,
        tiles_per_ipu: Option<usize>,
        ipus: Option<usize>,
    ) -> Result<Self> {
        Ok(Self(tremula::Device::open_with(
            name,
            &DeviceOptions {
                threads,
                tiles_per_ipu,
                ipus,
            },
        )?))
    }

    /// The names of the devices that can be opened.
    #[staticmethod]
    fn list() -> Vec<String> {
        tremula::Device::list()
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    /// The name that it was opened by.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The number of threads that compute.
    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    /// The number of tiles, over all chips.
    #[getter]
    fn tiles(&self) -> usize {
        self.0.target().tiles()
    }

    /// Measures the host's limits on this device's threads: operations per second in multiply-adds,
    /// and bytes per second read from the last-level cache.
    fn peak(&self, py: Python<'_>) -> Result<(f64, f64)> {
        let peak = py.detach(|| self.0.peak())?;
        Ok((peak.flops, peak.bytes))
    }

    fn __repr__(&self) -> String {
        format!("Device({:?}, threads={})", self.name(), self.threads())
    }
}

/// An argument that is a device or the name of one.
pub enum DeviceOrName {
    Name(String),
    Device(Device),
}

impl FromPyObject<'_, '_> for DeviceOrName {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let given = object
            .extract()
            .map(Self::Name)
            .or_else(|_| object.extract().map(Self::Device));
        given.map_err(|_| wrong_type("a Device or its name", &object))
    }
}

impl DeviceOrName {
    pub fn open(self, threads: Option<usize>) -> Result<tremula::Device> {
        let device = match self {
            Self::Name(name) => tremula::Device::open(&name)?,
            Self::Device(device) => device.0,
        };
        Ok(device.resized(&DeviceOptions {
            threads,
            ..DeviceOptions::default()
        })?)
    }
}
