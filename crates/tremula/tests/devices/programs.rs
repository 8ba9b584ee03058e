//! Random programs, with aliasing views and control flow, against the reference interpreter.

use fastrand::Rng;
use tremula::ElementType::{self, Bool, Float, Half, I32};
use tremula::conv::ConvParams;
use tremula::options::{ConvOptions, MatMulOptions};
use tremula::{
    Expr, Function, ReduceOp, Reduction, Result, ScatterOp, Sequence, SortOrder, Tensor,
};

use crate::case::Case;

struct Programs {
    case: Case,
    rng: Rng,
    /// Every variable and result so far, newest last.
    pool: Vec<Tensor>,
    functions: Vec<Function>,
}

impl Programs {
    fn new_tensor(&mut self, ty: ElementType, shape: &[usize], writeable: bool) -> Result<Tensor> {
        let values: Vec<i32> = (0..shape.iter().product())
            .map(|_| self.rng.i32(-4..5))
            .collect();
        let bytes = || {
            values
                .iter()
                .flat_map(|&value| {
                    tremula::Scalar::from(value)
                        .to_bits(ty)
                        .to_le_bytes()
                        .into_iter()
                        .take(ty.size())
                })
                .collect::<Vec<_>>()
                .into()
        };
        let tensor = match self.rng.u8(..8) {
            0 | 1 if !writeable => {
                return self
                    .case
                    .constant_from_bytes(ty, shape, bytes(), "constant");
            }
            2 => self.case.variable(ty, shape, "unwritten")?,
            3 => {
                let variable = self.case.variable(ty, shape, "initialised")?;
                self.case.set_initial_bytes(&variable, bytes())?;
                variable
            }
            _ => self.case.input(ty, shape, values),
        };
        self.pool.push(tensor.clone());
        Ok(tensor)
    }

    fn rearranged(&mut self, mut view: Tensor) -> Result<Tensor> {
        while view.rank() > 0 && self.rng.u8(..3) == 0 {
            let dim = self.rng.usize(..view.rank());
            let (size, cut) = (view.shape()[dim], self.rng.usize(..view.shape()[dim]));
            view = match self.rng.u8(..5) {
                0 => view.reverse(dim),
                1 => view.sub_sample(2, dim),
                2 => Tensor::concat(&view.slices(&[cut..size, 0..cut], dim)?, dim),
                _ => view.dim_roll(dim, 0),
            }?;
        }
        Ok(view)
    }

    /// A view of this type and shape, most often of a recent result, so that chains form.
    fn view(&mut self, ty: ElementType, shape: &[usize], writeable: bool) -> Result<Tensor> {
        let count: usize = shape.iter().product();
        if !shape.is_empty() && self.rng.u8(..6) == 0 {
            let (dim, mut part) = (self.rng.usize(..shape.len()), shape.to_vec());
            part[dim] = 1;
            let first = self.view(ty, &part, writeable)?;
            part[dim] = shape[dim] - 1;
            let joined = match part[dim] == 0 || self.rng.bool() {
                true => first.broadcast_to(shape)?,
                false => Tensor::concat(&[first, self.view(ty, &part, writeable)?], dim)?,
            };
            if !writeable || joined.is_parallel_writeable() {
                return Ok(joined);
            }
        }
        for candidate in self
            .pool
            .clone()
            .into_iter()
            .rev()
            .filter(|tensor| tensor.element_type() == ty)
        {
            let view = self.rearranged(candidate)?;
            if view.num_elements() < count || self.rng.u8(..4) == 0 {
                continue;
            }
            if view.rank() == shape.len()
                && view
                    .shape()
                    .iter()
                    .zip(shape)
                    .all(|(size, wanted)| size >= wanted)
            {
                let starts = view
                    .shape()
                    .iter()
                    .zip(shape)
                    .map(|(size, wanted)| (self.rng.usize(..=size - wanted), wanted));
                return view.slice_dims(
                    &starts
                        .map(|(start, wanted)| start..start + wanted)
                        .collect::<Vec<_>>(),
                );
            }
            let start = self.rng.usize(..=view.num_elements() - count);
            return view
                .flatten()
                .slice(start..start + count, 0)?
                .reshape(shape);
        }
        self.new_tensor(ty, shape, writeable)
    }

    /// Small whole numbers, whose sums are exact in any order.
    fn tamed(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Tensor> {
        if self.rng.u8(..4) == 0 && ty == Float {
            let values: Vec<_> = (0..shape.iter().product())
                .map(|_| f32::from(self.rng.i8(-2..3)))
                .collect();
            return self.case.constant(shape, &values, "weights");
        }
        let wild = self.view(ty, shape, false)?;
        self.case.map(program, wild.cast(I32).clamp(-2, 2).cast(ty))
    }

    fn expr(&mut self, ty: ElementType, shape: &[usize]) -> Result<Expr> {
        let (a, b) = (self.view(ty, shape, false)?, self.view(ty, shape, false)?);
        let other = self.rng.choice([Float, Half, I32]).unwrap();
        Ok(match self.rng.u8(..8) {
            0 => a.relu(),
            1 => a * b - 1,
            2 => Expr::select(&a, -&b, a.lt(&b)),
            3 => self.view(other, shape, false)?.cast(ty),
            4 => a.into(),
            _ => a + b,
        })
    }

    fn operation(&mut self, program: &mut Sequence) -> Result<()> {
        let recent = self
            .pool
            .last()
            .filter(|_| self.rng.u8(..4) > 0)
            .map(|last| (last.element_type(), last.shape().to_vec()));
        let (ty, shape) = recent.unwrap_or_else(|| {
            let shape = (0..self.rng.usize(..4))
                .map(|_| self.rng.usize(1..7))
                .collect();
            (self.rng.choice([Float, Float, Half, I32]).unwrap(), shape)
        });
        let graph = (*self.case).clone();
        let dims: Vec<_> = (0..shape.len()).filter(|_| self.rng.bool()).collect();
        let result = match (self.rng.u8(..20), &shape[..], dims.first()) {
            (0 | 1, ..) => {
                return graph.copy(
                    program,
                    &self.view(ty, &shape, false)?,
                    &self.view(ty, &shape, true)?,
                );
            }
            (2 | 3, ..) => {
                return graph.map_with_output(
                    program,
                    self.expr(ty, &shape)?,
                    &self.view(ty, &shape, true)?,
                );
            }
            (4, ..) => return graph.fill(program, &self.view(ty, &shape, true)?, 3),
            (5, ..) => {
                let target = self.view(ty, &shape, true)?;
                return graph.scaled_add_to(program, &target, &self.view(ty, &shape, false)?, 2);
            }
            (6, ..) => graph.reduce(
                program,
                &self.view(ty, &shape, false)?,
                &dims,
                ReduceOp::Max,
            )?,
            (7, ..) => {
                let kept: Vec<_> = (0..shape.len())
                    .filter(|dim| !dims.contains(dim))
                    .map(|dim| shape[dim])
                    .collect();
                let (input, output) = (
                    self.tamed(program, ty, &shape)?,
                    self.view(ty, &kept, true)?,
                );
                return graph.reduce_with_output(
                    program,
                    &input,
                    &dims,
                    Reduction::new(ReduceOp::Add).update(self.rng.bool()),
                    &output,
                );
            }
            (8 | 9, &[m, k], _) if ty != I32 => {
                let n = self.rng.usize(1..20);
                let (a, b) = (
                    self.tamed(program, ty, &[m, k])?,
                    self.tamed(program, ty, &[k, n])?,
                );
                if self.rng.u8(..3) == 0 {
                    return graph.matmul_with_output(
                        program,
                        &a,
                        &b,
                        &MatMulOptions::default(),
                        &self.view(ty, &[m, n], true)?,
                    );
                }
                graph.matmul(program, &a, &b, &MatMulOptions::default())?
            }
            (8..11, &[batch, channels, width], _) if ty != I32 => {
                let params = ConvParams::builder(ty, &[width], &[3])
                    .batch(batch)
                    .channels(channels, self.rng.usize(1..10))
                    .padding(&[1], &[1])
                    .build()?;
                let (input, weights) = (
                    self.tamed(program, ty, &shape)?,
                    self.tamed(program, ty, &params.weights_shape())?,
                );
                graph.convolution(program, &input, &weights, &params, &ConvOptions::default())?
            }
            (11, _, Some(&dim)) => graph.gather(
                program,
                &self.view(ty, &shape, false)?,
                &self.view(I32, &[3], false)?,
                dim,
            )?,
            (12, _, Some(&dim)) => {
                let (target, indices) =
                    (self.view(ty, &shape, true)?, self.view(I32, &shape, false)?);
                let op = self
                    .rng
                    .choice([ScatterOp::Replace, ScatterOp::Max])
                    .unwrap();
                return graph.scatter_elements(
                    program,
                    &target,
                    &indices,
                    &self.view(ty, &shape, false)?,
                    dim,
                    op,
                );
            }
            (13, _, Some(&dim)) => graph.sort(
                program,
                &self.view(ty, &shape, false)?,
                dim,
                SortOrder::Descending,
            )?,
            (14, _, Some(&dim)) => graph.scan(
                program,
                &self.view(ty, &shape, false)?,
                dim,
                ReduceOp::Min,
                self.rng.bool(),
            )?,
            (15, ..) => graph.duplicate(program, &self.view(ty, &shape, false)?)?,
            _ => graph.map(program, self.expr(ty, &shape)?)?,
        };
        self.pool.push(result);
        Ok(())
    }

    fn control(&mut self, program: &mut Sequence, depth: usize) -> Result<()> {
        let (graph, body) = ((*self.case).clone(), self.sequence(depth)?);
        let scalar = self.view(I32, &[], false)?;
        match self.rng.u8(..6) {
            0 => graph.if_else(program, &scalar, &body, &self.sequence(depth)?),
            1 => graph.switch(
                program,
                &scalar,
                &[(0, body), (2, self.sequence(depth)?)],
                &Sequence::new(),
            ),
            2 => {
                let (left, proceed) = (
                    graph.map(program, scalar.clamp(0, 3))?,
                    graph.variable(Bool, &[], "proceed")?,
                );
                let mut condition = self.sequence(0)?;
                graph.map_many_with_outputs(
                    &mut condition,
                    &[left.gt(0), &left - 1],
                    &[&proceed, &left],
                )?;
                graph.repeat_while_true(program, &condition, &proceed, &body)
            }
            3 => {
                self.functions.push(Function::new(&body));
                (0..2).try_for_each(|_| {
                    graph.call(program, self.rng.choice(&self.functions).unwrap())
                })
            }
            _ => graph.repeat(program, self.rng.u64(..4), &body),
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Sequence> {
        let mut program = Sequence::new();
        for _ in 0..self.rng.usize(1..4 + 2 * depth) {
            match depth.checked_sub(1) {
                Some(depth) if self.rng.u8(..6) == 0 => self.control(&mut program, depth)?,
                _ => self.operation(&mut program)?,
            }
        }
        Ok(program)
    }
}

/// `TREMULA_FUZZ_SEEDS=FIRST..END` tries other seeds.
#[test]
fn random_programs_equal_the_reference() {
    let seeds = std::env::var("TREMULA_FUZZ_SEEDS").unwrap_or("0..300".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut maker = Programs {
            case: Case::new().0,
            rng: Rng::with_seed(seed),
            pool: Vec::new(),
            functions: Vec::new(),
        };
        maker.case.label = format!("seed {seed}");
        let programs: Vec<_> = (0..maker.rng.usize(1..3))
            .map(|_| maker.sequence(2).unwrap())
            .collect();
        let runs: Vec<_> = (0..maker.rng.usize(1..4))
            .map(|_| maker.rng.usize(..programs.len()))
            .collect();
        // What the host cannot see may be fused away, so most tensors stay hidden.
        let mut outputs = Vec::from_iter(maker.pool.last().cloned());
        for tensor in maker.pool.clone() {
            if maker.rng.u8(..5) == 0 {
                outputs.push(maker.rearranged(tensor).unwrap());
            }
        }
        maker
            .case
            .expect_reference(&programs, &runs, &Vec::from_iter(&outputs));
    }
}
