//! The `tremula` command.
#![forbid(unsafe_code)]

mod array;
mod check;
mod commands;
mod console;
mod files;
mod flags;
mod interrupts;
mod npy;
mod runner;
mod stopwatch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use tremula::{Device, ErrorKind};

use crate::commands::{map_check, matmul, multi_conv, network, reduce_check, run};
use crate::console::{Console, note, print_line};
use crate::flags::{CommonFlags, OptionFlags};
use crate::runner::{Defaults, Runner};

/// The status that test runners count as a skip.
const DOES_NOT_FIT: u8 = 77;

/// Plans and compiles tensor graphs ahead of time, for CPUs and for models of tiled chips.
#[derive(Parser)]
#[command(name = "tremula", version, args_override_self = true)]
#[command(
    after_help = "Exit status: 0 for success, 1 for a mismatch or bad input, 77 when the graph does not fit in memory."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a built-in network with seeded weights, and print its time and profile
    Network(With<network::Flags>),
    /// Run an ONNX model
    Run(With<run::Flags>),
    /// Time matrix multiplication
    Matmul(With<matmul::Flags>),
    /// Run convolutions or their gradients, on files or checked on random data
    MultiConv(With<multi_conv::Flags>),
    /// Check an expression, fused and unfused, against the reference
    MapCheck(With<map_check::Flags>),
    /// Check a reduction against the reference
    ReduceCheck(With<reduce_check::Flags>),
    /// List the devices
    Devices,
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// A command's own flags with those of every command.
#[derive(Args)]
#[command(allow_negative_numbers = true)]
struct With<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    common: CommonFlags,
}

impl<T: Args> With<T> {
    fn execute(
        &self,
        defaults: Defaults,
        command: fn(&T, OptionFlags, &mut Runner) -> Result<()>,
    ) -> Result<()> {
        let (mut console, mut options) = (
            Console::new(self.common.json),
            OptionFlags::new(&self.common),
        );
        let outcome = Runner::open(&self.common, defaults, &mut options, &mut console).and_then(
            |mut runner| {
                let outcome = command(&self.own, options, &mut runner);
                let reported = runner.finish(outcome.is_ok());
                outcome.and(reported)
            },
        );
        if let Err(error) = &outcome {
            console.record("error", format!("{error:#}"));
        }
        console.finish();
        outcome
    }
}

fn execute(command: Command) -> Result<()> {
    let cpu = Defaults {
        device: "Cpu",
        tiles: None,
    };
    let model = Defaults {
        device: "IpuModel2",
        ..cpu
    };
    let on_tiles = |tiles| Defaults {
        tiles: Some(tiles),
        ..cpu
    };
    match command {
        Command::Network(flags) => flags.execute(cpu, network::run),
        Command::Run(flags) => flags.execute(cpu, run::run),
        Command::Matmul(flags) => flags.execute(cpu, matmul::run),
        Command::MultiConv(flags) => flags.execute(model, multi_conv::run),
        Command::MapCheck(flags) => flags.execute(on_tiles(1), map_check::run),
        Command::ReduceCheck(flags) => flags.execute(on_tiles(64), reduce_check::run),
        Command::Devices => {
            Device::list().iter().for_each(print_line);
            Ok(())
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "tremula", &mut script);
            print_line(String::from_utf8(script)?);
            Ok(())
        }
    }
}

fn main() -> ExitCode {
    let words = flags::normalised(std::env::args_os());
    let arguments = match Arguments::try_parse_from(&words) {
        Ok(arguments) => arguments,
        Err(message) => {
            let _ = message.print();
            let mut console =
                Console::new(message.use_stderr() && words.contains(&"--json".into()));
            console.record("error", message.to_string());
            console.finish();
            return u8::from(message.use_stderr()).into();
        }
    };
    let outcome = interrupts::watch().and_then(|()| execute(arguments.command));
    let Err(error) = outcome.and_then(|()| console::check_output()) else {
        return ExitCode::SUCCESS;
    };
    note(format_args!("error: {error:#}"));
    match error
        .downcast_ref::<tremula::Error>()
        .map(tremula::Error::kind)
    {
        Some(ErrorKind::OutOfMemory) => DOES_NOT_FIT.into(),
        _ => ExitCode::FAILURE,
    }
}
