//! The command among other processes.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{expect, tremula};

#[test]
fn a_signal_ends_a_long_run_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = tremula("matmul -s 64 -i 1000000000000 --report page.html");
    let mut child = command
        .current_dir(&folder)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("Graph compilation")));
    // Not SIGINT, which a shell has its background jobs ignore.
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_closed_pipe_does_not_stop_the_work() {
    let folder = tempfile::tempdir().unwrap();
    for line in [
        "matmul -s 8 --profile --report page.html",
        "completions bash",
        "--help",
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = tremula(line);
        command.current_dir(&folder).stdout(writer);
        assert_eq!(expect(0, command)[1], "");
    }
    assert!(folder.path().join("page.html").exists());
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let mut command = tremula("matmul -s 8 --json");
    command.stdout(std::fs::File::create("/dev/full").unwrap());
    assert!(expect(1, command)[1].contains("standard output"));
}
