//! Custom vertices.

use tremula::ElementType::Float;
use tremula::{ComputeSet, ErrorKind, Vertex};

use crate::case::Case;

#[test]
fn vertices_read_and_write_scattered_views() {
    let (mut case, mut program) = Case::new();
    let (matrix, sums) = (
        case.floats(&[2, 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        case.floats(&[3], &[10.0; 3]),
    );
    let mut set = ComputeSet::new("column sums");
    for i in 0..3 {
        let vertex = Vertex::from_fn(|fields| {
            fields.output::<f32>("sum")?[0] += fields.input::<f32>("column")?.iter().sum::<f32>();
            Ok(())
        });
        set.add(
            vertex
                .input("column", &matrix.select(i, 1).unwrap())
                .in_out("sum", &sums.at(i).unwrap())
                .on_tile(i)
                .cycles(9),
        );
    }
    case.execute(&mut program, &set).unwrap();
    case.expect(&program, &[(&sums, &[15.0, 17.0, 19.0])]);
}

#[test]
fn the_workers_of_a_vertex_divide_its_work() {
    let (case, mut program) = Case::new();
    let marks = case.variable(Float, &[12], "marks").unwrap();
    let vertex = Vertex::from_fn(|fields| {
        fields.output::<f32>("marks")?[fields.share(12)].fill(fields.worker() as f32);
        Ok(())
    });
    let mut set = ComputeSet::new("mark");
    set.add(
        vertex
            .output("marks", &marks.reverse(0).unwrap())
            .multi_worker(),
    );
    case.execute(&mut program, &set).unwrap();
    case.expect(
        &program,
        &[(
            &marks,
            &[5.0, 5.0, 4.0, 4.0, 3.0, 3.0, 2.0, 2.0, 1.0, 1.0, 0.0, 0.0],
        )],
    );
}

#[test]
fn a_panic_in_a_codelet_is_an_error_and_the_engine_lives_on() {
    let (case, mut program) = Case::new();
    let mut set = ComputeSet::new("fragile");
    (0..4).for_each(|_| set.add(Vertex::from_fn(|_| panic!("out of range"))));
    case.execute(&mut program, &set).unwrap();
    for (name, mut engine) in case.engines(&[program, Default::default()]) {
        let error = engine.run(0).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Failed && error.to_string().contains("out of range"),
            "{name}: {error}"
        );
        engine.run(1).unwrap();
    }
}
