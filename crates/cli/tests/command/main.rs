//! The command's flags, output and exit status. What it does with arrays in files is tested against NumPy, in `../files`.

mod process;
mod refusals;
mod results;

use std::process::{Command, Output};

use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_tremula");

/// The JSON of a small convolution with groups and unequal channels, with `more` keys. It has no spaces.
fn conv(more: &str) -> String {
    let keys = r#""dataType":"float","batchSize":2,"numConvGroups":2,"inputChannelsPerConvGroup":3,"outputChannelsPerConvGroup":5,"inputFieldShape":[7,6],"kernelShape":[3,2]"#;
    format!("{{{keys}{more}}}")
}

/// The command with the words of `line`.
fn tremula(line: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(line.split_whitespace());
    command
}

/// Standard output and standard error of a command that must end with `status`.
#[track_caller]
fn expect(status: i32, mut command: Command) -> [String; 2] {
    let Output {
        status: found,
        stdout,
        stderr,
    } = command.output().unwrap();
    let texts = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(found.code(), Some(status), "{command:?}: {texts:?}");
    texts
}

#[track_caller]
fn text(line: &str) -> String {
    let [output, _] = expect(0, tremula(line));
    output
}

#[track_caller]
fn json(status: i32, line: &str) -> Value {
    serde_json::from_str(&expect(status, tremula(&format!("{line} --json")))[0]).unwrap()
}
