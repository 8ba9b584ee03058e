//! Random numbers in programs. Their distributions are tested with the kernels.

use tremula::ElementType::{Float, U32};
use tremula::{Distribution, Scalar, Seed};

use crate::case::Case;

const UNIT: Distribution = Distribution::Uniform { min: 0.0, max: 1.0 };

#[test]
fn a_seed_repeats_and_the_generator_advances() {
    let (mut case, mut program) = Case::new();
    let (words, like) = (
        case.input(U32, &[2], [1, 2]),
        case.variable(Float, &[50], "like").unwrap(),
    );
    let [seed, other] = [0, 1].map(|modifier| Seed::new(&words, modifier).unwrap());
    let mut draws = Vec::new();
    for _ in 0..2 {
        case.set_seed(&mut program, &seed).unwrap();
        draws.extend(
            [None, None, Some(&seed), Some(&other)]
                .map(|seed| case.random(&mut program, UNIT, &like, seed).unwrap()),
        );
    }
    let results = case.results(&[program], &[0], &Vec::from_iter(&draws));
    for (name, values) in &results {
        assert_eq!(values[..4], values[4..], "{name}");
        assert!(values[0] != values[1] && values[2] != values[3], "{name}");
        assert_eq!(*values, results[0].1, "{name}");
    }
}

#[test]
fn dropout_scales_what_it_keeps() {
    let (mut case, mut program) = Case::new();
    let ones = case.floats(&[2, 500], &[1.0; 1000]);
    let all = case.dropout(&mut program, &ones, 1.0, 3.0, None).unwrap();
    let shaped = case
        .shaped_dropout(&mut program, &ones, &[500], 0.8, 2.0, None)
        .unwrap();
    for (name, values) in case.results(&[program], &[0], &[&all, &shaped]) {
        assert_eq!(values[0], [Scalar::from(3.0); 1000], "{name}");
        assert_eq!(values[1][..500], values[1][500..], "{name}");
        let kept = values[1][..500]
            .iter()
            .filter(|&&value| value == 2.0.into())
            .count();
        assert!((360..440).contains(&kept), "{name}: {kept}");
    }
}
