use tremula_graph::ElementType::{Bool, Double, Float};
use tremula_graph::options::ConvOptions;
use tremula_graph::{ReduceOp, Sequence};
use tremula_ipu::Chip;
use tremula_report::Cycles;

use crate::{chip_of, compile, convolution, cycles, kinds, square_product};

#[test]
fn exchange_follows_from_where_data_lives() {
    let sum_with_operand_on = |tile| -> Cycles {
        let model = compile(
            &Chip {
                ipus: 2,
                ..chip_of(4)
            },
            |graph, program| {
                let [a, b] = ["a", "b"].map(|name| graph.variable(Float, &[1000], name).unwrap());
                graph.set_tile(&a, 0)?;
                graph.set_tile(&b, tile)?;
                graph.map_with_output(program, &a + &b, &a)
            },
        );
        model.unwrap().profile().programs[0].steps[0].cycles
    };
    let [here, beside, far] = [0, 1, 4].map(sum_with_operand_on);
    assert_eq!(here.total(), here.compute);
    // 4000 bytes, at a little under 4 a cycle.
    assert!(
        (1000..1200).contains(&beside.exchange) && beside.sync > 0 && beside.global_exchange == 0
    );
    assert!(far.global_exchange > 0 && far.compute == here.compute);
}

#[test]
fn created_operands_need_no_rearranging() {
    let (chip, params) = (chip_of(16), square_product(256));
    let created = convolution(&chip, &params, "{}").unwrap();
    let crowded = compile(&chip, |graph, program| {
        let input = graph.variable(Float, &params.input_shape(), "input")?;
        let weights = graph.variable(Float, &params.weights_shape(), "weights")?;
        graph.set_tile(&input, 0)?;
        graph
            .convolution(program, &input, &weights, &params, &ConvOptions::default())
            .map(drop)
    });
    assert_eq!(kinds(&created)[0], "convolve");
    assert!(cycles(&crowded.unwrap()) > cycles(&created));
}

#[test]
fn a_virtual_graph_keeps_its_work_on_its_tiles() {
    let model = compile(
        &Chip {
            ipus: 2,
            ..chip_of(8)
        },
        |graph, program| {
            let second = graph.virtual_graph(8..16)?;
            let a = second.variable(Float, &[128, 128], "a")?;
            let product = second.matmul(program, &a, &a, &Default::default())?;
            second
                .reduce(program, &product, &[0], ReduceOp::Add)
                .map(drop)
        },
    );
    let profile = model.unwrap().profile();
    let (first, second) = profile.tiles().unwrap().usage.split_at(8);
    assert!(first.iter().all(|tile| tile.used() == tile.code));
    assert!(second.iter().all(|tile| tile.used() > tile.code));
    assert!(profile.steps().all(|step| step.cycles.global_exchange == 0));
}

#[test]
fn steps_count_their_loops_and_the_branches_taken() {
    let model = compile(&chip_of(4), |graph, program| {
        let (x, flag) = (
            graph.variable(Float, &[64], "x")?,
            graph.variable(Bool, &[], "flag")?,
        );
        let (mut step, mut repeated) = (Sequence::new(), Sequence::new());
        graph.map_with_output(&mut step, &x + 1.0, &x)?;
        graph.repeat(&mut repeated, 5, &step)?;
        graph.if_else(program, &flag, &repeated, &step)
    });
    let profile = model.unwrap().profile_of_runs(&[3], &[2, 1]);
    let counts: Vec<_> = profile
        .steps()
        .map(|step| (&*step.kind, step.executions))
        .collect();
    assert_eq!(counts, [("branch", 3), ("map", 10), ("map", 1)]);
}

#[test]
fn double_is_refused_by_name() {
    let model = compile(&chip_of(4), |graph, program| {
        graph.zero(program, &graph.variable(Double, &[4], "x")?)
    });
    assert!(
        model
            .unwrap_err()
            .to_string()
            .contains("IpuModel2 has no type double")
    );
}
