//! `tremula map-check`: one expression over a view with gaps, fused and unfused, against the reference.

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, Args};
use tremula::expr::{_1, _2};
use tremula::options::MapOptions;
use tremula::{BinaryOp, ElementType, Expr, Scalar, Sequence, Tensor};

use crate::array::Array;
use crate::check;
use crate::flags::{OptionFlags, boolean};
use crate::runner::{Runner, download};

#[derive(Args, Debug)]
pub struct Flags {
    /// The element type, such as float, half or unsigned
    #[arg(long, value_name = "TYPE")]
    data_type: ElementType,
    /// The elements of each slice
    #[arg(long, value_name = "N")]
    length: usize,
    /// The slices, which have gaps between them
    #[arg(long, value_name = "N", default_value_t = 1)]
    slices: usize,
    /// Write the result over the first operand
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, required = true)]
    in_place: bool,
    /// True for a + b - a + b, false for a ReLU written as a select
    #[arg(long, value_name = "BOOL", value_parser = boolean, action = ArgAction::Set, default_value = "true")]
    vectorizable_expression: bool,
}

impl Flags {
    fn expression(&self) -> Expr {
        match self.vectorizable_expression {
            true => _1 + _2 - _1 + _2,
            false => Expr::select(Expr::binary(BinaryOp::Mul, 0, _1), _1, _1.lt(0)),
        }
    }

    fn reference(&self, a: Scalar, b: Scalar) -> Scalar {
        let apply = |op, x, y| tremula_reference::binary(op, self.data_type, x, y);
        match self.vectorizable_expression {
            true => apply(
                BinaryOp::Add,
                apply(BinaryOp::Sub, apply(BinaryOp::Add, a, b), a),
                b,
            ),
            false if a.to_f64() < 0.0 => {
                apply(BinaryOp::Mul, Scalar::from(0).cast(self.data_type), a)
            }
            false => a,
        }
    }
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let map_options = options.apply(MapOptions::default())?;
    options.finish()?;
    let (ty, length) = (flags.data_type, flags.length);
    ensure!(
        ty.is_float() || ty.is_integer(),
        "--data-type: there is no arithmetic on {ty}"
    );
    let pitch = length
        .saturating_add(1)
        .max(3)
        .checked_next_power_of_two()
        .context("--length is too large")?;
    let shape = [flags.slices, pitch];

    let (graph, mut program) = (runner.graph(), Sequence::new());
    let without_gaps = |buffer: &Tensor| buffer.slice(..length, 1).map(|slices| slices.flatten());
    let b = graph.variable(ty, &shape, "b")?;
    let (mut uploads, mut results) = (vec![graph.host_write_bytes(&b, "b")?], Vec::new());
    for (name, options) in [
        ("fused", map_options.clone()),
        ("unfused", map_options.enable_generate_codelet(false)),
    ] {
        let graph = graph.named(name).with_map_options(options);
        let a = graph.variable(ty, &shape, "a")?;
        uploads.push(graph.host_write_bytes(&a, "a")?);
        let operands = [without_gaps(&a)?, without_gaps(&b)?];
        let result = match flags.in_place {
            true => graph
                .map_in_place(&mut program, &[flags.expression()], &operands)
                .map(|()| a)?,
            false => graph.map(&mut program, flags.expression().bind(&operands)?)?,
        };
        results.push((graph.host_read_bytes(&result, "result")?, result));
    }
    // Four arrays, and three lists of doubles.
    let count = b.num_elements();
    let host_bytes = count * (4 * ty.size() + 3 * size_of::<f64>());
    let Some(mut engine) = runner.compile(&graph, &[program], host_bytes)? else {
        return Ok(());
    };

    let is_signed = ty.is_float() || ty.is_signed_integer();
    let a = Array::from_fn(ty, &shape, |i| {
        if is_signed && i % 2 == 1 {
            -(i as i64)
        } else {
            i as i64
        }
    })?;
    let b = Array::from_fn(ty, &shape, |i| 2 * (count - i) as i64)?;
    uploads
        .iter()
        .zip([&b, &a, &a])
        .try_for_each(|(handle, array)| engine.write_bytes(handle.id(), array.bytes()))?;
    runner.time(&mut engine)?;

    let values = a
        .scalars()
        .zip(b.scalars())
        .enumerate()
        .filter_map(|(i, (a, b))| match i % pitch < length {
            true => Some(flags.reference(a, b).to_f64()),
            false => flags.in_place.then(|| a.to_f64()),
        });
    let mut expected = Vec::with_capacity(count);
    expected.extend(values);
    let [fused, unfused] =
        [0, 1].map(|index| download(&mut engine, &results[index].0, &results[index].1));
    let (fused, unfused) = (fused?.values(), unfused?.values());
    // Long half operands overflow, and their difference is then NaN in every version.
    let same =
        |expected: f64, actual: f64| expected == actual || expected.is_nan() && actual.is_nan();
    check::each(&unfused, &fused, same).context("the fused result differs from the unfused one")?;
    check::each(&expected, &fused, same).context("the result differs from the reference")?;
    runner.console.say(format_args!(
        "Fused, unfused and reference results agree on {} elements",
        expected.len()
    ));
    Ok(())
}
