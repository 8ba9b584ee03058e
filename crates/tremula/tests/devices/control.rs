//! Control flow, and what lasts between runs.

use tremula::ElementType::{Float, I32, U8};
use tremula::{Function, Sequence};

use crate::case::Case;

#[test]
fn variables_start_from_their_initial_value_or_zero_and_last_between_runs() {
    let (case, mut add) = Case::new();
    let x = case.variable(I32, &[3], "x").unwrap();
    case.set_initial_value(&x.slice(1.., 0).unwrap().reverse(0).unwrap(), &[20, 10])
        .unwrap();
    let mut double = Sequence::new();
    case.map_with_output(&mut add, &x + 1, &x).unwrap();
    case.map_with_output(&mut double, &x * 2, &x).unwrap();
    for (name, values) in case.results(&[add, double], &[0, 1, 0], &[&x]) {
        assert_eq!(values[0], [3.into(), 23.into(), 43.into()], "{name}");
    }
}

#[test]
fn a_loop_runs_its_condition_once_more_than_its_body() {
    let (mut case, mut program) = Case::new();
    let (left, tests) = (
        case.floats(&[], &[3.0]),
        case.variable(Float, &[], "tests").unwrap(),
    );
    let (mut condition, mut body) = (Sequence::new(), Sequence::new());
    case.map_with_output(&mut condition, &tests + 1, &tests)
        .unwrap();
    case.map_with_output(&mut body, &left - 1, &left).unwrap();
    case.repeat_while_true(&mut program, &condition, &left, &body)
        .unwrap();
    case.repeat_while_false(&mut program, &condition, &left, &body)
        .unwrap();
    case.expect(&program, &[(&tests, &[6.0]), (&left, &[-1.0])]);
}

#[test]
fn branches_and_calls_take_a_body_as_it_was() {
    let (mut case, mut program) = Case::new();
    let (control, trail) = (
        case.input(U8, &[1], [200]),
        case.variable(I32, &[], "trail").unwrap(),
    );
    let digit = |digit: i32| {
        let mut body = Sequence::new();
        case.map_with_output(&mut body, &trail * 10 + digit, &trail)
            .unwrap();
        body
    };
    let mut body = digit(1);
    let function = Function::new(&body);
    body.append(&digit(2)).unwrap();
    case.call(&mut program, &function).unwrap();
    case.repeat(&mut program, 2, &body).unwrap();
    case.if_else(&mut program, &control, &digit(3), &digit(4))
        .unwrap();
    case.switch(
        &mut program,
        &control,
        &[(0, digit(5)), (200, digit(6))],
        &digit(7),
    )
    .unwrap();
    case.switch(&mut program, &control, &[(0, digit(8))], &digit(9))
        .unwrap();
    case.expect(&program, &[(&trail, &[11_212_369.0])]);
}
