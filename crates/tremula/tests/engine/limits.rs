//! The stated limits, short memory, and sizes that 32 bits cannot count.

use tremula::ElementType::{Float, U8};
use tremula::prelude::*;
use tremula::{ErrorKind, Result, limits};

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

#[test]
fn the_deepest_expression_runs() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[3], "x")?;
    graph.host_write::<f32>(&x, "x")?;
    let depth = limits::MAX_EXPRESSION_NODES / 2 - 1;
    let chain = (0..depth).fold(Expr::from(&x), |sum, _| sum + 1);
    let y = graph.host_read::<f32>(&graph.map(&mut program, chain)?, "y")?;
    for device in Device::list() {
        let mut engine = Engine::new(&device, &graph, [&program])?;
        engine.run(0)?;
        assert_eq!(engine.read(&y)?, [depth as f32; 3]);
    }
    Ok(())
}

#[test]
fn the_deepest_program_runs_and_a_deeper_one_is_refused() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[], "x")?;
    let count = graph.host_read::<f32>(&x, "x")?;
    for _ in 0..limits::MAX_PROGRAM_DEPTH {
        let body = std::mem::take(&mut program);
        graph.map_with_output(&mut program, &x + 1, &x)?;
        graph.if_else(&mut program, &x, &body, &Sequence::new())?;
    }
    assert_eq!(
        kind(graph.repeat(&mut Sequence::new(), 2, &program)),
        Some(ErrorKind::Limit)
    );
    for device in Device::list() {
        let mut engine = Engine::new(&device, &graph, [&program])?;
        engine.run(0)?;
        assert_eq!(engine.read(&count)?, [limits::MAX_PROGRAM_DEPTH as f32]);
    }
    Ok(())
}

#[test]
fn a_mapping_too_fine_to_list_is_refused_but_can_be_cloned() -> Result<()> {
    let graph = Graph::default();
    let x = graph.variable(Float, &[1 << 20, 1 << 20], "x")?;
    assert_eq!(
        kind(graph.set_tile(&x.sub_sample(2, 1)?, 0)),
        Some(ErrorKind::Limit)
    );
    graph.map_linearly(&x)?;
    assert_eq!(
        kind(graph.tile_mapping(&x.transpose()?)),
        Some(ErrorKind::Limit)
    );
    graph.clone_tensor(&x.transpose()?, "clone").map(drop)
}

/// Loads and runs, on every device, a program that needs too much memory in the given way.
#[track_caller]
fn assert_short(build: impl Fn(&Graph, &mut Sequence) -> Result<Tensor>) {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let result = build(&graph, &mut program).unwrap();
    let result = graph.host_read_bytes(&result, "result").unwrap();
    for device in Device::list() {
        let outcome = Engine::new(&device, &graph, [&program]).and_then(|mut engine| {
            engine.run(0)?;
            engine.read(&result)
        });
        assert_eq!(kind(outcome), Some(ErrorKind::OutOfMemory), "{device}");
    }
}

#[test]
fn more_memory_than_any_machine_has_is_refused() {
    assert_short(|graph, program| {
        let huge = graph.variable(Float, &[1 << 22, 1 << 22], "huge")?;
        graph.fill(program, &huge, 1.0).map(|()| huge)
    });
}

/// The test starts itself again, alone in a process with 4 GiB of address space.
#[cfg(target_os = "linux")]
#[test]
fn short_memory_is_an_error() {
    if std::env::var_os("TREMULA_TEST_IS_CAPPED").is_none() {
        let child = std::process::Command::new("sh")
            .args([
                "-c",
                r#"ulimit -v 4194304 && exec "$0" short_memory_is_an_error"#,
            ])
            .arg(std::env::current_exe().unwrap())
            .env("TREMULA_TEST_IS_CAPPED", "1")
            .output()
            .unwrap();
        return assert!(child.status.success(), "{child:?}");
    }
    let gibibytes = |graph: &Graph, count: usize| graph.variable(U8, &[count << 30], "large");
    assert_short(|graph, _| gibibytes(graph, 5));
    // The engine fits, and the host's copy does not.
    assert_short(|graph, _| gibibytes(graph, 3));
    assert_short(|graph, _| Tensor::concat(&[gibibytes(graph, 2)?, gibibytes(graph, 2)?], 0));
    assert_short(|graph, program| {
        let large = gibibytes(graph, 1)?;
        graph.print(program, "large", &large)?;
        large.at(0)
    });
}

const PAST_32_BITS: [usize; 2] = [65536, 32769];

#[test]
fn a_reduction_reads_past_32_bits() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(U8, &PAST_32_BITS, "x")?;
    let last = graph.host_write::<u8>(&x.index(&PAST_32_BITS.map(|size| size - 1))?, "last")?;
    let most = graph.reduce(&mut program, &x, &[0, 1], ReduceOp::Max)?;
    let most = graph.host_read::<u8>(&most, "most")?;
    let mut engine = match Engine::new(&Device::cpu(), &graph, [&program]) {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(()),
        engine => engine?,
    };
    engine.write(&last, &[7])?;
    engine.run(0)?;
    assert_eq!(engine.read(&most)?, [7]);
    Ok(())
}

#[test]
#[ignore = "writes 4 GiB"]
fn a_matmul_writes_past_32_bits() -> Result<()> {
    let ((graph, mut program), [rows, columns]) =
        ((Graph::default(), Sequence::new()), PAST_32_BITS);
    let ones = graph.constant(&[rows, 1], &[f16::ONE], "ones")?;
    let row = ones.slice(..columns, 0)?.transpose()?;
    let product = graph.matmul(&mut program, &ones, &row, &MatMulOptions::default())?;
    let least = graph.reduce(&mut program, &product, &[0, 1], ReduceOp::Min)?;
    let least = graph.host_read::<f16>(&least, "least")?;
    let mut engine = Engine::new(&Device::cpu(), &graph, [&program])?;
    engine.run(0)?;
    assert_eq!(engine.read(&least)?, [f16::ONE]);
    Ok(())
}

#[test]
fn a_convolution_does_not_unfold_its_image() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let params = ConvParams::builder(Float, &[1024; 2], &[7; 2])
        .channels(64, 1)
        .padding(&[3; 2], &[3; 2])
        .build()?;
    let options = &ConvOptions::default();
    let x = graph.create_conv_input(&params, options, "x")?;
    let weights = graph.create_conv_weights(&params, options, "weights")?;
    let y = graph.convolution(&mut program, &x, &weights, &params, options)?;
    graph.host_write::<f32>(&x, "x")?;
    graph.host_read::<f32>(&y, "y")?;
    let device = Device::cpu().with_threads(2)?;
    let executable = Executable::compile(&device, &graph, [&program], &EngineOptions::default())?;
    let beyond_operands =
        executable.profile().memory.total() as usize - x.num_bytes() - y.num_bytes();
    assert!(beyond_operands < 8 << 20, "{beyond_operands} bytes");
    Ok(())
}
