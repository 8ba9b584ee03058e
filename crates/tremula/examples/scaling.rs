//! Times building, compiling and loading graphs that are large in one way each, at one size and
//! at ten times that.
//!
//! `cargo run --release -p tremula --example scaling -- [WORD]`

use std::time::Instant;

use tremula::ElementType::{Float, I32};
use tremula::prelude::*;
use tremula::{Function, Result};

/// Adds `count` of something to a program on a 64 x 64 input, and returns what the host reads.
type Build = fn(&Graph, &mut Sequence, &Tensor, usize) -> Result<Tensor>;

const CASES: [(&str, usize, Build); 12] = [
    ("operations", 10_000, operations),
    ("operations in place", 10_000, in_place),
    ("readers of one value", 10_000, readers),
    ("matmuls", 1_000, matmuls),
    ("expression nodes", 6_000, expression),
    ("operands of one expression", 1_000, operands),
    ("variables joined", 10_000, variables_joined),
    ("slices joined", 10_000, slices_joined),
    ("slices written", 10_000, slices_written),
    ("vertices", 10_000, vertices),
    ("branches and functions", 1_000, branches),
    ("host handles", 10_000, handles),
];

/// Maps that all differ, with transpositions and reductions that stop their fusion.
fn operations(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    (0..count / 5).try_fold(x.clone(), |y, step| {
        let y = graph.map(program, &y * (1.0 + step as f64))?;
        let y = graph.map(program, &y.transpose()? + x)?;
        let sums = graph.reduce(program, &y, &[1], ReduceOp::Add)?;
        let y = graph.map(program, &y - &sums)?;
        graph.map(program, y.tanh())
    })
}

fn in_place(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    (0..count).try_for_each(|step| graph.map_with_output(program, x + step as f64, x))?;
    Ok(x.clone())
}

fn readers(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    let shared = graph.map(program, x.exp())?;
    (0..count).try_fold(x.clone(), |y, _| graph.map(program, y * &shared))
}

fn matmuls(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    (0..count).try_fold(x.slice(..8, 1)?, |y, step| {
        let weights = graph.constant(&[8, 8], &[step as f32; 64], "weights")?;
        let y = graph.matmul(program, &y, &weights, &MatMulOptions::default())?;
        graph.map(program, y.relu())
    })
}

fn expression(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    graph.map(
        program,
        (0..count / 2).fold(Expr::from(x), |sum, step| sum + step as f64),
    )
}

fn operands(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    let terms = (0..count).map(|step| graph.map(program, x * step as f64));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    graph.map(
        program,
        terms.iter().fold(Expr::from(x), |sum, term| sum + term),
    )
}

fn variables_joined(
    graph: &Graph,
    program: &mut Sequence,
    x: &Tensor,
    count: usize,
) -> Result<Tensor> {
    let rows = (0..count).map(|step| graph.map(program, x.at(step % 64)?.exp()));
    let joined = Tensor::stack(&rows.collect::<Result<Vec<_>>>()?, 0)?;
    graph.reduce(program, &joined, &[0], ReduceOp::Add)
}

fn slices_joined(
    graph: &Graph,
    program: &mut Sequence,
    x: &Tensor,
    count: usize,
) -> Result<Tensor> {
    let table = graph.map(program, x.exp())?.flatten();
    let entries = (0..count).map(|step| table.at(step * step % 4093));
    graph.map(
        program,
        Tensor::stack(&entries.collect::<Result<Vec<_>>>()?, 0)? + 1,
    )
}

fn slices_written(
    graph: &Graph,
    program: &mut Sequence,
    x: &Tensor,
    count: usize,
) -> Result<Tensor> {
    let rows = graph.variable(Float, &[count, 64], "rows")?;
    for row in 1..count {
        let next = graph.map(program, rows.at(row - 1)? + x.at(0)?)?;
        graph.copy(program, &next, &rows.at(row)?)?;
    }
    Ok(rows)
}

fn vertices(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    let (mut set, mut results) = (ComputeSet::new("vertices"), Vec::new());
    for step in 0..count {
        results.push(graph.variable(Float, &[2], "result")?);
        let vertex = Vertex::from_fn(|_| Ok(())).input("column", &x.select(step % 64, 1)?);
        set.add(vertex.output("result", &results[step]));
    }
    graph.execute(program, &set)?;
    Tensor::concat(&results, 0)
}

fn branches(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    let choice = graph.variable(I32, &[], "choice")?;
    for _ in 0..count {
        let (mut body, mut call) = (Sequence::new(), Sequence::new());
        graph.map_with_output(&mut body, x.tanh(), x)?;
        graph.call(&mut call, &Function::new(&body))?;
        graph.if_else(program, &choice, &body, &call)?;
    }
    Ok(x.clone())
}

fn handles(graph: &Graph, program: &mut Sequence, x: &Tensor, count: usize) -> Result<Tensor> {
    for _ in 0..count {
        let pair = graph.variable(Float, &[2], "pair")?;
        graph.host_write::<f32>(&pair.reverse(0)?, "pair")?;
        graph.host_read::<f32>(&graph.map(program, &pair + 1)?, "sum")?;
    }
    Ok(x.clone())
}

/// The milliseconds to build, to compile and to load.
fn measure(build: Build, count: usize, side: usize) -> Result<String> {
    let mut start = Instant::now();
    let mut lap = || {
        std::mem::replace(&mut start, Instant::now())
            .elapsed()
            .as_secs_f64()
            * 1e3
    };
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[side, side], "x")?;
    graph.host_write::<f32>(&x, "x")?;
    graph.host_read::<f32>(&build(&graph, &mut program, &x, count)?, "y")?;
    let built = lap();
    let executable = Executable::compile(
        &Device::cpu(),
        &graph,
        [&program],
        &EngineOptions::default(),
    )?;
    let compiled = lap();
    let _engine = Engine::load(&executable)?;
    Ok(format!(
        "{count:>9}{built:>7.1}{compiled:>8.1}{:>6.1}",
        lap()
    ))
}

fn main() -> Result<()> {
    let word = std::env::args().nth(1).unwrap_or_default();
    println!(
        "{:<32}{}",
        "milliseconds",
        "    count  build compile  load".repeat(2)
    );
    for (name, count, build) in CASES.into_iter().filter(|(name, ..)| name.contains(&word)) {
        println!(
            "{name:<32}{}{}",
            measure(build, count, 64)?,
            measure(build, 10 * count, 64)?
        );
    }
    if "elements".contains(&word) {
        let [small, large] = [640, 2024].map(|side| measure(operations, 10_000, side));
        println!("{:<32}{}{}", "ten times the elements", small?, large?);
    }
    Ok(())
}
