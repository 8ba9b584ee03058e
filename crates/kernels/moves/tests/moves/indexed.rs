use fastrand::Rng;
use tremula_harness::{Array, indices, random_input_layout, random_layout, random_shape};
use tremula_kernel::Operand;
use tremula_moves::{Index, Indexing};
use tremula_types::{ElementType, Scalar, ScatterOp};

use crate::{for_each_case, random_type, random_value, run, same};

/// A table whose first dimensions are indexed, and whose others are the loop's or broadcast.
struct Case {
    indexing: Indexing,
    table_shape: Vec<usize>,
    table: Array,
    dense: Array,
    coordinates: Vec<Array>,
}

impl Case {
    fn new(rng: &mut Rng) -> Self {
        let ty = random_type(|ty| !ty.is_fp8(), rng);
        let elements = if rng.usize(..16) == 0 { 40_000 } else { 1500 };
        let shape = random_shape(rng.usize(..=4), elements, rng);
        let sizes: Vec<_> = (0..rng.usize(1..=2)).map(|_| rng.usize(0..=4)).collect();
        let own = shape.iter().map(|&size| if rng.bool() { size } else { 1 });
        let table_shape: Vec<_> = sizes.iter().copied().chain(own).collect();
        let layout = random_layout(ty, &table_shape, rng);
        let (steps, strides) = layout.strides.split_at(sizes.len());
        let strides = (strides.iter().zip(&table_shape[sizes.len()..]))
            .map(|(&stride, &size)| if size == 1 { 0 } else { stride });

        let varying: Vec<_> = shape
            .iter()
            .map(|&size| if rng.bool() { size } else { 1 })
            .collect();
        let coordinates = sizes.iter().map(|&size| {
            let mut operand =
                random_input_layout(random_type(|ty| ty.is_integer(), rng), &varying, rng);
            for (stride, &size) in operand.strides.iter_mut().zip(&varying) {
                *stride *= isize::from(size > 1);
            }
            Array::new(operand, &shape, rng.bool(), || match rng.usize(..20) {
                0 => [i64::MIN, i64::MAX, 1 << 32][rng.usize(..3)].into(),
                _ => rng.i64(-1 - size as i64..=size as i64).into(),
            })
        });
        let coordinates: Vec<_> = coordinates.collect();
        let index = |at: usize| Index {
            operand: coordinates[at].operand.clone(),
            size: sizes[at],
            stride: steps[at],
        };
        let indexing = Indexing {
            table: Operand {
                ty,
                strides: strides.collect(),
            },
            dense: random_layout(ty, &shape, rng),
            indices: (0..sizes.len()).map(index).collect(),
            shape,
        };
        Self {
            table: Array::new(layout, &table_shape, rng.bool(), || random_value(ty, rng)),
            dense: Array::new(indexing.dense.clone(), &indexing.shape, rng.bool(), || {
                random_value(ty, rng)
            }),
            indexing,
            table_shape,
            coordinates,
        }
    }

    /// The table's index for a position of the loop.
    fn paired(&self, position: &[usize]) -> Option<Vec<usize>> {
        let (sizes, own) = self.table_shape.split_at(self.coordinates.len());
        let coordinates = self.coordinates.iter().zip(sizes).map(|(array, &size)| {
            let (value, size) = (array.get(position).to_integer()?, size as i128);
            (-size..size)
                .contains(&value)
                .then(|| value.rem_euclid(size) as usize)
        });
        coordinates
            .chain(position.iter().zip(own).map(|(at, size)| Some(at % size)))
            .collect()
    }

    fn arrays(&mut self) -> impl Iterator<Item = &mut Array> {
        [&mut self.table, &mut self.dense]
            .into_iter()
            .chain(&mut self.coordinates)
    }
}

#[test]
fn gathers_count_from_the_end_and_give_zero_out_of_range() {
    for_each_case(500, |machine, rng| {
        let mut case = Case::new(rng);
        run(&case.indexing.plan_gather(machine), case.arrays());
        let zero = Scalar::from(0).cast(case.indexing.table.ty);
        for position in indices(&case.indexing.shape) {
            let expected = case
                .paired(&position)
                .map_or(zero, |index| case.table.get(&index));
            assert!(
                same(case.dense.get(&position), expected),
                "{position:?} of {:?}",
                case.indexing
            );
        }
    });
}

fn combine(op: ScatterOp, old: Scalar, new: Scalar) -> Scalar {
    let integers = old
        .to_integer()
        .zip(new.to_integer())
        .filter(|_| !matches!(old, Scalar::Float(_)));
    let (a, b) = (old.to_f64(), new.to_f64());
    match (op, integers) {
        (ScatterOp::Replace, _) => new,
        (ScatterOp::Add, Some((a, b))) => Scalar::Int(a + b),
        (ScatterOp::Mul, Some((a, b))) => Scalar::Int(a.wrapping_mul(b)),
        (ScatterOp::Min, Some((a, b))) => Scalar::Int(a.min(b)),
        (ScatterOp::Max, Some((a, b))) => Scalar::Int(a.max(b)),
        _ if a.is_nan() || b.is_nan() => f64::NAN.into(),
        (ScatterOp::Add, _) => (a + b).into(),
        (ScatterOp::Mul, _) => (a * b).into(),
        (ScatterOp::Min, _) => a.min(b).into(),
        (ScatterOp::Max, _) => a.max(b).into(),
    }
}

#[test]
fn scatters_apply_updates_in_row_major_order() {
    use ScatterOp::*;
    for_each_case(600, |machine, rng| {
        let (mut case, op) = (
            Case::new(rng),
            [Replace, Add, Mul, Min, Max][rng.usize(..5)],
        );
        let (mut expected, ty) = (case.table.bytes().to_vec(), case.indexing.table.ty);
        for position in indices(&case.indexing.shape) {
            if let Some(index) = case.paired(&position) {
                let element = &mut expected[case.table.offset(&index)..];
                combine(op, Scalar::read(ty, element), case.dense.get(&position))
                    .write(ty, element);
            }
        }
        run(&case.indexing.plan_scatter(op, machine), case.arrays());
        for (got, expected) in case
            .table
            .bytes()
            .chunks(ty.size())
            .zip(expected.chunks(ty.size()))
        {
            assert!(
                same(Scalar::read(ty, got), Scalar::read(ty, expected)),
                "{op:?} of {:?}",
                case.indexing
            );
        }
    });
}

#[test]
fn of_overlapping_windows_the_last_stays() {
    let (ty, window) = (ElementType::I32, 50_000);
    for_each_case(4, |machine, _| {
        let array = |strides: &[isize], shape: &[usize]| {
            let mut counter = 0..;
            let operand = Operand {
                ty,
                strides: strides.to_vec(),
            };
            Array::new(operand, shape, true, || counter.next().unwrap_or(0).into())
        };
        let (mut table, mut starts) = (array(&[1], &[window + 1]), array(&[1, 0], &[2, window]));
        let mut updates = array(&[window as isize, 1], &[2, window]);
        let indexing = Indexing {
            shape: vec![2, window],
            table: Operand {
                ty,
                strides: vec![0, 1],
            },
            dense: updates.operand.clone(),
            indices: vec![Index {
                operand: starts.operand.clone(),
                size: 2,
                stride: 1,
            }],
        };
        run(
            &indexing.plan_scatter(ScatterOp::Replace, machine),
            [&mut table, &mut updates, &mut starts],
        );
        assert!((0..window).all(|at| table.get(&[at + 1]) == updates.get(&[1, at])));
    });
}
