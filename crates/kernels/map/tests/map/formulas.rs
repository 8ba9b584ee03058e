//! Whole formulas: fusion changes no bit, whatever their size and shape.

use fastrand::Rng;
use tremula_map::{Along, BlockKernel, Rows};
use tremula_types::{
    BinaryOp, ElementType, ElementType::*, Formula, Scalar, Term, TernaryOp, UnaryOp,
};

use crate::support::{Input, formula, machine, random_bits, run_block, run_row, same};

pub const TYPES: [ElementType; 12] = [
    Float, Float, Float, Half, BFloat16, Double, Bool, I8, U16, I32, U64, E5m2,
];

pub fn random_formula(rng: &mut Rng, inputs: &[ElementType], operations: usize) -> Formula {
    let mut formula = formula(inputs, |_, x| x[0]);
    while formula.nodes.len() < inputs.len() + operations {
        let a = rng.usize(..formula.nodes.len());
        let ty = formula.nodes[a].ty;
        let mut of_type = |wanted| {
            let found: Vec<_> = (0..formula.nodes.len())
                .filter(|&id| formula.nodes[id].ty == wanted)
                .collect();
            rng.choice(found)
        };
        let (b, mask) = (of_type(ty).unwrap(), of_type(Bool));
        let (unary, binary) = (
            *rng.choice(UnaryOp::ALL).unwrap(),
            *rng.choice(BinaryOp::ALL).unwrap(),
        );
        match (rng.u8(..10), mask) {
            (0, _) => formula.cast(a, rng.choice(TYPES).unwrap()),
            (1, _) => formula.push(ty, Term::Constant(random_bits(rng, ty))),
            (2, Some(mask)) => formula.push(ty, Term::Ternary(TernaryOp::Select, a, b, mask)),
            (3..6, _) if unary.accepts(ty) => formula.unary(unary, a),
            (6.., _) if binary.accepts(ty) => formula.binary(binary, a, b),
            _ => continue,
        };
    }
    let nodes = formula.nodes.len();
    formula.outputs = (0..rng.usize(1..=operations))
        .map(|_| rng.usize(..nodes))
        .chain([nodes - 1])
        .collect();
    formula
}

/// Every node's values, each from a kernel of its own.
fn one_at_a_time(whole: &Formula, inputs: &[Input], rows: usize, columns: usize) -> Vec<Input> {
    let mut values: Vec<Input> = Vec::new();
    for node in &whole.nodes {
        let operands: Vec<_> = match node.term {
            Term::Input(index) => vec![inputs[index].clone()],
            term => term.operands().map(|id| values[id].clone()).collect(),
        };
        let types: Vec<_> = operands.iter().map(|operand| operand.ty).collect();
        let single = formula(&types, |f, x| {
            let mut next = x.iter();
            match node.term {
                Term::Input(_) => x[0],
                term => f.push(node.ty, term.map_operands(|_| *next.next().unwrap())),
            }
        });
        values.push(Input::row(
            node.ty,
            run_block(&single, &operands, rows, columns).swap_remove(0),
        ));
    }
    values
}

#[test]
fn random_formulas_equal_their_operations_run_one_at_a_time() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, columns) = (rng.usize(1..4), rng.usize(1..150));
        let random_input = |rng: &mut Rng| {
            let ty = rng.choice(TYPES).unwrap();
            let (along, length) = if rng.u8(..4) == 0 {
                (Along::Rows, rows)
            } else {
                (Along::Columns, rows * columns)
            };
            Input {
                ty,
                along,
                bits: (0..length).map(|_| random_bits(rng, ty)).collect(),
            }
        };
        let inputs: Vec<_> = (0..rng.usize(1..10)).map(|_| random_input(rng)).collect();
        let types: Vec<_> = inputs.iter().map(|input| input.ty).collect();
        let operations = rng.usize(1..40);
        let formula = random_formula(rng, &types, operations);
        let expected = one_at_a_time(&formula, &inputs, rows, columns);
        for (got, &node) in run_block(&formula, &inputs, rows, columns)
            .iter()
            .zip(&formula.outputs)
        {
            let Input { ty, bits, .. } = &expected[node];
            assert!(
                got.iter().zip(bits).all(|(&a, &b)| same(*ty, a, b)),
                "seed {seed}, v{node} of\n{formula}"
            );
        }
    }
}

/// Checks the result in the main loop and in the partial pass.
fn assert_gives(formula: &Formula, ty: ElementType, arguments: &[f64], expected: f64) {
    let input = |&x: &f64| Input::row(ty, vec![Scalar::from(x).to_bits(ty); 67]);
    let results = run_row(formula, &arguments.iter().map(input).collect::<Vec<_>>());
    assert_eq!(
        results,
        [Scalar::from(expected).to_bits(ty); 67],
        "{formula}"
    );
}

#[test]
fn arithmetic_is_not_contracted_reordered_or_widened() {
    let products = formula(&[Float; 4], |f, x| {
        let [first, second] = [0, 2].map(|at| f.binary(BinaryOp::Mul, x[at], x[at + 1]));
        f.binary(BinaryOp::Sub, first, second)
    });
    assert_gives(&products, Float, &[1.0 + 0.5f64.powi(12); 4], 0.0);
    for (ty, large) in [(Float, 2f64.powi(25)), (Half, 2048.0), (BFloat16, 256.0)] {
        let there_and_back = formula(&[ty; 2], |f, x| {
            let sum = f.binary(BinaryOp::Add, x[0], x[1]);
            f.binary(BinaryOp::Sub, sum, x[1])
        });
        assert_gives(&there_and_back, ty, &[1.0, large], 0.0);
    }
    let through_half = formula(&[Float], |f, x| {
        let half = f.cast(x[0], Half);
        f.cast(half, Float)
    });
    assert_gives(&through_half, Float, &[2049.0], 2048.0);
}

#[test]
fn subnormals_are_kept() {
    let product = formula(&[Float; 2], |f, x| f.binary(BinaryOp::Mul, x[0], x[1]));
    assert_gives(&product, Float, &[0.5f64.powi(126), 0.5], 0.5f64.powi(127));
}

/// The sum of `x + i` for each `i` below `terms`, with every term made before any is added.
fn wide_sum(terms: i32) -> Formula {
    formula(&[Double], |f, x| {
        let term = |i| {
            let i = f.constant(Double, i);
            f.binary(BinaryOp::Add, x[0], i)
        };
        let terms: Vec<_> = (0..terms).map(term).collect();
        terms
            .into_iter()
            .reduce(|sum, term| f.binary(BinaryOp::Add, sum, term))
            .unwrap()
    })
}

#[test]
fn any_number_of_values_can_be_live() {
    for terms in [20, 300, 700, 100_000] {
        assert_gives(
            &wide_sum(terms),
            Double,
            &[1.0],
            f64::from(terms) * f64::from(terms + 1) / 2.0,
        );
    }
}

#[test]
fn results_may_exchange_their_inputs() {
    let mut exchange = formula(&[Half; 2], |_, x| x[1]);
    exchange.outputs.push(0);
    for compile in [BlockKernel::new, BlockKernel::interpreted] {
        let mut values = [[1u16; 77], [2; 77]];
        let [a, b] = values.each_mut().map(|row| Rows::new(row.as_mut_ptr(), 0));
        // SAFETY: each row has 77 halves, and each result is exactly an input.
        unsafe { compile(&exchange, &[Along::Columns; 2], &machine()).run(&[a, b, a, b], 1, 77) };
        assert_eq!(values, [[2; 77], [1; 77]]);
    }
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn a_process_that_may_not_run_new_code_interprets() {
    // The restriction is for good, so the test runs itself again in a process of its own.
    const RESTRICTED: &str = "TREMULA_TEST_RESTRICTED";
    if std::env::var_os(RESTRICTED).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child
            .arg("may_not_run_new_code")
            .env(RESTRICTED, "1")
            .output()
            .unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let refuse = libc::c_ulong::from(libc::PR_MDWE_REFUSE_EXEC_GAIN);
    // SAFETY: the call takes only numbers. Kernels before 6.3 do not know it.
    let restricted = unsafe { libc::prctl(libc::PR_SET_MDWE, refuse, 0usize, 0usize, 0usize) } == 0;
    let square = formula(&[Float], |f, x| f.unary(UnaryOp::Square, x[0]));
    let kernel = BlockKernel::new(&square, &[Along::Columns], &machine());
    assert!(!restricted || kernel.to_string() == "the interpreter");
    assert_gives(&square, Float, &[3.0], 9.0);
}

#[test]
#[cfg(all(target_arch = "x86_64", unix))]
fn the_listing_shows_the_simplified_loop() {
    let halve = formula(&[Float], |f, x| {
        f.unary(UnaryOp::Sqrt, x[0]);
        let one = f.constant(Float, 1.0);
        let two = f.binary(BinaryOp::Add, one, one);
        f.binary(BinaryOp::Div, x[0], two)
    });
    let listing = BlockKernel::new(&halve, &[Along::Columns], &machine()).listing();
    assert_eq!(
        listing.is_some(),
        machine().level >= tremula_kernel::Level::Avx2
    );
    if let Some(listing) = listing {
        assert!(
            listing.contains("vmulps ") && listing.contains("0x3f000000, 0.5"),
            "{listing}"
        );
        assert!(
            ["vdivps", "vaddps", "vsqrtps"]
                .iter()
                .all(|gone| !listing.contains(gone)),
            "{listing}"
        );
    }
}
