use tremula_graph::ElementType::Float;
use tremula_graph::{ErrorKind, Graph, Result, Sequence, Tensor};
use tremula_ipu::{Chip, Model};
use tremula_report::TileBytes;

use crate::{chip_of, compile, convolution, cycles, square_product};

fn fullest(model: &Model) -> TileBytes {
    let profile = model.profile();
    let tiles = profile.tiles().unwrap();
    tiles.usage[tiles.fullest()]
}

#[test]
fn what_does_not_fit_says_where_and_still_has_a_profile() {
    let chip = Chip::ipu2();
    convolution(&chip, &square_product(2048), "{}")
        .unwrap()
        .check_fits()
        .unwrap();
    let model = convolution(&chip, &square_product(16384), "{}").unwrap();
    let error = model.check_fits().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    for part in [
        "tile",
        "in step",
        "\"convolution\"",
        "bytes  weights",
        "chips",
    ] {
        assert!(error.to_string().contains(part), "{part}: {error}");
    }
    assert!(cycles(&model) > 0 && !model.profile().tiles().unwrap().fits());
}

#[test]
fn less_memory_costs_cycles() {
    let with = |proportion| {
        let options = format!(r#"{{"availableMemoryProportion": {proportion}}}"#);
        let model = convolution(&chip_of(64), &square_product(512), &options).unwrap();
        (
            cycles(&model),
            fullest(&model).temporary,
            model.profile().warnings.len(),
        )
    };
    let [roomy, tight, impossible, least] = [0.6, 0.05, 1e-6, 0.0].map(with);
    assert!(roomy.0 < tight.0 && tight.0 < least.0);
    assert!(roomy.1 > tight.1 && tight.1 > least.1);
    assert_eq!([roomy.2, tight.2, impossible.2, least.2], [0, 0, 1, 0]);
}

/// The bytes of temporaries, and of what is always live, in units of the 4000 of `x`.
fn tensors_live(build: impl FnOnce(&Graph, &mut Sequence, Tensor) -> Result<()>) -> [u64; 2] {
    let model = compile(&chip_of(1), |graph, program| {
        build(graph, program, graph.variable(Float, &[1000], "x")?)
    });
    let tile = fullest(&model.unwrap());
    [tile.temporary / 4000, tile.always_live / 4000]
}

#[test]
fn a_variable_takes_memory_from_its_write_to_its_last_read() {
    let chain = |graph: &Graph, program: &mut Sequence, x: Tensor| {
        (0..9).try_fold(x, |x, _| graph.map(program, &x + 1.0))
    };
    assert_eq!(
        tensors_live(|graph, program, x| chain(graph, program, x).map(drop)),
        [2, 1]
    );
    let skipping = tensors_live(|graph, program, x| {
        let kept = graph.map(program, &x * 2.0)?;
        let end = chain(graph, program, x)?;
        graph.map_with_output(program, &end + &kept, &end)
    });
    assert_eq!(skipping, [3, 1]);
    let read_early_in_a_loop = tensors_live(|graph, program, x| {
        let (kept, mut body) = (graph.map(program, &x * 2.0)?, Sequence::new());
        chain(graph, &mut body, kept)?;
        graph.repeat(program, 2, &body)
    });
    assert_eq!(read_early_in_a_loop, [3, 1]);
}
