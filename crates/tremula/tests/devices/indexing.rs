//! Gathers, scatters, sorts and scans, against values worked out from their definitions.

use tremula::ElementType::{I32, I64};
use tremula::{ReduceOp, ScatterOp, SortOrder};

use crate::case::{Case, NAN};

const TABLE: [f64; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

#[test]
fn gathers_count_from_the_end_and_read_zero_out_of_range() {
    let (mut case, mut program) = Case::new();
    let (table, indices) = (
        case.floats(&[2, 3], &TABLE),
        case.input(I64, &[2, 2], [1, -1, 0, 3]),
    );
    let entries = case.gather(&mut program, &table, &indices, 1).unwrap();
    let elements = case
        .gather_elements(&mut program, &table, &indices, 1)
        .unwrap();
    let points = case.gather_nd(&mut program, &table, &indices, 0).unwrap();
    let batched = case
        .gather_nd(&mut program, &table, &indices.slice(..1, 1).unwrap(), 1)
        .unwrap();
    assert_eq!(entries.shape(), [2, 2, 2]);
    let all_entries = [2.0, 3.0, 1.0, 0.0, 5.0, 6.0, 4.0, 0.0];
    case.expect(
        &program,
        &[
            (&entries, &all_entries),
            (&elements, &[2.0, 3.0, 4.0, 0.0]),
            (&points, &[6.0, 0.0]),
            (&batched, &[2.0, 4.0]),
        ],
    );
}

#[test]
fn scatters_take_repeated_indices_in_order() {
    let (mut case, mut program) = Case::new();
    let [replaced, summed] = [0; 2].map(|_| case.floats(&[3, 2], &TABLE));
    let (rows, updates) = (
        case.input(I32, &[3], [2, 7, -1]),
        case.floats(&[3, 1], &[10.0, 20.0, 30.0]),
    );
    case.scatter(
        &mut program,
        &replaced,
        &rows,
        &updates,
        0,
        ScatterOp::Replace,
    )
    .unwrap();
    case.scatter_nd(
        &mut program,
        &summed,
        &rows.expand(&[1]).unwrap(),
        &updates,
        ScatterOp::Add,
    )
    .unwrap();
    case.expect(
        &program,
        &[
            (&replaced, &[1.0, 2.0, 3.0, 4.0, 30.0, 30.0]),
            (&summed, &[1.0, 2.0, 3.0, 4.0, 45.0, 46.0]),
        ],
    );
}

#[test]
fn sorts_are_stable_and_searches_find_the_first_nan() {
    let (mut case, mut program) = Case::new();
    let x = case.floats(&[2, 4], &[2.0, 5.0, 2.0, 5.0, 1.0, NAN, 0.0, NAN]);
    let (least, places) = case
        .top_k(&mut program, &x, 3, 1, SortOrder::Ascending)
        .unwrap();
    let (arg_max, arg_min) = (
        case.arg_max(&mut program, &x, 1).unwrap(),
        case.arg_min(&mut program, &x, 1).unwrap(),
    );
    let (sorted, order) = (
        [2.0, 2.0, 5.0, 0.0, 1.0, NAN],
        [0.0, 2.0, 1.0, 2.0, 0.0, 1.0],
    );
    case.expect(
        &program,
        &[
            (&least, &sorted),
            (&places, &order),
            (&arg_max, &[1.0, 1.0]),
            (&arg_min, &[0.0, 1.0]),
        ],
    );
}

#[test]
fn an_exclusive_scan_starts_from_the_identity() {
    let (mut case, mut program) = Case::new();
    let x = case.floats(&[2, 3], &TABLE);
    let sums = case
        .scan(&mut program, &x, 0, ReduceOp::Add, false)
        .unwrap();
    let products = case.scan(&mut program, &x, 1, ReduceOp::Mul, true).unwrap();
    case.expect(
        &program,
        &[
            (&sums, &[1.0, 2.0, 3.0, 5.0, 7.0, 9.0]),
            (&products, &[1.0, 1.0, 2.0, 1.0, 4.0, 20.0]),
        ],
    );
}
