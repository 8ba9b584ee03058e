//! Every kernel against its definition, on random layouts between guard pages.

mod copy;
mod indexed;
mod lines;

use fastrand::Rng;
use tremula_harness::{Array, run_guarded};
use tremula_kernel::{Level, Machine, Routine};
use tremula_types::{ElementType, Scalar};

/// Runs a seeded case many times at every level, on machines of several sizes.
fn for_each_case(count: u64, case: impl Fn(&Machine, &mut Rng)) {
    for level in Level::available() {
        for seed in 0..count {
            let mut rng = Rng::with_seed(seed);
            let mut machine = Machine::typical(level, rng.usize(1..=3));
            if rng.bool() {
                machine.l3 = 1024;
            }
            case(&machine, &mut rng);
        }
    }
}

fn run<'a>(routine: &Routine, arrays: impl IntoIterator<Item = &'a mut Array>) {
    let operands: Vec<_> = arrays.into_iter().map(Array::as_mut_ptr).collect();
    // SAFETY: each test passes the arrays whose layouts it planned for.
    unsafe { run_guarded(routine, &operands) };
}

fn random_type(accepts: impl Fn(&ElementType) -> bool, rng: &mut Rng) -> ElementType {
    let types: Vec<_> = ElementType::ALL.into_iter().filter(accepts).collect();
    types[rng.usize(..types.len())]
}

/// Values with many ties, and now and then the extremes of the type.
fn random_value(ty: ElementType, rng: &mut Rng) -> Scalar {
    let specials = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0];
    match rng.usize(..400) {
        at @ 0..5 => specials[at].into(),
        5..100 if ty.is_integer() => rng.u64(..).into(),
        _ => (f64::from(rng.i32(-40..=40)) / 4.0).into(),
    }
}

fn same(a: Scalar, b: Scalar) -> bool {
    a == b || a.to_f64().is_nan() && b.to_f64().is_nan()
}
