//! The smallest form of each fault that random graphs have shown.

use tremula::ElementType::Float;

use crate::case::Case;

#[test]
fn a_result_that_only_its_own_step_reads_is_kept_for_the_next_run() {
    let (mut case, mut program) = Case::new();
    let counter = case.floats(&[], &[5.0]);
    let seen = case.variable(Float, &[], "seen").unwrap();
    case.map_many_with_outputs(
        &mut program,
        &[&counter * 2, &counter - 1],
        &[&seen, &counter],
    )
    .unwrap();
    case.expect_reference(&[program], &[0, 0], &[&seen]);
}
