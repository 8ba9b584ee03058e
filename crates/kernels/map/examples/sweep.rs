//! Checks each vector function's error bound on every float, or on every `STEP`th:
//! `cargo run --release -p tremula-map --example sweep [STEP [FUNCTION...]]`.

#[path = "../tests/map/accuracy.rs"]
mod accuracy;

use std::{env, error::Error, num::NonZero};

use tremula_types::UnaryOp;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let step: NonZero<usize> = arguments.next().as_deref().unwrap_or("1").parse()?;
    let chosen = arguments
        .map(|name| name.parse())
        .collect::<Result<Vec<UnaryOp>, _>>()?;
    let mut all_hold = true;
    for (op, bound, range) in accuracy::BOUNDS {
        if chosen.is_empty() || chosen.contains(&op) {
            let (error, x) = accuracy::worst_error(op, &range, step.get());
            println!("{op}: {error:.2} ULP at {x:e}; the bound is {bound}");
            all_hold &= error <= bound;
        }
    }
    if all_hold {
        Ok(())
    } else {
        Err("a bound does not hold".into())
    }
}
