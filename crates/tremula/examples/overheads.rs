//! Times what the CPU device costs beyond its kernels: compiling, a step, a call and a region.
//!
//! `cargo run --release -p tremula --example overheads`

use std::time::{Duration, Instant};

use tremula::Result;
use tremula::options::Pass;
use tremula::prelude::*;

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    let _result = work()?;
    Ok(start.elapsed())
}

fn compile(graph: &Graph, program: &Sequence) -> Result<Duration> {
    timed(|| Executable::compile(&Device::cpu(), graph, [program], &EngineOptions::default()))
}

/// A graph with one input that the host writes.
fn start(shape: &[usize]) -> Result<(Graph, Sequence, Tensor)> {
    let graph = Graph::default();
    let x = graph.variable(ElementType::Float, shape, "x")?;
    graph.host_write::<f32>(&x, "x")?;
    Ok((graph, Sequence::new(), x))
}

fn compile_expression() -> Result<Duration> {
    let (graph, mut program, x) = start(&[4096])?;
    let expression = (0..6).fold(Expr::from(&x), |sum, k| {
        (sum * f64::from(k + 2)).max(&x).abs() - &x
    });
    graph.host_read::<f32>(&graph.map(&mut program, expression)?, "y")?;
    compile(&graph, &program)
}

/// A 3 x 3 layer of ResNet-50, with its bias and activation.
fn compile_layer() -> Result<Duration> {
    let (graph, mut program, x) = start(&[1, 128, 28, 28])?;
    let params = ConvParams::builder(ElementType::Float, &[28, 28], &[3, 3])
        .channels(128, 128)
        .padding(&[1, 1], &[1, 1])
        .build()?;
    let weights = graph.constant(
        &params.weights_shape(),
        &vec![1f32; 128 * 128 * 9],
        "weights",
    )?;
    let options = ConvOptions::default().pass(Pass::InferenceFwd);
    let y = graph.convolution(&mut program, &x, &weights, &params, &options)?;
    let bias = graph.constant(&[128, 1, 1], &[1f32; 128], "bias")?;
    graph.host_read::<f32>(&graph.map(&mut program, (y + bias).relu())?, "y")?;
    compile(&graph, &program)
}

fn repeat(graph: &Graph, body: &Sequence, count: u32) -> Result<Duration> {
    let mut program = Sequence::new();
    graph.repeat(&mut program, count.into(), body)?;
    let mut engine = Engine::new(&Device::cpu(), graph, [&program])?;
    engine.run(0)?;
    Ok(timed(|| engine.run(0))? / count)
}

fn tiny_step() -> Result<Duration> {
    let (graph, mut body, x) = start(&[8])?;
    graph.map_with_output(&mut body, &x + 1.0, &x)?;
    graph.host_read::<f32>(&x, "x")?;
    repeat(&graph, &body, 1_000_000)
}

/// One vertex for each thread, less the time that each is busy.
fn region() -> Result<Duration> {
    const BUSY: Duration = Duration::from_micros(5);
    let (graph, mut body, _) = start(&[])?;
    let mut set = ComputeSet::new("busy");
    for _ in 0..Device::cpu().threads() {
        set.add(Vertex::from_fn(|_| {
            let start = Instant::now();
            while start.elapsed() < BUSY {}
            Ok(())
        }));
    }
    graph.execute(&mut body, &set)?;
    Ok(repeat(&graph, &body, 10_000)? - BUSY)
}

fn tiny_call() -> Result<Duration> {
    const CALLS: u32 = 1_000_000;
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(ElementType::Float, &[8], "x")?;
    let y = graph.map(&mut program, &x + 1.0)?;
    let (x, y) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
    let mut engine = Engine::new(&Device::cpu(), &graph, [&program])?;
    let (from, mut to) = ([1f32; 8], [0f32; 8]);
    let mut call =
        |_| engine.run_with(0, &[Input::new(&x, &from)], &mut [Output::new(&y, &mut to)]);
    Ok(timed(|| (0..CALLS).try_for_each(&mut call))? / CALLS)
}

fn main() -> Result<()> {
    let show = |what: &str, time: Duration| println!("{what:<52}{time:>10.2?}");
    show("compile an expression of 30 nodes", compile_expression()?);
    show("compile a convolution layer", compile_layer()?);
    show("one turn of a Repeat over a tiny map", tiny_step()?);
    show("run_with on a tiny graph", tiny_call()?);
    show("start and finish a parallel region", region()?);
    Ok(())
}
