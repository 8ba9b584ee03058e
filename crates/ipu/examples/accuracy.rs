//! Compares the model's cycles with published figures.
//!
//! `cargo run --release -p tremula-ipu --example accuracy -- CASES [--each]` reads
//! `CASES/ipu-figures.jsonl`, builds each line's graph as the commands do, and prints the errors by
//! source. With `--each` it prints every line too.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use std::time::Instant;

use serde_json::{Value, json};
use tremula_graph::conv::{ConvDescription, ConvTask, Direction, MatMulParams};
use tremula_graph::options::{ConvOptions, MatMulOptions, MultiConvOptions, Options};
use tremula_graph::{ElementType, Graph, ReduceOp, Sequence};
use tremula_ipu::{Chip, Model};
use tremula_report::Profile;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Compiles graphs for one line's chip, and keeps the time that each took.
struct Bench<'a> {
    params: &'a Value,
    chip: Chip,
    compile_seconds: &'a mut Vec<f64>,
    fits: bool,
}

impl Bench<'_> {
    fn size(&self, key: &str) -> Result<usize> {
        Ok(serde_json::from_value(self.params[key].clone())?)
    }

    fn text(&self, key: &str) -> &str {
        self.params[key].as_str().unwrap_or_default()
    }

    fn options<T: Options>(&self) -> Result<T> {
        Ok(T::from_json(&self.params["options"].to_string())?)
    }

    fn compile(
        &mut self,
        build: impl FnOnce(&Graph, &mut Sequence) -> Result<()>,
    ) -> Result<Profile> {
        let (graph, mut program) = (Graph::new(self.chip.target()?), Sequence::new());
        build(&graph, &mut program)?;
        let start = Instant::now();
        let model = Model::compile(&self.chip, graph.definition(), &[program])?;
        self.compile_seconds.push(start.elapsed().as_secs_f64());
        self.fits &= model.check_fits().is_ok();
        Ok(model.profile())
    }

    fn product(
        &mut self,
        [groups, m, k, n]: [usize; 4],
        options: &MatMulOptions,
    ) -> Result<Profile> {
        let ty: ElementType = self.text("type").parse()?;
        let params = MatMulParams::new(ty, ty, &[groups, m, k], &[groups, k, n])?;
        self.compile(|graph, program| {
            let a = graph.create_matmul_lhs(&params, options, "a")?;
            let b = graph.create_matmul_rhs(&params, options, "b")?;
            let c = graph.matmul(program, &a, &b, options)?;
            Ok(graph.host_read_bytes(&c, "c").map(drop)?)
        })
    }

    fn matmul(&mut self) -> Result<u64> {
        let sizes = [
            self.size("g")?,
            self.size("m")?,
            self.size("k")?,
            self.size("n")?,
        ];
        Ok(cycles(&self.product(sizes, &self.options()?)?))
    }

    /// One tile's vertex, whose `m` rows stream past a block of weights.
    fn vertex(&mut self) -> Result<u64> {
        self.chip.tiles_per_ipu = 1;
        let pinned =
            json!({"method": {"type": "AMP"}, "0": {"transform": {"swapOperands": false}}});
        let options = self
            .options::<MatMulOptions>()?
            .with("planConstraints", &pinned.to_string())?;
        Ok(cycles(&self.product(
            [1, self.size("m")?, self.size("k")?, self.size("n")?],
            &options,
        )?))
    }

    fn fully_connected(&mut self) -> Result<u64> {
        let (groups, batch) = (self.size("g")?, self.size("batchSize")?);
        let (inputs, outputs) = (self.size("inputSize")?, self.size("outputSize")?);
        let passes = [
            ("TRAINING_FWD", [groups, batch, inputs, outputs]),
            ("TRAINING_BWD", [groups, batch, outputs, inputs]),
            ("TRAINING_WU", [groups, inputs, batch, outputs]),
        ];
        let pass = |(pass, sizes)| {
            let options = self
                .options::<MatMulOptions>()?
                .with("fullyConnectedPass", pass)?;
            Ok(cycles(&self.product(sizes, &options)?))
        };
        passes.into_iter().map(pass).sum()
    }

    fn convolution(&mut self) -> Result<u64> {
        let params = self.params["conv"]
            .to_string()
            .parse::<ConvDescription>()?
            .params;
        let options: ConvOptions = self.options()?;
        let [forward, backward, update] = ["TRAINING_FWD", "TRAINING_BWD", "TRAINING_WU"]
            .map(|pass| options.clone().with("pass", pass));
        let (forward, together) = (forward?, MultiConvOptions::default());
        let tasks = [
            ConvTask::new(Direction::Forward, &params, &forward)?,
            ConvTask::new(Direction::Forward, &params.gradient(), &backward?)?,
            ConvTask::new(Direction::WeightGradient, &params, &update?)?,
        ];
        let pass = |(index, task): (usize, ConvTask)| {
            let profile = self.compile(|graph, program| {
                let tasks = [task];
                let operands = graph.create_multi_conv_operands(&tasks, &together)?;
                if index == 1 {
                    let weights = graph.create_conv_weights(&params, &forward, "weights")?;
                    graph.weights_transpose_chans_flip_xy(program, &weights, &operands[0][1])?;
                }
                Ok(graph
                    .multi_convolution(program, &tasks, &operands, &together)
                    .map(drop)?)
            })?;
            Ok(cycles(&profile))
        };
        tasks.into_iter().enumerate().map(pass).sum()
    }

    fn reduction(&mut self) -> Result<u64> {
        let [shape, dims] = ["shape", "dims"]
            .map(|key| serde_json::from_value::<Vec<usize>>(self.params[key].clone()));
        let (ty, op): (ElementType, ReduceOp) =
            (self.text("type").parse()?, self.text("operation").parse()?);
        let profile = self.compile(|graph, program| {
            let input = graph.variable(ty, &shape?, "input")?;
            graph.map_linearly(&input)?;
            Ok(graph.reduce(program, &input, &dims?, op).map(drop)?)
        })?;
        Ok(cycles(&profile))
    }

    /// The published cycles, which a few lines give only as a rate.
    fn published(&self, line: &Value) -> Result<f64> {
        if let Some(cycles) = line["cycles"].as_f64() {
            return Ok(cycles);
        }
        let flops = 2.0 * (self.size("m")? * self.size("k")? * self.size("n")?) as f64;
        let rate = line["tflops"]
            .as_f64()
            .ok_or("a line has neither cycles nor tflops")?
            * 1e12;
        Ok(flops / rate * self.size("clockHz")? as f64)
    }
}

fn cycles(profile: &Profile) -> u64 {
    profile.programs[0].pass_cycles()
}

/// The value that `share` of `values` do not exceed.
fn percentile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).saturating_sub(1)]
}

fn main() -> Result<()> {
    let folder = std::env::args()
        .nth(1)
        .ok_or("usage: accuracy CASES [--each]")?;
    let prints_each = std::env::args().any(|argument| argument == "--each");
    let (mut errors, mut compile_seconds) = (BTreeMap::<String, Vec<f64>>::new(), Vec::new());
    for line in std::fs::read_to_string(Path::new(&folder).join("ipu-figures.jsonl"))?.lines() {
        let line: Value = serde_json::from_str(line)?;
        let [name, kind, op] =
            ["name", "kind", "op"].map(|key| line[key].as_str().unwrap_or_default());
        let mut bench = Bench {
            params: &line["params"],
            chip: Chip::ipu2(),
            compile_seconds: &mut compile_seconds,
            fits: true,
        };
        bench.chip.tiles_per_ipu = bench.size("tiles")?;
        let modelled = match op {
            "vertex_conv1x1" => bench.vertex(),
            "matmul" => bench.matmul(),
            "fully_connected" => bench.fully_connected(),
            "conv" => bench.convolution(),
            "reduce" => bench.reduction(),
            _ => Err(format!("unknown op {op:?}").into()),
        }?;
        let published = bench.published(&line)?;
        let error = 100.0 * (modelled as f64 / published - 1.0);
        if prints_each {
            let verdict = if bench.fits { "" } else { "  does not fit" };
            println!("{name:<48} {published:>9.0} {modelled:>9} {error:>+6.1}%{verdict}");
        }
        errors
            .entry(format!("{kind}, {op}"))
            .or_default()
            .push(error);
        if kind != "hardware" {
            errors
                .entry(format!("{kind}, all"))
                .or_default()
                .push(error);
        }
    }
    println!(
        "{:<34} {:>5} {:>7} {:>7} {:>7} {:>7}",
        "source", "lines", "median", "90th", "worst", "bias"
    );
    for (source, errors) in &errors {
        let [median, high, worst] =
            [0.5, 0.9, 1.0].map(|share| percentile(errors.iter().map(|error| error.abs()), share));
        let bias = percentile(errors.iter().copied(), 0.5);
        println!(
            "{source:<34} {:>5} {median:>6.1}% {high:>6.1}% {worst:>6.1}% {bias:>+6.1}%",
            errors.len()
        );
    }
    let [median, high, worst] =
        [0.5, 0.9, 1.0].map(|share| 1e3 * percentile(compile_seconds.iter().copied(), share));
    println!(
        "compiling one graph: {median:.1} ms in the median, {high:.1} ms at the 90th percentile, {worst:.1} ms at worst"
    );
    Ok(())
}
