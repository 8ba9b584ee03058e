//! Random programs with aliasing views and control flow. Every sum in them is of small whole
//! numbers, so every engine must give exactly the same values.

use fastrand::Rng;
use tremula::ElementType::{self, BFloat16, Bool, Float, Half, I8, I32, U32};
use tremula::conv::{ConvParams, ConvTask, Direction};
use tremula::options::{ConvOptions, MapOptions, MatMulOptions, MultiConvOptions};
use tremula::{
    ComputeSet, Expr, Function, Graph, ReduceOp, Reduction, Result, ScatterOp, Sequence, SortOrder,
    Tensor, Vertex,
};

use super::for_seeds;
use super::views::Pool;
use crate::case::{Case, THREAD_COUNTS, assert_agree};

const TYPES: [ElementType; 9] = [Float, Float, Float, Float, Half, BFloat16, I32, I32, I8];

struct Maker {
    pool: Pool,
    graph: Graph,
    /// Whether tensors are large enough to be shared between threads and cut into blocks.
    large: bool,
    /// Variables that only ever hold small whole numbers, so that products can read and pack them.
    weights: Vec<Tensor>,
    functions: Vec<Function>,
}

impl Maker {
    fn new(mut rng: Rng, large: bool) -> Self {
        let mut case = Case::new().0;
        case.lends = rng.u8(..3) == 0;
        let calm = rng.choice([3, 6, 30]).unwrap();
        Self {
            graph: case.clone(),
            pool: Pool {
                case,
                rng,
                tensors: Vec::new(),
                calm,
            },
            large,
            weights: Vec::new(),
            functions: Vec::new(),
        }
    }

    fn shape(&mut self) -> Vec<usize> {
        let rng = &mut self.pool.rng;
        if !self.large {
            return (0..rng.usize(..5)).map(|_| rng.usize(1..7)).collect();
        }
        let mut size = |_| {
            if rng.bool() {
                1 << rng.usize(..7)
            } else {
                rng.usize(1..40)
            }
        };
        let mut shape: Vec<_> = (0..size(0) % 3 + 1).map(size).collect();
        let rest = rng.usize(15_000..120_000).div_ceil(shape.iter().product());
        shape.insert(rng.usize(..=shape.len()), rest);
        shape
    }

    fn read(&mut self, ty: ElementType, shape: &[usize]) -> Result<Tensor> {
        self.pool.view(ty, shape, false)
    }

    fn target(&mut self, ty: ElementType, shape: &[usize]) -> Result<Tensor> {
        self.pool.view(ty, shape, true)
    }

    /// Small whole numbers, whose sums are exact in any order.
    fn tamed(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let tame = |wild: &Tensor| wild.cast(I32).clamp(-2, 2).cast(ty);
        let count = shape.iter().product();
        let fits = |known: &&Tensor| known.element_type() == ty && known.num_elements() >= count;
        match (self.pool.rng.u8(..8), self.weights.iter().rfind(fits)) {
            (0, _) => self.pool.fresh(ty, shape, false),
            (1 | 2, Some(known)) => known.flatten().slice(..count, 0)?.reshape(shape),
            (1 | 2, None) => {
                self.weights.push(self.pool.fresh(ty, shape, true)?);
                Ok(self.weights[self.weights.len() - 1].clone())
            }
            (3, _) => {
                let wild = self.target(ty, shape)?;
                self.graph.map_with_output(program, tame(&wild), &wild)?;
                Ok(wild)
            }
            _ => {
                let wild = self.read(ty, shape)?;
                self.graph.map(program, tame(&wild))
            }
        }
    }

    fn expr(&mut self, ty: ElementType, shape: &[usize]) -> Result<Expr> {
        let (a, b) = (self.read(ty, shape)?, self.read(ty, shape)?);
        Ok(match self.pool.rng.u8(..9) {
            0 => a.relu(),
            1 => a * b - 1,
            2 => Expr::select(&a, -&b, a.lt(&b)),
            3 => {
                let other = self.pool.rng.choice(TYPES).unwrap();
                self.read(other, shape)?.cast(ty)
            }
            4 => a.into(),
            5 => a.max(self.read(ty, &shape[shape.len().saturating_sub(1)..])?),
            _ => a + b,
        })
    }

    /// Adds one operation, most often on the type and shape of the last result.
    fn operation(&mut self, program: &mut Sequence) -> Result<()> {
        let least = if self.large { 10_000 } else { 0 };
        let recent = self
            .pool
            .tensors
            .iter()
            .rfind(|last| last.num_elements() >= least);
        let (ty, shape) = match recent.cloned().filter(|_| !self.pool.one_in(5)) {
            Some(last) => (last.element_type(), last.shape().to_vec()),
            None => (self.pool.rng.choice(TYPES).unwrap(), self.shape()),
        };
        let dims: Vec<_> = (0..shape.len()).filter(|_| self.pool.rng.bool()).collect();
        let results = match (self.pool.rng.u8(..20), dims.first()) {
            (0..4, _) => self.write(program, ty, &shape).map(|()| Vec::new())?,
            (4..8, _) => self.reduction(program, ty, &shape, &dims)?,
            (8..11, _) if ty.is_float() && shape.len() >= 2 => self.product(program, ty, &shape)?,
            (11..13, Some(&dim)) => self.movement(program, ty, &shape, dim)?,
            _ => self.map(program, ty, &shape)?,
        };
        self.pool.tensors.extend(results);
        Ok(())
    }

    fn map(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Vec<Tensor>> {
        let (graph, expr) = (self.graph.clone(), self.expr(ty, shape)?);
        Ok(match self.pool.rng.u8(..16) {
            0 | 1 => vec![graph.duplicate(program, &self.read(ty, shape)?)?],
            2 => graph.map_many(program, &[&expr + 1, self.expr(ty, shape)?, expr])?,
            3 => {
                let unfused = MapOptions::default().enable_generate_codelet(false);
                vec![graph.with_map_options(unfused).map(program, expr)?]
            }
            4 if ty == I32 => vec![graph.map(program, expr.cast(U32) >> 1)?.reinterpret(I32)?],
            _ => vec![graph.map(program, expr)?],
        })
    }

    /// Changes what is there already.
    fn write(&mut self, program: &mut Sequence, ty: ElementType, shape: &[usize]) -> Result<()> {
        let (graph, target) = (self.graph.clone(), self.target(ty, shape)?);
        let weights = self.pool.rng.choice(&self.weights).cloned();
        match (self.pool.rng.u8(..12), weights) {
            (0..3, _) => graph.copy(program, &self.read(ty, shape)?, &target),
            (3, _) => graph.fill(program, &target, 3),
            (4, _) => graph.scaled_add_to(program, &target, &self.read(ty, shape)?, 2),
            (5 | 6, Some(weights)) => {
                graph.map_with_output(program, (1 - &weights).clamp(-4, 4), &weights)
            }
            (7, _) => {
                let (other, value) = (self.target(ty, shape)?, self.expr(ty, shape)?);
                match other.overlaps(&target) {
                    true => Ok(()),
                    false => graph.map_many_with_outputs(
                        program,
                        &[value, (&target).into()],
                        &[target, other],
                    ),
                }
            }
            (8, _) if ty == Float => self.vertices(program, &target),
            _ => graph.map_with_output(program, self.expr(ty, shape)?, &target),
        }
    }

    /// Two vertices that each add half of some view to half of `target`.
    fn vertices(&mut self, program: &mut Sequence, target: &Tensor) -> Result<()> {
        let (source, count) = (self.read(Float, target.shape())?, target.num_elements());
        let mut set = ComputeSet::new("add");
        for half in [0..count / 2, count / 2..count] {
            let add = Vertex::from_fn(|fields| {
                let pairs = fields
                    .output::<f32>("to")?
                    .iter_mut()
                    .zip(fields.input::<f32>("from")?);
                pairs.for_each(|(to, from)| *to += from);
                Ok(())
            });
            let add = add.input("from", &source.flatten().slice(half.clone(), 0)?);
            let to = target.flatten().slice(half, 0)?;
            set.add(if self.pool.rng.bool() {
                add.in_out("to", &to)
            } else {
                add.output("to", &to)
            });
        }
        if source.overlaps(target) {
            Ok(())
        } else {
            self.graph.execute(program, &set)
        }
    }

    fn reduction(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
        dims: &[usize],
    ) -> Result<Vec<Tensor>> {
        let graph = self.graph.clone();
        // Rows, as a softmax or a normalisation has them, are the likeliest to be chained.
        let rows = Vec::from_iter(self.pool.rng.usize(..=shape.len()).max(1)..shape.len());
        let dims = if self.pool.rng.bool() { dims } else { &rows };
        let op = self
            .pool
            .rng
            .choice([ReduceOp::Max, ReduceOp::Add, ReduceOp::SquareAdd])
            .unwrap();
        let op = if ty == I8 { ReduceOp::Min } else { op };
        let is_sum = matches!(op, ReduceOp::Add | ReduceOp::SquareAdd);
        let input = if is_sum {
            self.tamed(program, ty, shape)?
        } else {
            self.read(ty, shape)?
        };
        if self.pool.one_in(4) {
            let kept = (0..shape.len()).filter(|dim| !dims.contains(dim));
            let output = self.target(ty, &kept.map(|dim| shape[dim]).collect::<Vec<_>>())?;
            let how = Reduction::new(op).update(is_sum && self.pool.rng.bool());
            graph.reduce_with_output(program, &input, dims, how, &output)?;
            return Ok(Vec::new());
        }
        let mut results = vec![graph.reduce(program, &input, dims, op)?];
        if self.pool.rng.bool() {
            let scaled = graph.map(program, &results[0] * 2)?.expand(dims)?;
            results.push(graph.map(program, self.read(ty, shape)? - scaled)?);
        }
        Ok(results)
    }

    fn product(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Vec<Tensor>> {
        // A result may be only a few times larger than its operand, or sizes would run away.
        let (depth, most) = (shape[shape.len() - 1], if self.large { 70 } else { 20 });
        let columns = self
            .pool
            .rng
            .usize(1..most)
            .min(if self.large { 2 * depth } else { most });
        if shape.len() > 3 || shape.len() == 3 && self.pool.rng.bool() {
            return self.convolutions(program, ty, shape);
        }
        let (graph, options) = (self.graph.clone(), &MatMulOptions::default());
        let (batch, rows) = (&shape[..shape.len() - 2], shape[shape.len() - 2]);
        let columns = columns.min(4 * rows);
        let a = self.tamed(program, ty, shape)?;
        let b = match self.pool.rng.bool() {
            true => self.tamed(program, ty, &[batch, &[depth, columns]].concat())?,
            false => self
                .tamed(program, ty, &[batch, &[columns, depth]].concat())?
                .transpose()?,
        };
        // Taming one operand in place may have changed the other, but only to other tame values.
        let result = [batch, &[rows, columns]].concat();
        match self.pool.rng.u8(..6) {
            0 => graph.matmul_with_output(program, &a, &b, options, &self.target(ty, &result)?)?,
            1 => graph.matmul_acc(program, &self.target(ty, &result)?, 2, &a, &b, options)?,
            _ => return Ok(vec![graph.matmul(program, &a, &b, options)?]),
        }
        Ok(Vec::new())
    }

    /// One or two passes of a convolution whose input has this shape, as one call.
    fn convolutions(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
    ) -> Result<Vec<Tensor>> {
        let (rng, field) = (&mut self.pool.rng, &shape[2..]);
        let groups = rng
            .choice([1, 1, 2, shape[1]])
            .filter(|groups| shape[1].is_multiple_of(*groups))
            .unwrap_or(1);
        let channels = shape[1] / groups;
        let most = (2 * channels)
            .min(24)
            .min(shape[0] * field.iter().product::<usize>());
        let mut each =
            |choices: &[usize]| Vec::from_iter(field.iter().map(|_| *rng.choice(choices).unwrap()));
        let (kernel, stride, after) = (
            each(&[1, 2, 3, 3, 3]),
            each(&[1, 1, 1, 2]),
            each(&[1, 1, 2]),
        );
        let params = ConvParams::builder(ty, field, &kernel)
            .batch(shape[0])
            .groups(groups)
            .channels(channels, rng.usize(1..=most))
            .stride(&stride)
            .padding(&Vec::from_iter(kernel.iter().map(|size| size / 2)), &after)
            .build()?;
        let (mut tasks, mut operands) = (Vec::new(), Vec::new());
        for _ in 0..1 + usize::from(self.pool.one_in(4)) {
            let direction = Direction::ALL[self.pool.rng.usize(..6).saturating_sub(3)];
            let task = ConvTask::new(direction, &params, &ConvOptions::default())?;
            let [first, second, _] = task.shapes();
            operands.push([
                self.tamed(program, ty, &first)?,
                self.tamed(program, ty, &second)?,
            ]);
            tasks.push(task);
        }
        self.graph
            .multi_convolution(program, &tasks, &operands, &MultiConvOptions::default())
    }

    fn movement(
        &mut self,
        program: &mut Sequence,
        ty: ElementType,
        shape: &[usize],
        dim: usize,
    ) -> Result<Vec<Tensor>> {
        let (graph, input) = (self.graph.clone(), self.read(ty, shape)?);
        let k = self.pool.rng.usize(1..=shape[dim]);
        Ok(vec![match self.pool.rng.u8(..6) {
            0 => graph.gather(program, &input, &self.read(I32, &[k])?, dim)?,
            1 => graph.gather_elements(program, &input, &self.read(I32, shape)?, dim)?,
            2 => {
                graph
                    .top_k(program, &input, k, dim, SortOrder::Descending)?
                    .0
            }
            3 => graph.scan(program, &input, dim, ReduceOp::Min, self.pool.rng.bool())?,
            _ => {
                let (target, indices) = (self.target(ty, shape)?, self.read(I32, shape)?);
                let op = self
                    .pool
                    .rng
                    .choice([ScatterOp::Replace, ScatterOp::Max])
                    .unwrap();
                graph.scatter_elements(program, &target, &indices, &input, dim, op)?;
                return Ok(Vec::new());
            }
        }])
    }

    fn control(&mut self, program: &mut Sequence, depth: usize) -> Result<()> {
        let (graph, body) = (self.graph.clone(), self.sequence(depth)?);
        let scalar = self.read(I32, &[])?;
        match self.pool.rng.u8(..6) {
            0 => graph.if_else(program, &scalar, &body, &self.sequence(depth)?),
            1 => graph.switch(
                program,
                &scalar,
                &[(0, body), (2, self.sequence(depth)?)],
                &Sequence::new(),
            ),
            2 => {
                let left = graph.map(program, scalar.clamp(0, 3))?;
                let proceed = graph.variable(Bool, &[], "proceed")?;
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
                for _ in 0..self.pool.rng.usize(1..3) {
                    graph.call(program, self.pool.rng.choice(&self.functions).unwrap())?;
                    self.operation(program)?;
                }
                Ok(())
            }
            _ => graph.repeat(program, self.pool.rng.u64(..4), &body),
        }
    }

    fn sequence(&mut self, depth: usize) -> Result<Sequence> {
        let mut program = Sequence::new();
        for _ in 0..self.pool.rng.usize(1..4 + 3 * depth) {
            match depth.checked_sub(1) {
                Some(depth) if self.pool.one_in(7) => self.control(&mut program, depth)?,
                _ => self.operation(&mut program)?,
            }
        }
        Ok(program)
    }

    /// Programs, the order to run them in, and the views to compare.
    fn finish(&mut self) -> (Vec<Sequence>, Vec<usize>, Vec<Tensor>) {
        let count = self.pool.rng.usize(1..3);
        let programs = (0..count).map(|_| self.sequence(2).unwrap()).collect();
        let runs = (0..self.pool.rng.usize(1..4))
            .map(|_| self.pool.rng.usize(..count))
            .collect();
        // What the host cannot see may be fused away, so most tensors stay hidden.
        let mut outputs = Vec::from_iter(self.pool.tensors.last().cloned());
        for tensor in self.pool.tensors.clone() {
            if self.pool.one_in(6) {
                outputs.push(self.pool.rearranged(tensor).unwrap());
            }
        }
        (programs, runs, outputs)
    }
}

#[test]
fn small_programs_equal_the_reference_on_every_device() {
    for_seeds(0..400, |rng| {
        let mut maker = Maker::new(rng, false);
        let (programs, runs, outputs) = maker.finish();
        maker
            .pool
            .case
            .expect_reference(&programs, &runs, &Vec::from_iter(&outputs));
    });
}

#[test]
fn large_programs_give_one_result_on_any_threads() {
    for_seeds(0..16, |rng| {
        let mut maker = Maker::new(rng, true);
        let (programs, runs, outputs) = maker.finish();
        let (case, outputs) = (&mut maker.pool.case, Vec::from_iter(&outputs));
        case.setups = THREAD_COUNTS;
        // The reference is so slow that the unoptimised engine mostly stands in for it.
        if maker.pool.rng.u8(..8) == 0 {
            return case.expect_reference(&programs, &runs, &outputs);
        }
        let results = case.results(&programs, &runs, &outputs);
        for (name, got) in &results[..3] {
            assert_agree(name, got, &results[3].1, 0.0);
        }
    });
}
