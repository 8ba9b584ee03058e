//! Random expression trees, on every type and on values of every kind.

use fastrand::Rng;
use tremula::ElementType::{self, *};
use tremula::options::MapOptions;
use tremula::{BinaryOp, Expr, Scalar, UnaryOp};

use super::for_seeds;
use crate::case::{Case, INF, NAN, assert_agree};

const TYPES: [ElementType; 14] = [
    Float, Float, Float, Half, BFloat16, Bool, I8, U8, I16, U16, I32, U32, I64, U64,
];

/// Whether IEEE 754 fixes the result on floats, so that the reference must be matched exactly.
fn is_exact_unary(op: UnaryOp) -> bool {
    use UnaryOp::*;
    matches!(
        op,
        Abs | Neg | Signum | Square | Sqrt | Relu | Ceil | Floor | Trunc | Round | NearbyInt
    )
}

fn is_exact_binary(op: BinaryOp) -> bool {
    use BinaryOp::*;
    matches!(op, Add | Sub | Mul | Div | Rem | Max | Min | Fmax | Fmin)
}

fn random_value(ty: ElementType, rng: &mut Rng) -> Scalar {
    match rng.u8(..8) {
        0 => Scalar::from_bits(ty, rng.u64(..)),
        1 => Scalar::from(
            rng.choice([0.0, -0.0, INF, -INF, NAN, 1e-40, 0.5, -2.5])
                .unwrap(),
        )
        .cast(ty),
        2..5 => Scalar::from(rng.i32(-9..10)).cast(ty),
        _ => Scalar::from(rng.f64() * 80.0 - 40.0).cast(ty),
    }
}

struct Trees {
    case: Case,
    rng: Rng,
    shape: Vec<usize>,
    exact: bool,
    made: Vec<(ElementType, Expr)>,
}

impl Trees {
    fn new(mut rng: Rng, exact: bool) -> Self {
        let shape = vec![rng.usize(1..4), rng.usize(1..70)];
        Self {
            case: Case::new().0,
            rng,
            shape,
            exact,
            made: Vec::new(),
        }
    }

    fn leaf(&mut self, ty: ElementType) -> Expr {
        let mut shape: Vec<_> = self
            .shape
            .iter()
            .map(|&size| if self.rng.u8(..5) == 0 { 1 } else { size })
            .collect();
        let transposed = self.rng.u8(..5) == 0;
        shape.rotate_left(transposed.into());
        let values: Vec<_> = (0..shape.iter().product())
            .map(|_| random_value(ty, &mut self.rng))
            .collect();
        let tensor = self.case.input(ty, &shape, values);
        if transposed {
            tensor.transpose().unwrap().into()
        } else {
            tensor.into()
        }
    }

    fn tree(&mut self, ty: ElementType, depth: usize) -> Expr {
        let earlier: Vec<_> = self.made.iter().filter(|(made, _)| *made == ty).collect();
        let Some(depth) = depth.checked_sub(1) else {
            return match (self.rng.u8(..4), self.rng.choice(earlier)) {
                (0 | 1, Some((_, shared))) => shared.clone(),
                (2, _) => Expr::constant(ty, random_value(ty, &mut self.rng)),
                _ => self.leaf(ty),
            };
        };
        let other = self.rng.choice(TYPES).unwrap();
        let from = if ty == Bool { other } else { ty };
        let any_result = !self.exact || !ty.is_float();
        let unary = UnaryOp::ALL.iter().filter(|&&op| {
            op.accepts(from) && op.result_type(from) == ty && (any_result || is_exact_unary(op))
        });
        let binary = BinaryOp::ALL.iter().filter(|&&op| {
            op.accepts(from) && op.result_type(from) == ty && (any_result || is_exact_binary(op))
        });
        let (unary, binary) = (
            self.rng.choice(Vec::from_iter(unary)),
            self.rng.choice(Vec::from_iter(binary)).unwrap(),
        );
        let shallower = self.rng.usize(..=depth);
        let expr = match (self.rng.u8(..10), unary) {
            (0, _) => self.tree(other, depth).cast(ty),
            (1, _) => Expr::select(
                self.tree(ty, depth),
                self.tree(ty, shallower),
                self.tree(Bool, shallower),
            ),
            (2, _) if ty != Bool => self
                .tree(ty, depth)
                .clamp(self.tree(ty, 0), self.tree(ty, shallower)),
            (3..6, Some(&op)) => Expr::unary(op, self.tree(from, depth)),
            // The greater of the two zeros may be either, which only a division would show.
            _ if *binary == BinaryOp::Div => {
                self.tree(from, depth) / (self.tree(from, shallower) + 0)
            }
            _ => Expr::binary(*binary, self.tree(from, depth), self.tree(from, shallower)),
        };
        self.made.push((ty, expr.clone()));
        expr
    }

    fn roots(&mut self) -> Vec<Expr> {
        let types: Vec<_> = (0..self.rng.usize(1..4))
            .map(|_| self.rng.choice(TYPES).unwrap())
            .collect();
        types.into_iter().map(|ty| self.tree(ty, 4)).collect()
    }
}

#[test]
fn random_trees_of_exact_operations_equal_the_reference() {
    for_seeds(0..150, |rng| {
        let (mut trees, mut program) = (Trees::new(rng, true), Default::default());
        let roots = trees.roots();
        let outputs = trees.case.map_many(&mut program, &roots).unwrap();
        trees
            .case
            .expect_reference(&[program], &[0], &Vec::from_iter(&outputs));
    });
}

#[test]
fn random_trees_give_the_same_fused_and_unfused() {
    for_seeds(0..80, |rng| {
        let (mut trees, mut program) = (Trees::new(rng, false), Default::default());
        let (roots, case) = (trees.roots(), trees.case);
        let fused = case.map_many(&mut program, &roots).unwrap();
        let one_at_a_time =
            case.with_map_options(MapOptions::default().enable_generate_codelet(false));
        let unfused = one_at_a_time.map_many(&mut program, &roots).unwrap();
        let results = case.results(
            &[program],
            &[0],
            &Vec::from_iter(fused.iter().chain(&unfused)),
        );
        for (name, got) in &results {
            assert_agree(name, &got[..roots.len()], &got[roots.len()..], 0.0);
            assert_agree(name, got, &results[0].1, 0.0);
        }
    });
}
