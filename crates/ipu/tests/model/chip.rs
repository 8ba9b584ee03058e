use tremula_graph::ElementType::{Float, Half, Quarter};
use tremula_graph::conv::ConvParams;
use tremula_graph::{Graph, Sequence};
use tremula_ipu::{Chip, Model};

use crate::{chip_of, convolution, cycles, square_product};

#[test]
fn a_description_reads_the_same_however_it_was_saved() {
    let clean = Chip {
        name: "7".into(),
        tiles_per_ipu: 64,
        clock_hz: 2e9,
        fp8: true,
        ..Chip::ipu2()
    };
    for json in [
        r#"{"name": "7", "tiles_per_ipu": 64, "clock_hz": 2e9, "fp8": true}"#,
        r#"{"name": 7, "tiles_per_ipu": 64.0, "clock_hz": 2000000000, "fp8": 1}"#,
        "\u{feff}{\r\n\"name\": \"7\", \"tiles_per_ipu\": \"64\",\r\n\"clock_hz\": \"2e9\", \"fp8\": \"true\"}\r\n",
        &serde_json::to_string(&clean).unwrap(),
    ] {
        assert_eq!(Chip::ipu2().with_json(json).unwrap(), clean, "{json}");
    }
}

#[test]
fn a_bad_description_names_its_fault() {
    for (json, cause) in [
        (r#"{"tiles_per_ipu": 0}"#, "`tiles_per_ipu` is 0"),
        (r#"{"tiles_per_ipu": 1.5}"#, "tiles_per_ipu"),
        (r#"{"tiles_per_ipu": 1472, "ipus": 100}"#, "131072"),
        (r#"{"tile_per_ipu": 4}"#, "did you mean `tiles_per_ipu`"),
        (r#"{"clock_hz": "fast"}"#, "clock_hz"),
        (r#"{"workers": -1}"#, "workers"),
        (r#"{"workers": 2, "workers": 3}"#, "twice"),
        (r#"{"amp_units": 12}"#, "power of two"),
        ("[]", "an object"),
        ("", "invalid JSON"),
    ] {
        let error = Chip::ipu2().with_json(json).unwrap_err().to_string();
        assert!(error.contains(cause), "{json}: {error}");
    }
    let error = Chip::ipu2().with_file("no such.json".as_ref()).unwrap_err();
    assert!(error.to_string().contains("no such.json"));
}

#[test]
fn a_better_chip_takes_fewer_cycles() {
    let on = |json| {
        cycles(
            &convolution(
                &chip_of(64).with_json(json).unwrap(),
                &square_product(512),
                "{}",
            )
            .unwrap(),
        )
    };
    for better in [
        r#"{"tiles_per_ipu": 128}"#,
        r#"{"ipus": 2}"#,
        r#"{"amp_units": 32}"#,
        r#"{"data_path_bytes": 16}"#,
        r#"{"exchange_bytes_per_cycle": 8}"#,
        r#"{"sync_cycles": 0}"#,
    ] {
        assert!(on(better) < on("{}"), "{better}");
    }
    assert!(on(r#"{"ipus": 2, "link_bytes_per_second": 1e9}"#) > on(r#"{"ipus": 2}"#));
}

#[test]
fn a_large_product_nears_the_published_peak_of_each_type() {
    let half_partials = r#"{"partialsType": "half"}"#;
    for (ty, options, peak) in [
        (Float, "{}", 16.0),
        (Half, "{}", 32.0),
        (Half, half_partials, 64.0),
        (Quarter, "{}", 128.0),
    ] {
        let chip = Chip {
            tiles_per_ipu: 1,
            ..Chip::ipu21()
        };
        let params = ConvParams::matmul(
            ty,
            if ty == Float { Float } else { Half },
            [1, 3072, 256, 16],
        );
        let rate = (3072 * 256 * 16) as f64
            / cycles(&convolution(&chip, &params, options).unwrap()) as f64;
        assert!(0.9 * peak < rate && rate < peak, "{ty} {options}: {rate}");
    }
}

#[test]
fn a_mapping_beyond_the_last_tile_is_refused() {
    let (graph, mut program) = (Graph::new(chip_of(8).target().unwrap()), Sequence::new());
    let far = graph.variable(Float, &[4], "far").unwrap();
    graph.set_tile(&far, 7).unwrap();
    graph.zero(&mut program, &far).unwrap();
    let error = Model::compile(&chip_of(4), graph.definition(), &[program]).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("far: it is mapped to tile 7, but the device's last tile is 3"),
        "{error}"
    );
}
