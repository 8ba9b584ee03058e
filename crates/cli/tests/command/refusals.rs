//! Commands that fail, with a message that names the cause.

use std::process::Command;

use crate::{PROGRAM, conv, expect, json, tremula};

#[test]
fn bad_input_exits_with_1() {
    let multi = |more: &str, flags: &str| format!("multi-conv --conv {} {flags}", conv(more));
    let add = "reduce-check --test Add --out-type float --partials-type float --k 1";
    let refusals = [
        ("matmul --device-type Cuda".into(), "no GPU device"),
        ("matmul --device-type Sim21".into(), "closed SDK"),
        ("matmul --device-type Gpu".into(), "unknown device"),
        ("matmul --threads 0".into(), "at least one thread"),
        ("matmul --tiles-per-ipu 0".into(), "at least one tile"),
        ("matmul --ipus 99999999".into(), "too many tiles"),
        ("matmul -i 0".into(), "--iterations"),
        ("matmul -s -1".into(), "invalid value '-1' for '--size"),
        ("matmul -s 99999999999".into(), "too many elements"),
        ("matmul -t int".into(), "floating-point"),
        ("matmul --shape {2,3}".into(), "three sizes"),
        (
            "matmul --memory_proportion nan".into(),
            "availableMemoryProportion",
        ),
        (
            "matmul --option partialType=half".into(),
            "did you mean `partialsType`",
        ),
        (
            "matmul --report no/folder/page.html".into(),
            "cannot write no/folder/page.html",
        ),
        ("matmul --target absent.json".into(), "absent.json"),
        ("multi-conv".into(), "--conv"),
        ("multi-conv --conv {".into(), "invalid JSON"),
        ("multi-conv --conv @absent.json".into(), "absent.json"),
        (
            "multi-conv --conv @/dev/zero".into(),
            "limit of 1048576 bytes",
        ),
        (multi(r#","batchsize":1"#, ""), "did you mean `batchSize`"),
        (
            multi(r#","outputTransform":{"stride":2}"#, ""),
            "`outputTransform.stride`: expected an array",
        ),
        (
            multi(r#","kernelTransform":{"dilation":[9,1]}"#, ""),
            "larger than the input",
        ),
        (
            multi(r#","fp8FormatFwd":"F143","fp8ScaleFwd":32"#, ""),
            "-32 to 31",
        ),
        (multi("", "--bwd true --wu true"), "give one"),
        (multi("", "--bwd maybe"), "true or false"),
        (multi("", "--input x.npy"), "--weights must be given once"),
        (multi("", "--gradient g.npy"), "not --gradient"),
        (
            "map-check --data-type bool --length 4 --in-place 1".into(),
            "no arithmetic on bool",
        ),
        (format!("{add} --dims 3 --update 0 --scale 0"), "rank 2"),
        (
            format!("{add} --dims 3 3 --update 1 --scale 1"),
            "cannot be combined",
        ),
        (format!("{add} --dims 3 3"), "--update"),
        ("run absent.onnx".into(), "absent.onnx"),
    ];
    for (line, cause) in refusals {
        let [output, message] = expect(1, tremula(&format!("{line} --json")));
        assert!(message.contains(cause), "{line}: {message}");
        let output: serde_json::Value = serde_json::from_str(&output).unwrap();
        assert!(output["error"].as_str().unwrap().contains(cause));
    }
}

#[test]
fn a_graph_that_does_not_fit_is_still_reported() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    let line = "matmul -s 512 --device-type IpuModel2 --tiles-per-ipu 1";
    let result = json(77, line);
    assert_eq!(result["fits"], false);
    assert!(result["max_tile_bytes"].as_u64() > Some(3 * 4 * 512 * 512));
    assert!(result["cycles"].as_u64() > Some(0));

    let mut command = tremula(&format!("{line} --compile-only --report"));
    command.arg(&page);
    assert!(expect(77, command)[1].contains("does not fit"));
    assert!(std::fs::read_to_string(page).unwrap().contains("</html>"));
}

#[test]
fn short_memory_exits_with_77() {
    let on_cpu = |conv: String| format!("multi-conv --device-type Cpu --conv {conv}");
    let lines = [
        "matmul -s 1000000".into(),
        "matmul -s 20000".into(),
        "matmul -s 20000 --compile-only".into(),
        "network --batch 100000".into(),
        // In the rest the graph fits, and the check does not.
        "matmul --shape {8,30000000,8}".into(),
        "map-check --data-type float --length 100000000 --in-place true".into(),
        "reduce-check --test Ops --dims {1000,1000,200} --out-type half --red-vect 0 --operation ADD".into(),
        on_cpu(conv("").replace("\"batchSize\":2", "\"batchSize\":400000")),
        on_cpu(conv(r#","inputTransform":{"paddingLower":[0,9000000000]},"outputTransform":{"stride":[1,3000000000]}"#)),
    ];
    for line in lines {
        let mut command = Command::new("sh");
        command.args(["-c", r#"ulimit -v 4194304; exec "$@""#, "sh", PROGRAM]);
        command.args(line.split_whitespace()).arg("--threads=2");
        assert!(expect(77, command)[1].contains("memory"), "{line}");
    }
}
