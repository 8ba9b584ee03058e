//! Mistakes fail where the graph is built, with a message that names the cause.

use std::fmt::Debug;

use tremula_graph::ElementType::{Bool, Float, Half, I32, Quarter, U32};
use tremula_graph::expr::{_1, _3};
use tremula_graph::{
    ComputeSet, ErrorKind, Expr, Graph, ReduceOp, Reduction, Result, Seed, Sequence, Target,
    Tensor, Vertex,
};

#[track_caller]
fn refused<T: Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(
        message.contains(cause),
        "{message:?} does not say {cause:?}"
    );
}

fn set_up() -> (Graph, Sequence, Tensor) {
    let graph = Graph::default();
    let x = graph.variable(Float, &[2, 3], "x").unwrap();
    (graph, Sequence::new(), x)
}

#[test]
fn bad_views() {
    let (_, _, x) = set_up();
    refused(
        x.slice(1..4, 1),
        "slice: 1..4 is outside dimension 1 of float[2, 3]",
    );
    refused(x.at(2), "index: 2");
    refused(x.reverse(2), "reverse: there is no dimension 2");
    refused(
        x.reshape(&[4, 2]),
        "float[2, 3] does not have the 8 elements",
    );
    refused(x.dim_shuffle(&[1, 1]), "twice");
    refused(x.squeeze(&[0]), "size 1");
    refused(x.sub_sample(0, 0), "stride");
    refused(x.reinterpret(Half), "size of half");
    refused(x.windows(2, 1, usize::MAX, 1), "do not fit");
    refused(
        Tensor::concat(&[x.clone(), x.transpose().unwrap()], 0),
        "float[2, 3] and float[3, 2]",
    );
}

#[test]
fn bad_expressions() {
    let (graph, mut program, x) = set_up();
    let count = graph.variable(U32, &[3], "count").unwrap();
    let mut map = |expr: Expr| graph.map(&mut program, expr);
    refused(map(&x + &count), "Add are float and unsigned");
    refused(
        map(&x + x.transpose().unwrap()),
        "[2, 3] and [3, 2] do not broadcast",
    );
    refused(map(&count * 0.5), "unsigned cannot hold the constant 0.5");
    refused(map(&count + -1), "constant -1");
    refused(map(count.exp()), "Exp is not defined on unsigned");
    refused(map(Expr::select(&x, 0, &x)), "not bool");
    refused(map(Expr::from(1.0) + 2.0), "nothing to take its type from");
    refused(
        map(Expr::from(1).cast(Float)),
        "nothing to take its type from",
    );
    refused(map(Expr::from(1).lt(2)), "nothing to take its type from");
    refused(map(x.cast(Quarter)), "metadata");
    refused(map(_1 + &x), "_1 is not bound");
    refused((_1 + _3).bind(&[&x, &x]), "_3 is out of range");
    refused(Expr::placeholder(0).bind(&[&x]), "_0 is out of range");
    refused(
        graph.map_with_output(&mut program, x.is_nan(), &x),
        "bool cannot be stored in float[2, 3]",
    );
    refused(
        graph.map_many_with_outputs(&mut program, &[-&x, x.abs()], &[&x, &x]),
        "share an element",
    );
    assert!(program.is_empty());
}

#[test]
fn constants_take_the_type_of_what_they_meet() {
    let (graph, mut program, x) = set_up();
    let (half, three) = (
        graph.variable(Half, &[3], "half").unwrap(),
        Expr::from(1) + 2,
    );
    let mut type_of = |expr: Expr| graph.map(&mut program, expr).unwrap().element_type();
    assert_eq!(type_of((&half * &three).cast(Float) + &x * three), Float);
    assert_eq!(type_of(Expr::select(1, 2, x.gt(0))), I32);
    assert_eq!(type_of(Expr::select(1, 2, x.gt(0)) * &half), Half);
    assert_eq!(type_of(!x.gt(0) & true), Bool);
    assert_eq!(type_of(&half * x.index(&[0, 0]).unwrap()), Half);
}

#[test]
fn bad_destinations() {
    let (graph, mut program, x) = set_up();
    let constant = graph
        .constant(&[6], &[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], "constant")
        .unwrap();
    refused(graph.copy(&mut program, &x, &constant), "holds a constant");
    refused(
        graph.zero(&mut program, &x.broadcast(2, 0).unwrap()),
        "more than once",
    );
    refused(
        graph.copy(&mut program, &x, &x.at(0).unwrap()),
        "float[2, 3] and float[3]",
    );
    refused(graph.host_write::<f32>(&constant, "c"), "holds a constant");
    refused(
        graph.host_read::<i32>(&x, "x"),
        "holds float, but the host's data is int",
    );
    refused(
        graph.set_initial_value(&x, &[1.0f32; 5]),
        "6 elements, but 5 were given",
    );
    refused(
        graph.send(
            &mut program,
            &x,
            &graph.output_stream::<f32>(5, "out").unwrap(),
        ),
        "moves 5 elements",
    );
    refused(Graph::default().zero(&mut program, &x), "another graph");
}

#[test]
fn bad_reductions_and_controls() {
    let (graph, mut program, x) = set_up();
    let (one, nothing) = (graph.scalar(Float, 1).unwrap(), Sequence::new());
    refused(
        graph.reduce(&mut program, &x, &[2], ReduceOp::Add),
        "no dimension 2",
    );
    refused(
        graph.reduce(&mut program, &x, &[0], ReduceOp::LogicalOr),
        "not defined on float",
    );
    refused(
        graph.reduce(
            &mut program,
            &x,
            &[0],
            Reduction::new(ReduceOp::Max).scale(&one),
        ),
        "takes no scale",
    );
    refused(
        graph.reduce(
            &mut program,
            &x,
            &[0],
            Reduction::new(ReduceOp::Add).scale(&x),
        ),
        "one float",
    );
    refused(
        graph.reduce(
            &mut program,
            &x,
            &[0],
            Reduction::new(ReduceOp::Add).update(true),
        ),
        "needs an output",
    );
    refused(
        graph.scaled_add_to(&mut program, &x, &x, &x),
        "cannot be the scale",
    );
    refused(
        graph.if_else(&mut program, &x, &nothing, &nothing),
        "exactly one element",
    );
    refused(
        graph.switch(&mut program, &one, &[], &nothing),
        "must be an integer",
    );
    refused(
        graph.dropout(&mut program, &x, 1.5, 1.0, None),
        "between 0 and 1",
    );
    refused(Seed::new(&x, 0), "unsigned[2]");
    refused(Target::new(1, 0), "at least one tile");
}

#[test]
fn vertices_may_share_only_what_none_writes() {
    let (graph, mut program, x) = set_up();
    let column = |i| x.select(i, 1).unwrap();
    let vertex = |read, written| {
        Vertex::from_fn(|_| Ok(()))
            .input("a", &column(read))
            .output("b", &column(written))
    };
    let mut set = ComputeSet::new("set");
    set.add(vertex(0, 1));
    set.add(vertex(0, 2));
    graph.execute(&mut program, &set).unwrap();
    set.add(Vertex::from_fn(|_| Ok(())).input("late", &x.index(&[1, 2]).unwrap()));
    refused(graph.execute(&mut program, &set), "\"late\" of vertex 2");
}

#[test]
fn limits_refuse_without_overflowing_the_stack() {
    let (graph, mut program, x) = set_up();
    let chain = |depth: usize| (0..depth).fold(Expr::from(&x), |expr, _| -expr);

    assert_eq!(
        graph
            .map(&mut program, chain(1_000_000))
            .unwrap_err()
            .kind(),
        ErrorKind::Limit
    );
    graph
        .map(
            &mut program,
            (0..1000).fold(Expr::from(&x), |expr, _| &expr * &expr),
        )
        .unwrap();

    let nested = (0..1_000_000).try_fold(program.clone(), |body, _| {
        let mut outer = Sequence::new();
        graph.repeat(&mut outer, 2, &body).map(|()| outer)
    });
    refused(nested, "nested loops");
    let flag = graph.scalar(Bool, true).unwrap();
    let doubled = (0..100).try_fold(program, |body, _| {
        let mut outer = Sequence::new();
        graph
            .if_else(&mut outer, &flag, &body, &body)
            .map(|()| outer)
    });
    refused(doubled, "steps in one program");
    refused(
        graph.variable(Float, &[usize::MAX, 0, usize::MAX], "huge"),
        "too many elements",
    );
    refused(
        graph.variable(Float, &[1; 33], "deep"),
        "too many dimensions",
    );
    refused(x.broadcast(usize::MAX, 0), "too many elements");
}
