//! From tensors to strided views, through a temporary where strides cannot describe them.

use tremula_graph::ir::{Axis, Region};
use tremula_graph::{ElementType, Result, Tensor};

use super::Lowering;
use crate::ir::{BufferId, Op, Step, View};

fn strided(tensor: &Tensor) -> Option<View> {
    let strided = tensor.strided()?;
    Some(View {
        buffer: BufferId(strided.variable.index()),
        ty: tensor.element_type(),
        offset: strided.offset,
        shape: tensor.shape().into(),
        strides: strided.strides[..].into(),
    })
}

/// A region where it lies in its variable, and where it lies in a row-major copy of its tensor.
pub(super) fn both_ends(region: &Region, copy: BufferId, ty: ElementType) -> (View, View) {
    let view = |buffer, offset, stride: fn(&Axis) -> isize| View {
        buffer,
        ty,
        offset,
        shape: region.axes.iter().map(|axis| axis.size).collect(),
        strides: region.axes.iter().map(stride).collect(),
    };
    let variable = view(BufferId(region.variable.index()), region.offset, |axis| {
        axis.stride
    });
    (
        variable,
        view(copy, region.position, |axis| axis.step as isize),
    )
}

pub(super) fn copy(source: View, destination: View) -> Step {
    Step::new(Op::Copy, vec![source], vec![destination])
}

/// What is written through a temporary is copied out after the next step that is emitted.
impl Lowering<'_> {
    pub(super) fn read(&mut self, tensor: &Tensor) -> Result<View> {
        if let Some(view) = strided(tensor) {
            return Ok(view);
        }
        // Only the distinct elements of a broadcast are copied.
        let mut core = tensor.clone();
        for dim in (0..tensor.rank()).filter(|&dim| tensor.shape()[dim] > 1) {
            let first = core.slice(..1, dim)?;
            if first
                .broadcast_to(core.shape())
                .is_ok_and(|all| all.regions() == core.regions())
            {
                core = first;
            }
        }
        Ok(View {
            shape: tensor.shape().into(),
            ..self.read_dense(&core)
        })
    }

    pub(super) fn read_all<'t>(
        &mut self,
        tensors: impl IntoIterator<Item = &'t Tensor>,
    ) -> Result<Vec<View>> {
        tensors
            .into_iter()
            .map(|tensor| self.read(tensor))
            .collect()
    }

    /// A view in row-major order with no gaps.
    pub(super) fn read_dense(&mut self, tensor: &Tensor) -> View {
        if let Some(view) = strided(tensor).filter(|_| tensor.is_contiguous()) {
            return view;
        }
        // Several readers share one concatenation, so that its pieces can be produced in place.
        if let Some(&(buffer, made_at)) = self.gathered.get(tensor.regions())
            && self.straight_from <= made_at
            && tensor
                .regions()
                .iter()
                .all(|region| self.written_at[region.variable.index()] <= made_at)
        {
            return View::dense(buffer, tensor.element_type(), tensor.shape());
        }
        let view = self
            .module
            .add_temporary(tensor.element_type(), tensor.shape());
        self.module.buffers[view.buffer.0].assembled = true;
        if tensor.regions().len() > 1 {
            self.gathered.insert(
                tensor.regions().to_vec(),
                (view.buffer, self.module.steps.len()),
            );
        }
        self.gather(tensor, view.buffer);
        view
    }

    /// Copies a tensor into a buffer, in row-major order.
    pub(super) fn gather(&mut self, tensor: &Tensor, buffer: BufferId) {
        let pending = std::mem::take(&mut self.pending);
        for region in tensor.regions() {
            let (source, destination) = both_ends(region, buffer, tensor.element_type());
            self.emit(copy(source, destination));
        }
        self.pending = pending;
    }

    /// The copies that fill a tensor from a buffer in row-major order.
    pub(super) fn spread(tensor: &Tensor, buffer: BufferId) -> impl Iterator<Item = Step> {
        tensor.regions().iter().map(move |region| {
            let (destination, source) = both_ends(region, buffer, tensor.element_type());
            copy(source, destination)
        })
    }

    pub(super) fn write(&mut self, tensor: &Tensor) -> View {
        strided(tensor).unwrap_or_else(|| self.write_dense(tensor))
    }

    pub(super) fn write_dense(&mut self, tensor: &Tensor) -> View {
        strided(tensor)
            .filter(|_| tensor.is_contiguous())
            .unwrap_or_else(|| {
                let view = self
                    .module
                    .add_temporary(tensor.element_type(), tensor.shape());
                self.pending.extend(Self::spread(tensor, view.buffer));
                view
            })
    }

    pub(super) fn update(&mut self, tensor: &Tensor) -> View {
        strided(tensor).unwrap_or_else(|| self.update_dense(tensor))
    }

    pub(super) fn update_dense(&mut self, tensor: &Tensor) -> View {
        let view = self.write_dense(tensor);
        if self.module.buffers[view.buffer.0].is_temporary() {
            self.gather(tensor, view.buffer);
        }
        view
    }
}
