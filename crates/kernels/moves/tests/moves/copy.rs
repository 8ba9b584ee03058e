use fastrand::Rng;
use tremula_harness::{Array, indices, random_input_layout, random_layout, random_shape};
use tremula_kernel::{Machine, Operand};
use tremula_moves::{BlockCopy, StridedCopy};
use tremula_types::ElementType::{self, *};

use crate::{for_each_case, run};

const WORDS: [ElementType; 4] = [U8, U16, U32, U64];

fn check(copy: &StridedCopy, rng: &mut Rng, perform: impl Fn(&mut Array, &mut Array)) {
    let [mut source, mut destination] = [&copy.source, &copy.destination].map(|operand| {
        Array::new(operand.clone(), &copy.shape, rng.bool(), || {
            rng.u64(..).into()
        })
    });
    let (mut expected, size) = (destination.bytes().to_vec(), copy.source.ty.size());
    for index in indices(&copy.shape) {
        expected[destination.offset(&index)..][..size]
            .copy_from_slice(&source.bytes()[source.offset(&index)..][..size]);
    }
    perform(&mut source, &mut destination);
    assert!(destination.bytes() == expected, "{copy:?}");
}

fn check_routine(copy: &StridedCopy, machine: &Machine, rng: &mut Rng) {
    check(copy, rng, |source, destination| {
        run(&copy.plan(machine), [source, destination])
    });
}

fn random_copy(rank: usize, rng: &mut Rng) -> StridedCopy {
    let (ty, shape) = (WORDS[rng.usize(..4)], random_shape(rank, 4000, rng));
    StridedCopy {
        source: random_input_layout(ty, &shape, rng),
        destination: random_layout(ty, &shape, rng),
        shape,
    }
}

#[test]
fn any_layout_is_copied_and_gaps_are_left_alone() {
    for_each_case(1200, |machine, rng| {
        check_routine(&random_copy(rng.usize(..=5), rng), machine, rng)
    });
}

#[test]
fn blocks_take_any_strides() {
    for_each_case(800, |machine, rng| {
        let copy = random_copy(2, rng);
        let [from, to] =
            [&copy.source, &copy.destination].map(|side| [side.strides[0], side.strides[1]]);
        let block = BlockCopy::new(machine.level, copy.source.ty.size(), from, to);
        // SAFETY: the arrays have the planned strides and this shape.
        check(&copy, rng, |source, destination| unsafe {
            block.run(
                source.as_mut_ptr(),
                destination.as_mut_ptr(),
                copy.shape[0],
                copy.shape[1],
            );
        });
    });
}

#[test]
fn large_transposes_and_empty_ones_are_right() {
    let shapes = [
        [3, 9001],
        [9001, 3],
        [37, 1024],
        [1024, 37],
        [301, 203],
        [0, 5],
    ];
    for_each_case(48, |machine, rng| {
        let (ty, shape) = (
            WORDS[rng.usize(..4)],
            shapes[rng.usize(..shapes.len())].to_vec(),
        );
        let source = Operand {
            ty,
            strides: vec![1, shape[0] as isize],
        };
        let destination = Operand::dense(ty, &shape);
        check_routine(
            &StridedCopy {
                shape,
                source,
                destination,
            },
            machine,
            rng,
        );
    });
}
