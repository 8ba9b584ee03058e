//! Random views of a growing pool of tensors, which therefore alias each other often.

use fastrand::Rng;
use tremula::ElementType::{self, I32, U32};
use tremula::{Result, Tensor};

use crate::case::{Case, encoded};

pub struct Pool {
    pub case: Case,
    pub rng: Rng,
    /// Every variable and result so far, newest last.
    pub tensors: Vec<Tensor>,
    /// A view is disturbed once in this many chances. The calmer, the more the passes find to do.
    pub calm: u8,
}

impl Pool {
    pub fn one_in(&mut self, chances: u8) -> bool {
        self.rng.u8(..chances) == 0
    }

    /// Small whole numbers in a constant, or in a variable that got them in any way.
    pub fn fresh(&mut self, ty: ElementType, shape: &[usize], writeable: bool) -> Result<Tensor> {
        let values: Vec<_> = (0..shape.iter().product())
            .map(|_| self.rng.i32(-4..5))
            .collect();
        match self.rng.u8(..9) {
            0 | 1 if !writeable => {
                self.case
                    .constant_from_bytes(ty, shape, encoded(ty, values).into(), "constant")
            }
            2 => self.case.variable(ty, shape, "unwritten"),
            3 => {
                let variable = self.case.variable(ty, shape, "initialised")?;
                self.case
                    .set_initial_bytes(&variable, encoded(ty, values).into())?;
                Ok(variable)
            }
            4 if ty == I32 => self.case.input(U32, shape, values).reinterpret(I32),
            _ => Ok(self.case.input(ty, shape, values)),
        }
    }

    pub fn rearranged(&mut self, mut view: Tensor) -> Result<Tensor> {
        while view.rank() > 0 && self.one_in(self.calm) {
            let dim = self.rng.usize(..view.rank());
            let (size, cut) = (view.shape()[dim], self.rng.usize(..view.shape()[dim]));
            view = match self.rng.u8(..8) {
                0 => view.reverse(dim),
                1 => view.sub_sample(2, dim),
                2 => Tensor::concat(&view.slices(&[cut..size, 0..cut], dim)?, dim),
                3 if size > 2 => view.windows(2, self.rng.usize(1..3), 1, dim),
                4 => view.upsample(2, dim),
                _ => view.dim_roll(dim, 0),
            }?;
        }
        Ok(view)
    }

    /// A view of this type and shape, most often of a recent result, so that chains form.
    pub fn view(&mut self, ty: ElementType, shape: &[usize], writeable: bool) -> Result<Tensor> {
        let usable = |view: &Tensor| !writeable || view.is_parallel_writeable();
        if !shape.is_empty() && self.one_in(2 * self.calm) {
            let (dim, mut part) = (self.rng.usize(..shape.len()), shape.to_vec());
            let cut = if self.rng.bool() {
                1
            } else {
                self.rng.usize(1..=shape[dim])
            };
            part[dim] = cut;
            let first = self.view(ty, &part, writeable)?;
            part[dim] = shape[dim] - cut;
            let joined = match part[dim] == 0 || cut == 1 && self.rng.bool() {
                true => first.broadcast_to(shape)?,
                false => Tensor::concat(&[first, self.view(ty, &part, writeable)?], dim)?,
            };
            if usable(&joined) {
                return Ok(joined);
            }
        }
        for candidate in self.tensors.clone().into_iter().rev() {
            let candidate = self.rearranged(candidate)?;
            if candidate.element_type() == ty
                && !self.one_in(4)
                && let Some(view) = self.part(&candidate, shape)?.filter(usable)
            {
                return Ok(view);
            }
        }
        let tensor = self.fresh(ty, shape, writeable)?;
        self.tensors.push(tensor.clone());
        Ok(tensor)
    }

    /// A box of `whole` if it holds one of this shape, or else a run of its elements.
    fn part(&mut self, whole: &Tensor, shape: &[usize]) -> Result<Option<Tensor>> {
        let count: usize = shape.iter().product();
        let sizes = || whole.shape().iter().zip(shape);
        if whole.rank() == shape.len() && sizes().all(|(size, wanted)| size >= wanted) {
            let range = |(size, wanted): (&usize, &usize)| {
                let start = self.rng.usize(..=size - wanted);
                start..start + wanted
            };
            return whole
                .slice_dims(&sizes().map(range).collect::<Vec<_>>())
                .map(Some);
        }
        let Some(spare) = whole.num_elements().checked_sub(count) else {
            return Ok(whole.broadcast_to(shape).ok());
        };
        let start = self.rng.usize(..=spare);
        whole
            .flatten()
            .slice(start..start + count, 0)?
            .reshape(shape)
            .map(Some)
    }
}
