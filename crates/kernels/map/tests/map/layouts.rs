//! The routine, over any strides.

use fastrand::Rng;
use tremula_harness::{Guarded, run_guarded};
use tremula_kernel::{AlignedBytes, Level, Machine, Operand};
use tremula_map::{StridedBlock, map};
use tremula_types::{BinaryOp, ElementType, ElementType::*, Formula, UnaryOp};

use crate::formulas::{TYPES, random_formula};
use crate::support::{
    Input, formula, from_bytes, machine, output_types, random_bits, run_block, same, to_bytes,
};

/// A view of a buffer that is no longer than the view needs.
#[derive(Clone)]
struct View {
    operand: Operand,
    origin: usize,
    bits: Vec<u64>,
}

impl View {
    fn new(rng: &mut Rng, ty: ElementType, shape: &[usize], strides: Vec<isize>) -> Self {
        let spans = || {
            shape
                .iter()
                .zip(&strides)
                .map(|(&size, &stride)| (size as isize - 1) * stride)
        };
        let length = 1 + spans().map(isize::unsigned_abs).sum::<usize>();
        let origin = spans()
            .filter(|&span| span < 0)
            .sum::<isize>()
            .unsigned_abs();
        Self {
            operand: Operand { ty, strides },
            origin,
            bits: (0..length).map(|_| random_bits(rng, ty)).collect(),
        }
    }

    fn dense(rng: &mut Rng, ty: ElementType, shape: &[usize]) -> Self {
        Self::new(rng, ty, shape, Operand::dense(ty, shape).strides)
    }

    fn random(rng: &mut Rng, ty: ElementType, shape: &[usize], may_broadcast: bool) -> Self {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if rng.u8(..3) == 0 {
            rng.shuffle(&mut order);
        }
        let (mut strides, mut next) = (vec![0; shape.len()], 1);
        for dimension in order {
            if !may_broadcast || rng.u8(..4) > 0 {
                next = rng
                    .choice([next, next, next, next, next + 1, 2 * next])
                    .unwrap();
                strides[dimension] = if rng.u8(..8) == 0 { -next } else { next };
                next *= shape[dimension] as isize;
            }
        }
        Self::new(rng, ty, shape, strides)
    }

    /// Where each element is, in row-major order.
    fn positions(&self, shape: &[usize]) -> Vec<usize> {
        let mut positions = vec![self.origin];
        for (&size, &stride) in shape.iter().zip(&self.operand.strides) {
            let along = |&start: &usize| {
                (0..size as isize).map(move |index| start.wrapping_add_signed(index * stride))
            };
            positions = positions.iter().flat_map(along).collect();
        }
        positions
    }
}

/// Checks every element of the outputs' buffers, and returns the plan. With `in_place`, the first
/// output's buffer serves as the first input too.
fn check(
    formula: &Formula,
    shape: &[usize],
    views: &[View],
    in_place: bool,
    machine: &Machine,
) -> String {
    let inputs = views.len() - formula.outputs.len();
    let operands: Vec<_> = views.iter().map(|view| view.operand.clone()).collect();
    let routine = map(
        formula,
        shape,
        &operands[..inputs],
        &operands[inputs..],
        machine,
    );
    let gathered = |view: &View| {
        Input::row(
            view.operand.ty,
            view.positions(shape)
                .iter()
                .map(|&at| view.bits[at])
                .collect(),
        )
    };
    let gathered: Vec<_> = views[..inputs].iter().map(gathered).collect();
    let results = run_block(formula, &gathered, 1, shape.iter().product());
    for at_end in [false, true] {
        let mut buffers: Vec<_> = views
            .iter()
            .map(|view| Guarded::new(&to_bytes(view.operand.ty, &view.bits), at_end))
            .collect();
        let origin = |(buffer, view): (&mut Guarded, &View)| {
            buffer
                .as_mut_ptr()
                .wrapping_add(view.origin * view.operand.ty.size())
        };
        let mut pointers: Vec<_> = buffers.iter_mut().zip(views).map(origin).collect();
        if in_place {
            pointers[0] = pointers[inputs];
        }
        // SAFETY: each buffer holds its view.
        unsafe { run_guarded(&routine, &pointers) };
        for ((view, buffer), result) in views.iter().zip(&buffers).skip(inputs).zip(&results) {
            let (ty, mut expected) = (view.operand.ty, view.bits.clone());
            view.positions(shape)
                .into_iter()
                .zip(result)
                .for_each(|(at, &bits)| expected[at] = bits);
            let mut both = from_bytes(ty, buffer.bytes()).into_iter().zip(expected);
            assert!(
                both.all(|(a, b)| same(ty, a, b)),
                "{routine:?}: {shape:?}, {operands:?}"
            );
        }
    }
    routine.description
}

/// A machine of any level, whose caches may be too small for anything.
fn random_machine(rng: &mut Rng) -> Machine {
    let level = rng.choice(Level::available()).unwrap();
    let usual = Machine::typical(level, rng.usize(1..6));
    let [l1, l2, l3] =
        [usual.l1, usual.l2, usual.l3].map(|bytes| rng.choice([1 << 10, bytes]).unwrap());
    Machine {
        l1,
        l2,
        l3,
        ..usual
    }
}

/// `a - b`, in the type of `a`; then `b` as that type, if two results are wanted.
fn difference([a, b]: [ElementType; 2], results: usize) -> Formula {
    let mut formula = formula(&[a, b], |f, x| {
        let b = f.cast(x[1], a);
        f.binary(BinaryOp::Sub, x[0], b)
    });
    formula.outputs.push(formula.nodes.len() - 2);
    formula.outputs.truncate(results);
    formula
}

#[test]
fn random_views_give_what_dense_copies_give() {
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let mut room = 20_000;
        let mut size = |rng: &mut Rng| {
            let limit = rng.choice([3, 10, 70, 300, 20_000]).unwrap().min(room);
            let size = rng.usize(1..=limit);
            room /= size;
            size
        };
        let mut shape: Vec<_> = (0..rng.usize(..5)).map(|_| size(rng)).collect();
        rng.shuffle(&mut shape);
        let types = [(); 2].map(|()| rng.choice([Float, Float, Half, I8, I64]).unwrap());
        let formula = difference(types, rng.usize(1..3));
        let mut views: Vec<_> = types
            .iter()
            .map(|&ty| View::random(rng, ty, &shape, true))
            .collect();
        views.extend(
            output_types(&formula)
                .into_iter()
                .map(|ty| View::random(rng, ty, &shape, false)),
        );
        let in_place = rng.u8(..4) == 0;
        if in_place {
            views[0] = views[2].clone();
        }
        let machine = random_machine(rng);
        check(&formula, &shape, &views, in_place, &machine);
    }
}

#[test]
fn random_formulas_give_the_same_bits_in_rows_of_any_length() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let types: Vec<_> = (0..rng.usize(1..9))
            .map(|_| rng.choice(TYPES).unwrap())
            .collect();
        let columns = if rng.bool() {
            rng.usize(1..300)
        } else {
            rng.usize(800..1600)
        };
        let (operations, shape) = (rng.usize(1..12), [rng.usize(1..4), columns]);
        let formula = random_formula(rng, &types, operations);
        let types = types.into_iter().chain(output_types(&formula));
        let views: Vec<_> = types
            .map(|ty| View::new(rng, ty, &shape, vec![columns as isize + 1, 1]))
            .collect();
        check(&formula, &shape, &views, false, &random_machine(rng));
    }
}

#[test]
fn every_short_length_stays_within_its_operands() {
    let rng = &mut Rng::with_seed(1);
    for ty in [U8, BFloat16, Float, Double] {
        for length in 1..=140 {
            let views = [(); 3].map(|()| View::dense(rng, ty, &[length]));
            check(
                &difference([ty; 2], 1),
                &[length],
                &views,
                false,
                &random_machine(rng),
            );
        }
    }
}

#[test]
fn results_beyond_the_cache_are_streamed_at_any_alignment() {
    let (rng, machine) = (
        &mut Rng::with_seed(2),
        Machine {
            l3: 1 << 10,
            ..machine()
        },
    );
    for (ty, length) in [(Float, 3001), (Half, 2999), (Double, 1027), (U8, 777)] {
        for results in [1, 2] {
            let formula = difference([ty; 2], results);
            let views: Vec<_> = (0..2 + results)
                .map(|_| View::dense(rng, ty, &[length]))
                .collect();
            let plan = check(&formula, &[length], &views, false, &machine);
            assert_eq!(
                plan.contains("past the cache"),
                plan.contains("generated"),
                "{plan}"
            );
        }
    }
}

#[test]
fn a_costly_function_of_many_halves_is_looked_up() {
    let rng = &mut Rng::with_seed(3);
    let formula = formula(&[Half], |f, x| {
        let gelu = f.unary(UnaryOp::GeluErf, x[0]);
        f.unary(UnaryOp::Tanh, gelu)
    });
    let views = [(); 2].map(|()| View::dense(rng, Half, &[150_001]));
    assert!(check(&formula, &[150_001], &views, false, &machine()).contains("table"));
}

#[test]
fn an_empty_shape_has_no_work() {
    let operands = [(); 2].map(|()| Operand::dense(Float, &[3, 0]));
    assert!(
        map(
            &difference([Float; 2], 1),
            &[3, 0],
            &operands,
            &operands[..1],
            &machine()
        )
        .phases
        .is_empty()
    );
}

#[test]
fn a_strided_block_takes_blocks_smaller_than_planned() {
    let block = StridedBlock::new(
        &difference([I32; 2], 1),
        &[[3, 1], [0, 1]],
        &[[3, 1]],
        2000,
        3,
        &machine(),
    );
    let mut scratch = AlignedBytes::new(block.scratch_bytes());
    for (rows, columns) in [(2000, 3), (1500, 2), (1, 1), (0, 3)] {
        let mut operands = [(0..6000).collect(), vec![1, 2, 3], vec![7; 6000]];
        let pointers = operands
            .each_mut()
            .map(|operand| operand.as_mut_ptr().cast());
        // SAFETY: the vectors hold the largest block.
        unsafe { block.run(&pointers, rows, columns, scratch.as_mut_ptr()) };
        let expected = |at: usize| {
            if at / 3 < rows && at % 3 < columns {
                (at - at % 3) as i32 - 1
            } else {
                7
            }
        };
        assert!(
            operands[2].iter().copied().eq((0..6000).map(expected)),
            "{rows}x{columns} by {block}"
        );
    }
}
