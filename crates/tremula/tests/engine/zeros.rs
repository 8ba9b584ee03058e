//! Layers skip the zeros of their input where the steps before them make zeros likely.

use tremula::ElementType::Float;
use tremula::options::CpuMethod;
use tremula::prelude::*;
use tremula::{Expr, Result};

const ROWS: usize = 50;
const DEPTH: usize = 200;
const COLUMNS: usize = 128;

/// Checks `activation(x) @ weights + residual` on whole numbers, and returns whether it skipped zeros.
fn skips(activation: fn(&Tensor) -> Expr, method: CpuMethod) -> Result<bool> {
    let draw = |count: usize, seed: u64| {
        let mut rng = fastrand::Rng::with_seed(seed);
        Vec::from_iter((0..count).map(|_| f32::from(rng.i8(-4..=4))))
    };
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[ROWS, DEPTH], "x")?;
    let active = graph.map(&mut program, activation(&x))?;
    let (weights, residual) = (draw(DEPTH * COLUMNS, 1), draw(ROWS * COLUMNS, 2));
    let product = graph.matmul(
        &mut program,
        &active,
        &graph.constant(&[DEPTH, COLUMNS], &weights, "weights")?,
        &MatMulOptions::default().cpu_method(method),
    )?;
    let y = graph.map(
        &mut program,
        product + graph.constant(&[ROWS, COLUMNS], &residual, "residual")?,
    )?;
    let x = graph.host_write(&x, "x")?;
    let (active, y) = (
        graph.host_read::<f32>(&active, "active")?,
        graph.host_read::<f32>(&y, "y")?,
    );
    let mut engine = Engine::new(&Device::cpu(), &graph, [&program])?;
    engine.write(&x, &draw(ROWS * DEPTH, 3))?;
    engine.run(0)?;

    let active = engine.read(&active)?;
    for (at, got) in engine.read(&y)?.into_iter().enumerate() {
        let term =
            |step| active[at / COLUMNS * DEPTH + step] * weights[step * COLUMNS + at % COLUMNS];
        assert_eq!(got, (0..DEPTH).map(term).sum::<f32>() + residual[at]);
    }
    Ok(engine.plan_report().contains("sparse"))
}

#[test]
fn only_a_rectified_input_is_expected_to_have_zeros() -> Result<()> {
    let has_masks =
        tremula_kernel::Level::detect().is_ok_and(|level| level >= tremula_kernel::Level::Avx2);
    assert_eq!(skips(|x| x.relu(), CpuMethod::Auto)?, has_masks);
    assert_eq!(skips(|x| x.clamp(0, 3), CpuMethod::Auto)?, has_masks);
    assert!(!skips(|x| x * (x + 3).clamp(0, 6), CpuMethod::Auto)?);
    assert!(!skips(|x| x.relu() + 1, CpuMethod::Auto)?);
    Ok(())
}

#[test]
fn a_pinned_method_overrides_the_guess() -> Result<()> {
    assert!(skips(|x| x + 1, CpuMethod::Sparse)?);
    assert!(!skips(|x| x.relu(), CpuMethod::Packed)?);
    Ok(())
}
