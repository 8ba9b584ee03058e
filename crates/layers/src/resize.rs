//! Resampling, one dimension at a time, through tables of taps made when the graph is built.

use tremula_graph::{ElementType, Expr, Graph, ReduceOp, Result, Sequence, Tensor, ensure, limits};

use crate::working_type;

/// The most entries of one dimension's table.
const MAX_TABLE: usize = 1 << 24;

/// The most taps that one map adds. More are reduced.
const MAX_MAPPED_TAPS: usize = 4;

/// How a value between elements is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Interpolation {
    /// From one element.
    Nearest(Rounding),
    /// From two.
    Linear,
    /// From four, by Keys' kernel with this coefficient. PyTorch uses -0.75, and Pillow -0.5.
    Cubic(f64),
}

/// Which element is nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// The closer one, or the lower of two.
    HalfDown,
    /// The closer one, or the higher of two.
    HalfUp,
    /// The one below.
    Floor,
    /// The one above.
    Ceil,
}

/// Where in the input each output lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coordinates {
    /// Elements are cells, and the outer edges of the first cells meet.
    HalfPixel,
    /// As `HalfPixel`, but the centres of the two tensors meet.
    HalfPixelCentred,
    /// The first elements meet.
    Asymmetric,
    /// The first elements meet, and so do the last.
    AlignCorners,
    /// The first and last outputs lie at these fractions of the input.
    Crop {
        /// Where the first output lies.
        start: f64,
        /// Where the last output lies.
        end: f64,
        /// The value of an output that lies outside the input.
        fill: f64,
    },
}

/// How to resample one dimension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizeDim {
    /// The dimension.
    pub dim: usize,
    /// Its new size.
    pub size: usize,
    /// Outputs per input, if that is not the ratio of the sizes.
    pub scale: Option<f64>,
    /// How values are made.
    pub interpolation: Interpolation,
    /// Where they are taken.
    pub coordinates: Coordinates,
    /// Whether shrinking widens the kernel, so that every input counts.
    pub antialias: bool,
    /// Whether taps outside the input are dropped, rather than moved to its edge.
    pub exclude_outside: bool,
}

impl ResizeDim {
    /// Half-pixel coordinates, with no antialiasing.
    pub fn new(dim: usize, size: usize, interpolation: Interpolation) -> Self {
        Self {
            dim,
            size,
            scale: None,
            interpolation,
            coordinates: Coordinates::HalfPixel,
            antialias: false,
            exclude_outside: false,
        }
    }

    fn position(&self, output: usize, inputs: f64) -> f64 {
        let (output, outputs) = (output as f64, self.size as f64);
        let unscaled = |position: f64| {
            self.scale
                .map_or(position * inputs / outputs, |scale| position / scale)
        };
        match self.coordinates {
            Coordinates::HalfPixel => unscaled(output + 0.5) - 0.5,
            Coordinates::HalfPixelCentred => {
                unscaled(output + 0.5) - 0.5 + (inputs - unscaled(outputs)) / 2.0
            }
            Coordinates::Asymmetric => unscaled(output),
            Coordinates::AlignCorners => output * (inputs - 1.0) / (outputs - 1.0).max(1.0),
            Coordinates::Crop { start, end, .. } if self.size == 1 => {
                (start + end) / 2.0 * (inputs - 1.0)
            }
            Coordinates::Crop { start, end, .. } => {
                start * (inputs - 1.0) + output * (end - start) * (inputs - 1.0) / (outputs - 1.0)
            }
        }
    }

    fn apply(&self, graph: &Graph, sequence: &mut Sequence, input: &Tensor) -> Result<Tensor> {
        let inputs = input.dim(self.dim)?;
        if self.size == 0 {
            return input.slice(..0, self.dim);
        }
        ensure!(
            inputs > 0,
            "resize: dimension {} of {input} is empty",
            self.dim
        );
        limits::check("elements in a resized dimension", self.size, MAX_TABLE)?;
        let positions: Vec<f64> = (0..self.size)
            .map(|output| self.position(output, inputs as f64))
            .collect();
        if self.size == inputs
            && positions
                .iter()
                .enumerate()
                .all(|(output, &position)| position == output as f64)
        {
            return Ok(input.clone());
        }
        let resized = match self.interpolation {
            Interpolation::Nearest(rounding) => {
                self.nearest(graph, sequence, input, &positions, rounding)?
            }
            Interpolation::Linear => {
                self.filter(graph, sequence, input, &positions, 1.0, |x| 1.0 - x)?
            }
            Interpolation::Cubic(a) => {
                self.filter(graph, sequence, input, &positions, 2.0, |x| {
                    match x <= 1.0 {
                        true => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
                        false => a * (((x - 5.0) * x + 8.0) * x - 4.0),
                    }
                })?
            }
        };
        let Coordinates::Crop { fill, .. } = self.coordinates else {
            return Ok(resized);
        };
        let inside: Vec<bool> = positions
            .iter()
            .map(|position| (0.0..=inputs as f64 - 1.0).contains(position))
            .collect();
        let inside = graph.constant(&self.table_shape(&[], input), &inside, "inside")?;
        graph.map(sequence, Expr::select(&resized, fill, inside))
    }

    /// The shape in which a table broadcasts along this dimension.
    fn table_shape(&self, leading: &[usize], input: &Tensor) -> Vec<usize> {
        [leading, &[self.size], &vec![1; input.rank() - self.dim - 1]].concat()
    }

    fn nearest(
        &self,
        graph: &Graph,
        sequence: &mut Sequence,
        input: &Tensor,
        positions: &[f64],
        rounding: Rounding,
    ) -> Result<Tensor> {
        let inputs = input.shape()[self.dim];
        let round = |&position: &f64| match rounding {
            Rounding::HalfDown => (position - 0.5).ceil(),
            Rounding::HalfUp => (position + 0.5).floor(),
            Rounding::Floor => position.floor(),
            Rounding::Ceil => position.ceil(),
        };
        let sources: Vec<i64> = positions
            .iter()
            .map(|position| (round(position) as i64).clamp(0, inputs as i64 - 1))
            .collect();
        let times = self.size / inputs;
        if self.size == times * inputs
            && sources
                .iter()
                .enumerate()
                .all(|(output, &source)| source as usize == output / times)
        {
            return input.upsample(times, self.dim);
        }
        graph.gather(
            sequence,
            input,
            &graph.constant(&[self.size], &sources, "sources")?,
            self.dim,
        )
    }

    /// `kernel` gives the weight at a distance below `radius`.
    fn filter(
        &self,
        graph: &Graph,
        sequence: &mut Sequence,
        input: &Tensor,
        positions: &[f64],
        radius: f64,
        kernel: impl Fn(f64) -> f64,
    ) -> Result<Tensor> {
        let last = input.shape()[self.dim] as f64 - 1.0;
        let scale = self.scale.unwrap_or(self.size as f64 / (last + 1.0));
        let shrink = if self.antialias { scale.min(1.0) } else { 1.0 };
        let reach = (radius / shrink).ceil();
        let taps = (2.0 * reach) as usize;
        limits::check(
            "taps of a resized dimension",
            taps.saturating_mul(self.size),
            MAX_TABLE,
        )?;
        let (mut sources, mut weights) =
            (vec![0i64; taps * self.size], vec![0.0; taps * self.size]);
        for (output, position) in positions.iter().enumerate() {
            let source = |tap: usize| position.floor() - reach + 1.0 + tap as f64;
            let weight = |tap: usize| {
                let distance = (source(tap) - position).abs() * shrink;
                let dropped = self.exclude_outside && !(0.0..=last).contains(&source(tap));
                if dropped || distance >= radius {
                    0.0
                } else {
                    kernel(distance)
                }
            };
            let total: f64 = (0..taps).map(weight).sum();
            for tap in 0..taps {
                // A tap of no weight reads where the output lies, so that it spreads no NaN.
                let read = if weight(tap) == 0.0 {
                    *position
                } else {
                    source(tap)
                };
                sources[tap * self.size + output] = read.clamp(0.0, last) as i64;
                weights[tap * self.size + output] = if total == 0.0 {
                    0.0
                } else {
                    weight(tap) / total
                };
            }
        }
        let working = if input.element_type().is_float() {
            working_type(input.element_type())
        } else {
            ElementType::Float
        };
        let shape = self.table_shape(&[taps], input);
        let weights = match working {
            ElementType::Double => graph.constant(&shape, &weights, "weights")?,
            _ => graph.constant(
                &shape,
                &weights
                    .iter()
                    .map(|&weight| weight as f32)
                    .collect::<Vec<_>>(),
                "weights",
            )?,
        };
        let mut weighted = |sources: &[i64], shape: &[usize], weights: Tensor| {
            let sources = graph.constant(shape, sources, "sources")?;
            Ok(graph
                .gather(sequence, input, &sources, self.dim)?
                .cast(working)
                * weights)
        };
        if taps > MAX_MAPPED_TAPS {
            let terms = weighted(&sources, &[taps, self.size], weights)?;
            let terms = graph.map(sequence, terms)?;
            return graph.reduce(sequence, &terms, &[self.dim], ReduceOp::Add);
        }
        let mut term = |tap: usize| -> Result<Expr> {
            weighted(
                &sources[tap * self.size..][..self.size],
                &[self.size],
                weights.at(tap)?,
            )
        };
        let mut sum = term(0)?;
        for tap in 1..taps {
            sum = sum + term(tap)?;
        }
        graph.map(sequence, sum)
    }
}

/// Resamples each of `dims`. The result may be a view of `input`. Integers round to nearest.
pub fn resize(
    graph: &Graph,
    sequence: &mut Sequence,
    input: &Tensor,
    dims: &[ResizeDim],
) -> Result<Tensor> {
    let (graph, ty) = (&graph.named("resize"), input.element_type());
    // Gathering along the last dimension is the slow pass, so it runs while the tensor is smallest.
    let mut dims = dims.to_vec();
    dims.sort_by_key(|dim| match input.shape().get(dim.dim) {
        Some(&inputs) if dim.size > inputs => usize::MAX - dim.dim,
        _ => dim.dim,
    });
    let resized = dims.iter().try_fold(input.clone(), |tensor, dim| {
        dim.apply(graph, sequence, &tensor)
    })?;
    match resized.element_type() {
        same if same == ty => Ok(resized),
        _ if ty.is_float() => graph.cast(sequence, &resized, ty),
        _ => graph.map(sequence, resized.nearby_int().cast(ty)),
    }
}
