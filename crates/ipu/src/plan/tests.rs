//! The search against exhaustive enumeration, and plans against their own constraints.

use std::sync::Arc;

use tremula_graph::conv::ConvParams;
use tremula_graph::options::{ConvOptions, PartialsType, Pass, PlanConstraints};
use tremula_types::ElementType;

use super::goal::{Goal, Limit};
use super::planner::Planner;
use crate::Chip;

fn random_case(random: &mut fastrand::Rng) -> (Chip, ConvParams, ConvOptions) {
    let chip = Chip {
        ipus: random.usize(1..=2),
        tiles_per_ipu: random.usize(1..=6),
        ..Chip::ipu21()
    };
    let params = loop {
        let mut params =
            tremula_reference::conv::random_params(ElementType::Half, random).canonicalize();
        params.input_type = random
            .choice([ElementType::Quarter, ElementType::Half, ElementType::Float])
            .unwrap();
        params.output_type = ElementType::Half;
        params.in_channels *= random.usize(1..6);
        params.out_channels *= random.usize(1..6);
        if params.flops() > 0 && params.dims.len() <= 2 {
            break params;
        }
    };
    let options = ConvOptions::default()
        .pass(
            random
                .choice([Pass::None, Pass::NoneMatmul, Pass::TrainingWu])
                .unwrap(),
        )
        .partials_type(
            random
                .choice([PartialsType::Half, PartialsType::Float])
                .unwrap(),
        )
        .enable_tile_level_expand_dims(random.u8(..4) == 0)
        .enable_fast_reduce(random.bool());
    (chip, params, options)
}

#[test]
fn pruning_never_loses_the_best_plan() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..30 {
        let (chip, params, options) = random_case(&mut random);
        let (planner, tiles) = (
            Planner::new(&chip, &params, Arc::new(options)),
            chip.tiles() as u64,
        );
        let fastest = planner.plan(tiles).unwrap().estimate;
        let tight = Limit {
            bytes: fastest.bytes * 0.6,
            ..Limit::NONE
        };
        let relaxed = Goal::Tiles {
            cycles: fastest.cycles * 1.5,
        };
        for (goal, limit) in [
            (Goal::Cycles, Limit::NONE),
            (Goal::Cycles, tight),
            (Goal::Memory, Limit::NONE),
            (relaxed, Limit::NONE),
        ] {
            let best = |prunes| {
                planner
                    .search_with(tiles, goal, limit, prunes)
                    .map(|plan| (plan.estimate.cycles, plan.estimate.bytes))
            };
            assert_eq!(
                best(true),
                best(false),
                "{goal:?} {limit:?} {tiles} {params:?}"
            );
        }
    }
}

#[test]
fn a_plan_is_reproduced_by_its_constraints() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..150 {
        let (chip, params, options) = random_case(&mut random);
        let plan = |options: ConvOptions| {
            Planner::new(&chip, &params, Arc::new(options))
                .plan(chip.tiles() as u64)
                .unwrap()
        };
        let first = plan(
            options
                .clone()
                .available_memory_proportion(random.f64() * 0.01),
        );
        let pinned: PlanConstraints = first.constraints().to_string().parse().unwrap();
        let again = plan(options.plan_constraints(pinned));
        assert_eq!(
            (first.constraints(), first.estimate),
            (again.constraints(), again.estimate)
        );
    }
}
