//! Commands that succeed.

use std::fs;

use crate::{conv, expect, json, text, tremula};

const DEVICES: [&str; 3] = ["Cpu", "IpuModel2", "IpuModel21"];

#[test]
fn json_has_the_fields_of_its_device_and_phase() {
    let commands = [
        "matmul -s 24".into(),
        format!("multi-conv --conv {}", conv("")),
        "map-check --data-type half --length 9 --slices 3 --in-place YES".into(),
        "reduce-check --test Ops --dims {4,5,6} --out-type int --red-vect {2,0} --operation MAX"
            .into(),
        "network --pixels 8".to_owned(),
    ];
    for (command, device) in commands
        .iter()
        .flat_map(|command| ["Cpu", "IpuModel2"].map(|device| (command, device)))
    {
        let line =
            format!("{command} --device_type={device} --threads 2 --tiles_per_ipu 128 --ipus 2");
        let compiled = json(0, &format!("{line} --compile-only"));
        assert!(compiled["compile_seconds"].as_f64() > Some(0.0));
        assert!(compiled["run_seconds"].is_null());
        for field in ["cycles", "max_tile_bytes"] {
            assert_eq!(compiled[field].as_u64() > Some(0), device != "Cpu");
        }
        assert_eq!(
            compiled["fits"].as_bool(),
            (device != "Cpu").then_some(true)
        );
        let ran = json(0, &line);
        assert!(ran["run_seconds"].as_f64() > Some(0.0));
        assert_eq!(ran["cycles"], compiled["cycles"]);
    }
}

#[test]
fn matmul_prints_its_lines_in_order() {
    let output = text("matmul -s 40 -i 3 -g 2 --partials_type float --128bit_load --fast_reduce");
    let starts = [
        "Matrix 40x40 multiplication iterations = 3",
        "Device attach: ",
        "Build program: ",
        "Graph compilation: ",
        "3 Program runs took : ",
        "elapsed time: ",
        "average kernel run time: ",
        "GFLOPS: ",
    ];
    for (line, start) in output.lines().zip(starts) {
        assert!(line.starts_with(start), "{output}");
    }
    assert!(output.lines().last().unwrap().contains("measured limit"));

    let result = json(0, "matmul --shape {3,50,7} -g 2 -i 4");
    let operations =
        result["gflops"].as_f64().unwrap() * 1e9 * result["run_seconds"].as_f64().unwrap();
    assert_eq!(operations.round(), f64::from(4 * 2 * 3 * 7 * (2 * 50 - 1)));
}

#[test]
fn matmul_passes_its_check_in_every_type() {
    for device in DEVICES {
        for ty in ["float", "half", "bfloat16", "quarter"] {
            for shape in [
                "--size 33 -i 50",
                "--shape {1,700,1}",
                "--shape {5,0,3}",
                "--size 0",
            ] {
                json(
                    0,
                    &format!("matmul --device-type {device} --tiles-per-ipu 8 -t {ty} {shape}"),
                );
            }
        }
    }
}

#[test]
fn cycles_are_those_of_one_pass() {
    let cycles = |iterations| {
        json(
            0,
            &format!("matmul --device-type IpuModel2 --tiles-per-ipu 4 -s 32 -i {iterations}"),
        )["cycles"]
            .take()
    };
    assert_eq!(cycles(1), cycles(7));
}

#[test]
fn every_pass_matches_the_reference() {
    let strided = conv(
        r#","outputTransform":{"stride":[2,1]},"inputTransform":{"paddingLower":["1",2],"flip":[1,0]}"#,
    );
    let quarter = conv(
        r#","inputType":"quarter","outputType":"half","fp8FormatBwd":"F152","fp8ScaleBwd":-3"#,
    );
    for device in DEVICES {
        for pass in [
            "",
            "--bwd on",
            "--bwd 1 --enable-convolution-reuse false",
            "--wu True",
        ] {
            let output = text(&format!(
                "multi-conv --conv {strided} --conv {quarter} --device-type {device} --tiles-per-ipu 6 {pass}"
            ));
            assert!(
                output.starts_with("got 2 convs\n") && output.contains("matches the reference")
            );
        }
    }
}

#[test]
fn the_plan_report_describes_the_pass_that_runs() {
    let conv = conv("");
    for device in ["", "--device-type Cpu"] {
        let output = text(&format!(
            "multi-conv --conv {conv} --conv {conv} --bwd true --report-plan true --compile-only {device}"
        ));
        assert_eq!(
            output
                .matches(" Input: 5x{5,5}\n Output: 3\nPlan:\n")
                .count(),
            2,
            "{output}"
        );
        assert_eq!(output.contains("Estimated cost"), device.is_empty());
    }
}

#[test]
fn a_shape_survives_the_shells_brace_expansion() {
    for flags in [
        "--dims 4 5 6 --red-vect 0 2",
        "--dims=4 --dims=5 --dims=6 --red-vect=0 --red-vect=2",
    ] {
        let output = text(&format!(
            "reduce-check --test Ops --out-type float --operation ADD {flags}"
        ));
        assert!(output.contains("on 5 elements"));
    }
}

#[test]
fn sums_are_checked_in_every_form() {
    for form in [
        "--update 0 --scale 0",
        "--update 0 --scale 1",
        "--update 1 --scale 0",
        "--update 1 --scale 0 --many 3",
    ] {
        let output = text(&format!(
            "reduce-check --test Add --dims {{9,21}} --partials-type half --out-type float --k -2.5 {form}"
        ));
        assert!(output.contains("on 21 elements"));
    }
    // The scaled sum wraps.
    text(
        "reduce-check --test Add --dims {9,21} --partials-type int --out-type int --k 1e9 --update 1 --scale 0",
    );
}

#[test]
fn an_option_wins_over_its_flag() {
    let cycles = |flags| {
        json(0, &format!("matmul --device-type IpuModel2 --tiles-per-ipu 4 -s 64 -t half --compile-only {flags}"))["cycles"].take()
    };
    let half = cycles("--partials_type half");
    assert_ne!(half, cycles(""));
    assert_eq!(
        half,
        cycles("--option partialsType=half --partials_type float")
    );
}

#[test]
fn the_profile_flag_takes_an_optional_bool() {
    for (flag, shown) in [
        ("--profile", true),
        ("--profile=on", true),
        ("--profile TRUE", true),
        ("--profile no", false),
        ("", false),
    ] {
        let line = format!("map-check --data-type float {flag} --length 5 --in-place false");
        assert_eq!(text(&line).contains("Steps of program 0"), shown);
        assert_eq!(json(0, &line)["profile"].is_object(), shown);
    }
}

#[test]
fn the_network_prints_a_short_profile() {
    let output = text("network --pixels 16");
    for word in ["stem", "stage4", "classifier", "measured limit"] {
        assert!(output.contains(word), "{output}");
    }
    assert!(output.lines().count() < 16);
}

#[test]
fn json_files_are_read_as_editors_save_them() {
    let folder = tempfile::tempdir().unwrap();
    let cycles = |save: fn(&str) -> String| {
        fs::write(folder.path().join("é.json"), save(&conv(""))).unwrap();
        fs::write(
            folder.path().join("my chip.json"),
            save(r#"{"tiles_per_ipu":2,"ipus":1}"#),
        )
        .unwrap();
        let mut command = tremula("multi-conv --conv @é.json --compile-only --target");
        command.arg("my chip.json").current_dir(&folder);
        expect(0, command)
    };
    let on_windows = |text: &str| format!("\u{feff}{}\r\n", text.replace(":2,", ":\"2\",\r\n\t"));
    assert_eq!(cycles(on_windows), cycles(|text| text.into()));
}

#[test]
fn help_and_completions_name_the_flags() {
    for command in [
        "matmul",
        "multi-conv",
        "map-check",
        "reduce-check",
        "run",
        "network",
    ] {
        assert!(text(&format!("{command} --help")).contains("--tiles-per-ipu"));
    }
    for shell in ["bash", "zsh", "fish"] {
        assert!(text(&format!("completions {shell}")).contains("output-dir"));
    }
    assert_eq!(Vec::from_iter(text("devices").lines()), DEVICES);
}
