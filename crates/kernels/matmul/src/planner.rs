//! Chooses the method, and whether to compute the product or its transpose.

use tremula_kernel::{Machine, Routine};
use tremula_types::ElementType;

use crate::{
    Matmul, Method,
    methods::{Candidate, direct, dot, double, packed, paired, stream},
    shape::Shape,
};

/// Plans a product.
///
/// A run's operands are A, B, C, the epilogue's operands, and last the metadata byte of each of
/// A and B that is quarter. A pinned method that cannot take the shape or the strides gives way
/// to the cost model's choice; the description names the method used.
pub fn plan(matmul: &Matmul, machine: &Machine) -> Routine {
    if matmul.batch.contains(&0) || matmul.rows == 0 || matmul.columns == 0 {
        return Routine {
            description: "empty".into(),
            ..Routine::default()
        };
    }
    let shape = Shape::new(matmul);
    let shapes = [shape.clone(), shape.transposed()];
    let may_pair = !matmul.exact && (machine.spare_adders || matmul.method == Some(Method::Paired));
    let candidates = shapes.iter().enumerate().flat_map(|(turned, shape)| {
        Method::ALL
            .into_iter()
            .filter(move |&method| may_pair || method != Method::Paired)
            .filter_map(move |method| Some((method, turned, candidate(method, shape, machine)?)))
    });
    let rank = |(method, _, it): &(Method, usize, Box<dyn Candidate>)| {
        (Some(*method) != matmul.method, it.cycles())
    };
    let (method, turned, best) = candidates
        .min_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("costs are numbers"))
        .expect("packing takes any shape");

    let shape = shapes[turned].clone();
    let Shape {
        rows,
        depth,
        columns,
        ..
    } = shape;
    let (products, turned) = (shape.products(), ["", " transposed"][turned]);
    let mut routine = Routine {
        description: format!("{method} {products} x ({rows}x{depth} . {depth}x{columns}){turned}"),
        ..Routine::default()
    };
    best.build(shape, machine, &mut routine);
    routine
}

fn candidate(method: Method, shape: &Shape, machine: &Machine) -> Option<Box<dyn Candidate>> {
    Some(match (method, shape.a.ty == ElementType::Double) {
        (Method::Packed, true) => Box::new(double::Double::new(shape, machine)),
        (Method::Packed, false) => Box::new(packed::Packed::new(shape, machine)),
        (_, true) => return None,
        (Method::Stream, _) => Box::new(stream::Stream::new(shape, machine)?),
        (Method::Paired, _) => Box::new(paired::Paired::new(shape, machine)?),
        (Method::Dot, _) => Box::new(dot::Dot::new(shape, machine)),
        (Method::Direct, _) => Box::new(direct::Direct::new(shape, machine)?),
    })
}
