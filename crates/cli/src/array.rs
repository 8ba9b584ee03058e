//! Arrays on the host, in the format that a device takes and gives.

use std::fmt;

use anyhow::Result;
use memmap2::MmapMut;
use tremula::{
    Device, ElementType, Engine, Error, Expr, Graph, Input, Output, QuarterMetadata, ReduceOp,
    Scalar, Sequence, Tensor,
};

/// How values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding {
    pub ty: ElementType,
    /// It matters only for quarter.
    metadata: QuarterMetadata,
}

impl Encoding {
    pub fn new(ty: ElementType, metadata: QuarterMetadata) -> Self {
        match ty {
            ElementType::Quarter => Self { ty, metadata },
            _ => ty.into(),
        }
    }

    /// Whether it holds fractions, so that a value may round.
    pub fn is_real(self) -> bool {
        self.ty.is_float() || self.ty.is_fp8()
    }

    /// The value that `value` is stored as.
    pub fn round(self, value: f64) -> f64 {
        let mut bytes = [0; size_of::<u64>()];
        self.write(value.into(), &mut bytes);
        self.read(&bytes).to_f64()
    }

    fn read(self, bytes: &[u8]) -> Scalar {
        match self.ty {
            ElementType::Quarter => self.metadata.minifloat().decode(bytes[0].into()).into(),
            ty => Scalar::read(ty, bytes),
        }
    }

    fn write(self, value: Scalar, bytes: &mut [u8]) {
        match self.ty {
            ElementType::Quarter => {
                bytes[0] = self.metadata.minifloat().encode(value.to_f64()) as u8
            }
            ty => value.write(ty, bytes),
        }
    }
}

impl From<ElementType> for Encoding {
    fn from(ty: ElementType) -> Self {
        let metadata = QuarterMetadata::default();
        Self { ty, metadata }
    }
}

/// A row-major array.
pub struct Array {
    pub encoding: Encoding,
    pub shape: Vec<usize>,
    /// A mapping is aligned for any vector, and fails with an error where the allocator would abort.
    storage: MmapMut,
}

impl Array {
    pub fn zeros(encoding: impl Into<Encoding>, shape: &[usize]) -> Result<Self> {
        let encoding = encoding.into();
        let bytes = tremula::limits::element_count(shape)? * encoding.ty.size();
        let map = |()| MmapMut::map_anon(bytes).map_err(Error::out_of_memory);
        let storage = (tremula::check_memory(bytes).and_then(map))
            .map_err(|error| error.context(format_args!("{}{shape:?}", encoding.ty)))?;
        // Faults on small pages take longer than reading a cached file into them.
        #[cfg(target_os = "linux")]
        storage.advise(memmap2::Advice::HugePage).ok();
        Ok(Self {
            encoding,
            shape: shape.to_vec(),
            storage,
        })
    }

    /// `value` gets each position in turn.
    pub fn from_fn<T: Into<Scalar>>(
        encoding: impl Into<Encoding>,
        shape: &[usize],
        mut value: impl FnMut(usize) -> T,
    ) -> Result<Self> {
        let mut array = Self::zeros(encoding, shape)?;
        let encoding = array.encoding;
        let elements = array.bytes_mut().chunks_exact_mut(encoding.ty.size());
        for (position, bytes) in elements.enumerate() {
            encoding.write(value(position).into(), bytes);
        }
        Ok(array)
    }

    /// Many times faster than [`from_fn`](Self::from_fn), for values that a float holds.
    pub fn from_floats(
        encoding: impl Into<Encoding>,
        shape: &[usize],
        value: impl FnMut() -> f32,
    ) -> Result<Self> {
        let (mut array, encoding) = (Self::zeros(ElementType::Float, shape)?, encoding.into());
        bytemuck::cast_slice_mut(array.bytes_mut()).fill_with(value);
        match encoding.ty {
            ElementType::Float => Ok(array),
            _ => array.converted(encoding),
        }
    }

    pub fn converted(&self, encoding: impl Into<Encoding>) -> Result<Self> {
        let (from, to) = (self.encoding, encoding.into());
        let fits_float = from.ty == ElementType::Float || from.ty.size() <= 2;
        // A graph encodes quarter only from float, through which a wider value would round twice.
        if from.ty == ElementType::Quarter || to.ty == ElementType::Quarter && !fits_float {
            let value = |position| from.read(&self.bytes()[position * from.ty.size()..]);
            return Self::from_fn(to, &self.shape, value);
        }
        let converted = self.compute(|graph, program, values| match to.ty {
            ElementType::Quarter => graph.map(
                program,
                values
                    .cast(ElementType::Float)
                    .cast_quarter(&graph.quarter_metadata(to.metadata)?),
            ),
            ty => graph.cast(program, values, ty),
        })?;
        Ok(Self {
            encoding: to,
            ..converted
        })
    }

    /// The array with its dimensions in reverse order.
    pub fn transposed(&self) -> Result<Self> {
        self.compute(|graph, program, values| {
            let view = values.dim_shuffle(&Vec::from_iter((0..values.rank()).rev()))?;
            let copy = graph.variable(view.element_type(), view.shape(), "transposed")?;
            graph.copy(program, &view, &copy).map(|()| copy)
        })
    }

    /// The greatest magnitude among the finite values, or −∞ if there are no values.
    pub fn largest_finite(&self) -> Result<f64> {
        let largest = self.compute(|graph, program, values| {
            let size = values.flatten().cast(ElementType::Double).abs();
            let finite = graph.map(program, Expr::select(&size, 0, size.is_finite()))?;
            graph.reduce(program, &finite, &[0], ReduceOp::Max)
        })?;
        Ok(largest.values()[0])
    }

    /// Runs a small graph on the array, which is how arrays are converted at the speed of memory.
    fn compute(
        &self,
        build: impl FnOnce(&Graph, &mut Sequence, &Tensor) -> tremula::Result<Tensor>,
    ) -> Result<Self> {
        let device = Device::cpu().with_threads(1)?;
        let (graph, mut program) = (Graph::new(device.target()), Sequence::new());
        let values = graph.variable(self.encoding.ty, &self.shape, "values")?;
        let result = build(&graph, &mut program, &values)?;
        let input = graph.host_write_bytes(&values, "values")?;
        let output = graph.host_read_bytes(&result, "result")?;
        let mut array = Self::zeros(result.element_type(), result.shape())?;
        Engine::new(&device, &graph, [&program])?.run_with(
            0,
            &[Input::new(&input, self.bytes())],
            &mut [Output::new(&output, array.bytes_mut())],
        )?;
        Ok(array)
    }

    /// Each element, decoded with none of the device's code, so that checks can rely on it.
    pub fn scalars(&self) -> impl Iterator<Item = Scalar> {
        self.bytes()
            .chunks_exact(self.encoding.ty.size())
            .map(|bytes| self.encoding.read(bytes))
    }

    pub fn values(&self) -> Vec<f64> {
        match self.encoding.ty {
            ElementType::Float => (bytemuck::cast_slice::<_, f32>(self.bytes()).iter())
                .map(|&value| value.into())
                .collect(),
            _ => self.scalars().map(Scalar::to_f64).collect(),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage
    }
}

impl AsRef<[u8]> for Array {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.encoding.ty, self.shape)
    }
}
