//! A graph with the program that is being written: the library's calls, one method each.

use pyo3::prelude::*;
use tremula::conv::ConvParams;
use tremula::ir::Access;
use tremula::layers::{self, Affine, PoolDim, Pooling};
use tremula::options::{ConvOptions, MatMulOptions};
use tremula::{
    BinaryOp, Bytes, Distribution, Expr, Graph, ReduceOp, ScatterOp, Seed, Sequence, SortOrder,
    Tensor,
};

use crate::array::Input;
use crate::device::Device;
use crate::dtype::Dtype;
use crate::engine::Port;
use crate::error::{Result, invalid};
use crate::options::{self, Keywords};
use crate::view::{View, view};

#[pyclass(module = "tremula._native")]
pub struct Builder {
    pub graph: Graph,
    pub program: Sequence,
}

#[derive(FromPyObject)]
enum Operand {
    View(View),
    Int(i128),
    Float(f64),
}

/// The input's shape, the weights' shape with groups first, and the strides, dilations and pads.
type Geometry = (
    Vec<usize>,
    Vec<usize>,
    Vec<usize>,
    Vec<usize>,
    Vec<(usize, usize)>,
);

impl Builder {
    fn accesses(&self, tensor: &Tensor, counts: fn(Access) -> bool) -> bool {
        let mut found = false;
        self.program.walk(&mut |step| {
            step.op
                .visit(|used, access| found |= counts(access) && used.overlaps(tensor))
        });
        found
    }

    /// The bytes of `tensor` under the format that `dtype` has, if it is a quarter type.
    fn with_format(&self, tensor: Tensor, dtype: Dtype) -> tremula::Result<Tensor> {
        match dtype.0.metadata() {
            Some(metadata) => tensor.with_metadata(&self.graph.quarter_metadata(metadata)?),
            None => tensor.reinterpret(dtype.0.element_type()),
        }
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new(device: &Device) -> Self {
        Self {
            graph: Graph::new(device.0.target()),
            program: Sequence::new(),
        }
    }

    #[pyo3(signature = (name = "", tiles = None))]
    fn nested(&self, name: &str, tiles: Option<(usize, usize)>) -> Result<Self> {
        let (start, end) = tiles.unwrap_or((0, self.graph.num_tiles()));
        Ok(Self {
            graph: self.graph.named(name).virtual_graph(start..end)?,
            program: Sequence::new(),
        })
    }

    fn variable(&self, dtype: Dtype, shape: Vec<usize>, name: &str) -> Result<View> {
        view(self.with_format(
            self.graph.variable(dtype.0.element_type(), &shape, name)?,
            dtype,
        ))
    }

    fn constant(&self, values: &Bound<'_, PyAny>, name: &str) -> Result<View> {
        let values = Input::new(values)?;
        let (element_type, data) = (
            values.data_type.element_type(),
            Bytes::copy_of(values.bytes())?,
        );
        view(
            self.with_format(
                self.graph
                    .constant_from_bytes(element_type, &values.shape, data, name)?,
                Dtype(values.data_type),
            ),
        )
    }

    fn set_initial_value(&self, tensor: &View, values: &Bound<'_, PyAny>) -> Result<()> {
        Ok(self
            .graph
            .set_initial_bytes(&tensor.0, Bytes::copy_of(Input::new(values)?.bytes())?)?)
    }

    fn reinterpret(&self, tensor: &View, dtype: Dtype) -> Result<View> {
        view(self.with_format(tensor.0.clone(), dtype))
    }

    fn set_tile(&self, tensor: &View, tile: usize) -> Result<()> {
        Ok(self.graph.set_tile(&tensor.0, tile)?)
    }

    fn port(&self, tensor: &View, dtype: Dtype, name: String, writes: bool) -> Result<Port> {
        let id = match writes {
            true => self.graph.host_write_bytes(&tensor.0, &name)?.id(),
            false => self.graph.host_read_bytes(&tensor.0, &name)?.id(),
        };
        Ok(Port {
            id,
            name,
            data_type: dtype.0,
            shape: tensor.0.shape().into(),
        })
    }

    /// Whether the program changes any element of `tensor`.
    fn writes(&self, tensor: &View) -> bool {
        self.accesses(&tensor.0, |access| access != Access::Read)
    }

    /// Whether the program reads any element of `tensor`.
    fn reads(&self, tensor: &View) -> bool {
        self.accesses(&tensor.0, |access| access != Access::Write)
    }

    fn append(&mut self, body: &Self) -> Result<()> {
        Ok(self.program.append(&body.program)?)
    }

    fn repeat(&mut self, count: u64, body: &Self) -> Result<()> {
        Ok(self.graph.repeat(&mut self.program, count, &body.program)?)
    }

    fn repeat_while(&mut self, condition: &Self, predicate: &View, body: &Self) -> Result<()> {
        Ok(self.graph.repeat_while_true(
            &mut self.program,
            &condition.program,
            &predicate.0,
            &body.program,
        )?)
    }

    fn when(&mut self, predicate: &View, body: &Self) -> Result<()> {
        Ok(self.graph.if_else(
            &mut self.program,
            &predicate.0,
            &body.program,
            &Sequence::new(),
        )?)
    }

    fn print(&mut self, title: &str, tensor: &View) -> Result<()> {
        Ok(self.graph.print(&mut self.program, title, &tensor.0)?)
    }

    fn copy(&mut self, source: &View, destination: &View) -> Result<()> {
        // `x[i] += 1` ends by assigning a view to itself.
        if source.0 == destination.0 {
            return Ok(());
        }
        Ok(self
            .graph
            .copy(&mut self.program, &source.0, &destination.0)?)
    }

    fn duplicate(&mut self, source: &View) -> Result<View> {
        view(self.graph.duplicate(&mut self.program, &source.0))
    }

    fn cast(&mut self, input: &View, dtype: Dtype) -> Result<View> {
        let output = self.variable(dtype, input.0.shape().to_vec(), "cast")?;
        self.graph
            .cast_with_output(&mut self.program, &input.0, &output.0)?;
        Ok(output)
    }

    /// The operation with this name. All operands but the condition of `Select` are converted to `dtype`.
    fn apply(&mut self, operation: &str, dtype: Dtype, operands: Vec<Operand>) -> Result<View> {
        let ty = dtype.0.element_type();
        let convert = |operand: &Operand| match operand {
            Operand::View(tensor) => tensor.0.cast(ty),
            Operand::Int(value) => Expr::constant(ty, tremula::Scalar::Int(*value)),
            Operand::Float(value) => Expr::constant(ty, *value),
        };
        let expr = match &operands[..] {
            [a] => Expr::unary(operation.parse().map_err(invalid)?, convert(a)),
            [a, b] => Expr::binary(
                operation.parse::<BinaryOp>().map_err(invalid)?,
                convert(a),
                convert(b),
            ),
            [a, b, Operand::View(condition)] => Expr::select(convert(a), convert(b), &condition.0),
            _ => return Err(invalid(format_args!("{operation} has the wrong operands"))),
        };
        view(self.graph.map(&mut self.program, expr))
    }

    fn reduce(&mut self, operation: &str, input: &View, dims: Vec<usize>) -> Result<View> {
        view(self.graph.reduce(
            &mut self.program,
            &input.0,
            &dims,
            operation.parse::<ReduceOp>().map_err(invalid)?,
        ))
    }

    fn scan(&mut self, operation: &str, input: &View, dim: usize) -> Result<View> {
        view(self.graph.scan(
            &mut self.program,
            &input.0,
            dim,
            operation.parse().map_err(invalid)?,
            false,
        ))
    }

    fn search(&mut self, input: &View, dim: usize, greatest: bool) -> Result<View> {
        let search = if greatest {
            Graph::arg_max
        } else {
            Graph::arg_min
        };
        view(search(&self.graph, &mut self.program, &input.0, dim))
    }

    fn top_k(&mut self, input: &View, k: usize, dim: usize, largest: bool) -> Result<(View, View)> {
        let order = if largest {
            SortOrder::Descending
        } else {
            SortOrder::Ascending
        };
        let (values, indices) = self
            .graph
            .top_k(&mut self.program, &input.0, k, dim, order)?;
        Ok((View(values), View(indices)))
    }

    fn gather_nd(&mut self, data: &View, indices: &View) -> Result<View> {
        view(
            self.graph
                .gather_nd(&mut self.program, &data.0, &indices.0, 0),
        )
    }

    fn scatter_nd(&mut self, target: &View, indices: &View, updates: &View) -> Result<()> {
        Ok(self.graph.scatter_nd(
            &mut self.program,
            &target.0,
            &indices.0,
            &updates.0,
            ScatterOp::Replace,
        )?)
    }

    fn random(&mut self, distribution: &str, first: f64, second: f64, output: &View) -> Result<()> {
        let distribution = match distribution {
            "uniform" => Distribution::Uniform {
                min: first,
                max: second,
            },
            "normal" => Distribution::Normal {
                mean: first,
                std_dev: second,
            },
            _ => Distribution::Bernoulli { probability: first },
        };
        Ok(self
            .graph
            .random_with_output(&mut self.program, distribution, &output.0, None)?)
    }

    fn set_seed(&mut self, words: &View) -> Result<()> {
        Ok(self
            .graph
            .set_seed(&mut self.program, &Seed::new(&words.0, 0)?)?)
    }

    fn matmul(&mut self, a: &View, b: &View, dtype: Dtype, options: Keywords) -> Result<View> {
        let options: MatMulOptions = options::parse(&options)?;
        view(match dtype.0.element_type() {
            ty if ty == a.0.element_type() => {
                layers::batched_matmul(&self.graph, &mut self.program, &a.0, &b.0, &options)
            }
            ty => self
                .graph
                .matmul_as(&mut self.program, &a.0, &b.0, ty, &options),
        })
    }

    fn einsum(&mut self, equation: &str, operands: Vec<View>) -> Result<View> {
        let operands: Vec<_> = operands.into_iter().map(|operand| operand.0).collect();
        view(layers::einsum(
            &self.graph,
            &mut self.program,
            equation,
            &operands,
            &MatMulOptions::default(),
        ))
    }

    fn convolve(
        &mut self,
        direction: &str,
        operands: (View, View),
        geometry: Geometry,
        dtype: Dtype,
        options: Keywords,
    ) -> Result<View> {
        let ((a, b), (input, weights, stride, dilation, padding)) = (operands, geometry);
        let ([batch, _, field @ ..], [groups, out_channels, in_channels, kernel @ ..]) =
            (&input[..], &weights[..])
        else {
            return Err(invalid(
                "a convolution's operands have at least two dimensions",
            ));
        };
        let (before, after): (Vec<_>, Vec<_>) = padding.into_iter().unzip();
        let params = ConvParams::builder(a.0.element_type(), field, kernel)
            .output_type(dtype.0.element_type())
            .batch(*batch)
            .groups(*groups)
            .channels(*in_channels, *out_channels)
            .stride(&stride)
            .dilation(&dilation)
            .padding(&before, &after)
            .build()?;
        let (graph, program, options): (_, _, ConvOptions) =
            (&self.graph, &mut self.program, options::parse(&options)?);
        view(match direction {
            "forward" => {
                graph.convolution(program, &a.0, &b.0.reshape(&weights)?, &params, &options)
            }
            "input" => {
                graph.conv_input_gradient(program, &a.0, &b.0.reshape(&weights)?, &params, &options)
            }
            _ => graph.conv_weight_gradient(program, &a.0, &b.0, &params, &options),
        })
    }

    fn softmax(&mut self, input: &View, dim: usize, logarithm: bool) -> Result<View> {
        let softmax = if logarithm {
            layers::log_softmax
        } else {
            layers::softmax
        };
        view(softmax(&self.graph, &mut self.program, &input.0, dim))
    }

    /// `extent` is the number of groups, or the first dimension to normalise over.
    fn normalise(
        &mut self,
        kind: &str,
        input: &View,
        extent: usize,
        affine: (Option<View>, Option<View>),
        epsilon: f64,
    ) -> Result<View> {
        let norm = match kind {
            "layer" => layers::layer_norm,
            "rms" => layers::rms_norm,
            _ => layers::group_norm,
        };
        let affine = Affine {
            scale: affine.0.as_ref().map(View::as_ref),
            bias: affine.1.as_ref().map(View::as_ref),
        };
        view(norm(
            &self.graph,
            &mut self.program,
            &input.0,
            extent,
            affine,
            epsilon,
        ))
    }

    /// Each of `dims` is a kernel size, a stride and two pads.
    fn pool(
        &mut self,
        input: &View,
        average: bool,
        dims: Vec<(usize, usize, [usize; 2])>,
    ) -> Result<View> {
        let dims: Vec<_> = dims
            .into_iter()
            .map(|(kernel, stride, padding)| PoolDim {
                stride,
                padding,
                ..PoolDim::new(kernel)
            })
            .collect();
        let pooling = if average {
            Pooling::Average
        } else {
            Pooling::Max
        };
        view(layers::pool(
            &self.graph,
            &mut self.program,
            &input.0,
            pooling,
            &dims,
        ))
    }

    fn attention(
        &mut self,
        operands: [View; 3],
        mask: Option<View>,
        scale: Option<f64>,
    ) -> Result<View> {
        let mask = mask.as_ref().map(View::as_ref);
        view(layers::attention(
            &self.graph,
            &mut self.program,
            operands.each_ref().map(View::as_ref),
            mask,
            scale,
        ))
    }
}
