//! Tensor views, under the Python class that gives them NumPy's manners.

use pyo3::prelude::*;
use tremula::layers::{self, PadMode};
use tremula::{ElementType, Tensor};

use crate::error::{Result, invalid};

#[pyclass(frozen, from_py_object, module = "tremula._native")]
#[derive(Clone)]
pub struct View(pub Tensor);

pub fn view(tensor: tremula::Result<Tensor>) -> Result<View> {
    Ok(View(tensor?))
}

impl AsRef<Tensor> for View {
    fn as_ref(&self) -> &Tensor {
        &self.0
    }
}

#[pymethods]
impl View {
    fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    fn is_bool(&self) -> bool {
        self.0.element_type() == ElementType::Bool
    }

    fn is_strided(&self) -> bool {
        self.0.is_empty() || self.0.strided().is_some()
    }

    fn reshape(&self, shape: Vec<usize>) -> Result<View> {
        view(self.0.reshape(&shape))
    }

    fn dim_shuffle(&self, permutation: Vec<usize>) -> Result<View> {
        view(self.0.dim_shuffle(&permutation))
    }

    fn slice(&self, start: usize, end: usize, stride: usize, dim: usize) -> Result<View> {
        view(self.0.slice(start..end, dim)?.sub_sample(stride, dim))
    }

    fn reverse(&self, dim: usize) -> Result<View> {
        view(self.0.reverse(dim))
    }

    fn broadcast_to(&self, shape: Vec<usize>) -> Result<View> {
        view(self.0.broadcast_to(&shape))
    }

    /// Dimension `dim` becomes two: the window, and the place in it.
    fn windows(&self, size: usize, dim: usize) -> Result<View> {
        view(self.0.windows(size, 1, 1, dim))
    }

    fn pad(
        &self,
        before: usize,
        after: usize,
        mode: &str,
        value: &View,
        dim: usize,
    ) -> Result<View> {
        let mode = match mode {
            "constant" => PadMode::Constant(&value.0),
            "edge" => PadMode::Edge,
            "reflect" => PadMode::Reflect,
            "wrap" => PadMode::Wrap,
            _ => {
                return Err(invalid(format_args!(
                    "pad: the modes are constant, edge, reflect and wrap, not {mode:?}"
                )));
            }
        };
        view(layers::pad(&self.0, dim, [before, after], mode))
    }

    #[staticmethod]
    fn concat(views: Vec<View>, dim: usize) -> Result<View> {
        view(Tensor::concat(&views, dim))
    }
}
