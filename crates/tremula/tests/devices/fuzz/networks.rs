//! Random networks on real numbers, for the passes that match whole layers and may round
//! differently. Their layers are broken up at random: the host reads a value from the middle of
//! one, a later layer uses it too, or its weights can change.

use fastrand::Rng;
use tremula::ElementType::Float;
use tremula::conv::ConvParams;
use tremula::layers::{self, Affine, PadMode, PoolDim, Pooling};
use tremula::options::{ConvOptions, MatMulOptions, Pass};
use tremula::{Expr, Graph, Result, Sequence, Tensor};

use super::for_seeds;
use crate::case::{Case, THREAD_COUNTS, assert_agree};

/// Ten times the bound for one product, since errors add up over the layers.
const TOLERANCE: f64 = 1e-4;

struct Network {
    case: Case,
    graph: Graph,
    program: Sequence,
    rng: Rng,
    values: Vec<Tensor>,
}

impl Network {
    fn noise(&mut self, shape: &[usize], scale: f32) -> Vec<f32> {
        (0..shape.iter().product())
            .map(|_| (2.0 * self.rng.f32() - 1.0) * scale)
            .collect()
    }

    fn parameter(&mut self, shape: &[usize], scale: f32) -> Result<Tensor> {
        let values = self.noise(shape, scale);
        match self.rng.u8(..6) {
            0 => Ok(self.case.input(Float, shape, values)),
            _ => self.graph.constant(shape, &values, "parameter"),
        }
    }

    fn keep(&mut self, value: Tensor) -> Tensor {
        self.values.push(value.clone());
        value
    }

    fn map(&mut self, expr: Expr) -> Result<Tensor> {
        let value = self.graph.map(&mut self.program, expr)?;
        Ok(self.keep(value))
    }

    fn matmul(&mut self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let options = MatMulOptions::default();
        let value = layers::batched_matmul(&self.graph, &mut self.program, a, b, &options)?;
        Ok(self.keep(value))
    }

    /// An earlier value that is like `x` in every dimension but `free`.
    fn earlier(&mut self, x: &Tensor, free: Option<usize>) -> Tensor {
        let alike = |other: &&Tensor| {
            let agrees = |dim| Some(dim) == free || other.shape()[dim] == x.shape()[dim];
            other.rank() == x.rank() && (0..x.rank()).all(agrees)
        };
        let candidates = Vec::from_iter(self.values.iter().filter(alike));
        self.rng.choice(candidates).unwrap_or(x).clone()
    }

    /// Any few of a scale, a bias, an activation and a shortcut.
    fn finish_layer(&mut self, mut x: Tensor, channels: usize) -> Result<Tensor> {
        let mut bias = None;
        for _ in 0..self.rng.usize(..5) {
            // A parameter mostly varies along the channels alone, but any dimensions will do.
            let is_usual = self.rng.u8(..3) > 0;
            let mut varies = |dim| {
                if is_usual {
                    dim == channels
                } else {
                    self.rng.bool()
                }
            };
            let shape = Vec::from_iter(
                (0..x.rank()).map(|dim| if varies(dim) { x.shape()[dim] } else { 1 }),
            );
            let expr = match (self.rng.u8(..12), &bias) {
                (0, _) => &x * self.parameter(&shape, 1.5)?,
                (1, Some(again)) => &x + again,
                (1..5, _) => &x + &*bias.insert(self.parameter(&shape, 0.5)?),
                (5 | 6, _) => x.relu(),
                (7, _) => x.clamp(-0.5, 1),
                (8, _) => &x * self.map(x.sigmoid())?,
                _ => &x + self.earlier(&x, None),
            };
            x = self.map(expr)?;
        }
        Ok(x)
    }

    fn any_convolution(&mut self, x: &Tensor) -> Result<Tensor> {
        let channels = x.shape()[1];
        let mut pick = |choices: &[usize]| *self.rng.choice(choices).unwrap();
        let kernel = pick(&[1, 1, 1, 2, 3, 3, 3, 3, 3, 5, 7]).min(14 / (x.rank() - 2));
        let groups = pick(&[1, 1, 1, 4, channels, channels]);
        let groups = if channels.is_multiple_of(groups) {
            groups
        } else {
            1
        };
        let outputs = pick(&[4, 13, 16, 24, 32, 64, 96]);
        self.convolution(x, [groups, outputs, kernel])
    }

    fn convolution(&mut self, x: &Tensor, [groups, outputs, kernel]: [usize; 3]) -> Result<Tensor> {
        let (channels, field) = (x.shape()[1], &x.shape()[2..]);
        let mut pick = |choices: &[usize]| *self.rng.choice(choices).unwrap();
        let (outputs, dilation) = (outputs.div_ceil(groups), pick(&[1, 1, 1, 1, 2]));
        let (stride, pad) = (pick(&[1, 1, 1, 1, 2]), dilation * (kernel / 2));
        let spread = if x.num_elements() < 4000 {
            pick(&[1, 1, 1, 1, 1, 2])
        } else {
            1
        };
        let each = |value| vec![value; field.len()];
        let params = ConvParams::builder(Float, field, &each(kernel))
            .batch(x.shape()[0])
            .groups(groups)
            .channels(channels / groups, outputs)
            .stride(&each(stride))
            .dilation(&each(dilation))
            .input_dilation(&each(spread))
            .padding(&each(pad), &each(pad + pick(&[0, 0, 0, 1])))
            .build()?;
        let fan_in = (channels / groups * kernel.pow(field.len() as u32)) as f32;
        let weights = self.parameter(&params.weights_shape(), (3.0 / fan_in).sqrt())?;
        let options = ConvOptions::default().pass(Pass::InferenceFwd);
        let y = self
            .graph
            .convolution(&mut self.program, x, &weights, &params, &options)?;
        let y = self.keep(y);
        self.finish_layer(y, 1)
    }

    /// A layer on `[batch, channels, field..]`.
    fn image_layer(&mut self, x: &Tensor) -> Result<Tensor> {
        let (graph, channels) = (self.graph.clone(), x.shape()[1]);
        match self.rng.u8(..14) {
            0 | 1 => {
                let pooling = self.rng.choice([Pooling::Max, Pooling::Average]).unwrap();
                let window = PoolDim {
                    stride: self.rng.usize(1..3),
                    padding: [1; 2],
                    ..PoolDim::new(3)
                };
                layers::pool(
                    &graph,
                    &mut self.program,
                    x,
                    pooling,
                    &vec![window; x.rank() - 2],
                )
            }
            2 if channels < 100 => Tensor::concat(&[&self.earlier(x, Some(1)), x], 1),
            3 => {
                let means =
                    layers::mean(&graph, &mut self.program, x, &Vec::from_iter(2..x.rank()))?;
                let gate = self.map(means.sigmoid())?;
                self.map(x * gate)
            }
            4 if channels.is_multiple_of(2) => {
                let halves = x.reshape_partial(1..2, &[2, channels / 2])?;
                if self.rng.bool() {
                    halves.select(1, 1)
                } else {
                    halves.dim_roll(2, 1)?.flatten_dims(1..3)
                }
            }
            5 => layers::pad(
                x,
                x.rank() - 1,
                [1, 2],
                PadMode::Constant(&graph.scalar(Float, 0)?),
            ),
            6 => layers::instance_norm(&graph, &mut self.program, x, Affine::default(), 0.1),
            _ => self.any_convolution(x),
        }
    }

    fn dense(&mut self, x: &Tensor, outputs: usize) -> Result<Tensor> {
        let inputs = x.shape()[2];
        let scale = (3.0 / inputs as f32).sqrt();
        let weights = match self.rng.bool() {
            true => self.parameter(&[inputs, outputs], scale)?,
            false => self.parameter(&[outputs, inputs], scale)?.transpose()?,
        };
        let y = self.matmul(x, &weights)?;
        self.finish_layer(y, 2)
    }

    fn attention(&mut self, x: &Tensor) -> Result<Tensor> {
        let (graph, tokens) = (self.graph.clone(), x.shape()[1]);
        let (heads, size) = (self.rng.usize(1..4), self.rng.choice([5, 16, 32]).unwrap());
        let all = self.dense(x, 3 * heads * size)?;
        let all = self
            .map(all.tanh())?
            .reshape_partial(2.., &[3, heads, size])?
            .dim_shuffle(&[2, 0, 3, 1, 4])?;
        let [query, key, value] = [all.at(0)?, all.at(1)?, all.at(2)?];
        let mask_shape = self
            .rng
            .choice([[1, 1, tokens], [1, tokens, tokens], [heads, tokens, tokens]])
            .unwrap();
        let mask = self
            .rng
            .bool()
            .then(|| self.parameter(&mask_shape, 2.0))
            .transpose()?;
        let mixed = if self.rng.bool() {
            layers::attention(
                &graph,
                &mut self.program,
                [&query, &key, &value],
                mask.as_ref(),
                None,
            )?
        } else {
            let scores = self.matmul(&query, &key.transpose()?)?;
            let mut scores = self.map(scores * 0.25)?;
            if let Some(mask) = mask {
                scores = self.map(scores + mask)?;
            }
            let dim = if self.rng.u8(..6) == 0 { 2 } else { 3 };
            let weights = layers::softmax(&graph, &mut self.program, &scores, dim)?;
            let weights = self.keep(weights);
            self.matmul(&weights, &value)?
        };
        mixed.dim_roll(1, 2)?.flatten_dims(2..)
    }

    /// A layer on `[batch, tokens, features]`.
    fn token_layer(&mut self, x: &Tensor) -> Result<Tensor> {
        let graph = self.graph.clone();
        let (scale, bias) = (
            self.parameter(&x.shape()[2..], 1.5)?,
            self.parameter(&x.shape()[2..], 0.5)?,
        );
        let affine = Affine {
            scale: Some(&scale),
            bias: Some(&bias),
        };
        match self.rng.u8(..10) {
            0 | 1 => layers::layer_norm(&graph, &mut self.program, x, 2, affine, 0.1),
            2 => layers::rms_norm(&graph, &mut self.program, x, 2, affine, 0.1),
            3 => layers::log_softmax(&graph, &mut self.program, x, self.rng.usize(1..3)),
            4 if x.shape()[2] < 200 => x.transpose(),
            5..7 => self.attention(x),
            _ => {
                let outputs = self.rng.choice([x.shape()[2], 19, 48, 128]).unwrap();
                self.dense(x, outputs)
            }
        }
    }

    /// Expanding, depthwise and projecting layers on an image that outgrows a core's cache.
    fn build_large(&mut self) -> Result<()> {
        let rng = &mut self.rng;
        let shape = [
            rng.usize(1..3),
            rng.usize(3..9),
            rng.usize(100..260),
            rng.usize(150..220),
        ];
        let image = self.noise(&shape, 1.0);
        let mut x = self.case.input(Float, &shape, image);
        for _ in 0..self.rng.usize(1..3) {
            let wide = self.rng.choice([32, 40, 48]).unwrap();
            let (first, middle) = (self.rng.usize(1..3), self.rng.usize(2..6));
            for layer in [[1, wide, first], [wide, wide, middle], [1, 8, 1]] {
                x = self.convolution(&x, layer)?;
            }
        }
        Ok(())
    }

    fn build(&mut self) -> Result<()> {
        let rng = &mut self.rng;
        let (rank, longest) = rng
            .choice([(1, 300), (2, 30), (2, 30), (2, 30), (3, 9)])
            .unwrap();
        let mut shape = vec![rng.usize(1..3), rng.choice([3, 8, 16, 21, 32]).unwrap()];
        shape.extend((0..rank).map(|_| rng.usize(3..longest)));
        let image = self.noise(&shape, 1.0);
        let mut x = self.case.input(Float, &shape, image);
        for _ in 0..self.rng.usize(..7) {
            let y = self.image_layer(&x)?;
            x = self.keep(y);
        }
        if self.values.is_empty() || self.rng.u8(..3) == 0 {
            let tokens = x.flatten_dims(2..)?.transpose()?;
            x = tokens.slice(..tokens.shape()[1].min(150), 1)?;
            for _ in 0..self.rng.usize(1..5) {
                let y = self.token_layer(&x)?;
                x = self.keep(y);
            }
        }
        Ok(())
    }
}

/// The reference is slow, so in all but a `share` of cases the unoptimised engine stands in for it.
fn check(mut rng: Rng, build: fn(&mut Network) -> Result<()>, share: f32) {
    let (mut case, program) = Case::new();
    (case.setups, case.lends) = (THREAD_COUNTS, rng.bool());
    let mut network = Network {
        graph: case.clone(),
        case,
        program,
        rng,
        values: Vec::new(),
    };
    build(&mut network).unwrap();
    let Network {
        case,
        program,
        mut rng,
        values,
        ..
    } = network;
    let mut outputs = Vec::from_iter(values.iter().filter(|_| rng.u8(..12) == 0));
    outputs.extend(values.last());

    let programs = [program];
    let results = case.results(&programs, &[0, 0], &outputs);
    for (name, got) in &results[1..3] {
        assert_agree(name, got, &results[0].1, 0.0);
    }
    let exact = match rng.f32() < share {
        true => case.reference(&programs, &[0], &outputs),
        false => results[3].1.clone(),
    };
    for (name, got) in &results[2..] {
        for (output, (got, exact)) in got.iter().zip(&exact).enumerate() {
            let largest = exact.iter().map(|x| x.to_f64().abs()).fold(0.1, f64::max);
            let errors = got
                .iter()
                .zip(exact)
                .map(|(a, b)| (a.to_f64() - b.to_f64()).abs());
            let worst = errors.max_by(f64::total_cmp).unwrap();
            assert!(
                worst <= TOLERANCE * largest,
                "{name}: output {output} is off by {worst} in {largest}"
            );
        }
    }
}

#[test]
fn networks_are_near_the_reference_and_the_same_on_any_threads() {
    for_seeds(0..100, |rng| check(rng, Network::build, 0.25));
}

#[test]
fn large_images_give_the_same_in_bands_as_whole() {
    for_seeds(0..6, |rng| check(rng, Network::build_large, 0.0));
}
