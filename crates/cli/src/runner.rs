//! What every command does with its device: compile, run, time and report.

use std::time::Instant;

use anyhow::Result;
use tremula::report::PlanReport;
use tremula::{
    Device, DeviceOptions, Engine, EngineOptions, Executable, Graph, HostRead, Profile, Sequence,
    Tensor,
};

use crate::array::Array;
use crate::console::{Console, duration, note, progress};
use crate::files;
use crate::flags::{CommonFlags, OptionFlags};
use crate::stopwatch::{Elapsed, Stopwatch};

/// Repeats of a short run stop after this long.
const REPEAT_SECONDS: f64 = 0.2;
/// They also stop after this many, which is enough to wake the threads and fill the caches.
const MOST_REPEATS: usize = 10;

/// A command's device, where its flags name none.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub device: &'static str,
    /// `None` is the whole chip.
    pub tiles: Option<usize>,
}

pub struct Runner<'a> {
    pub flags: &'a CommonFlags,
    pub console: &'a mut Console,
    pub device: Device,
    /// A graph that does not fit compiles under these, so that it can be reported before it is refused.
    pub engine_options: EngineOptions,
    must_fit: bool,
    pub attach_time: Elapsed,
    /// The latest, on an IPU model or where the flags ask for one.
    profile: Option<Profile>,
    executable: Option<Executable>,
    /// The program whose cycles are reported.
    measured: usize,
}

impl<'a> Runner<'a> {
    pub fn open(
        flags: &'a CommonFlags,
        defaults: Defaults,
        options: &mut OptionFlags,
        console: &'a mut Console,
    ) -> Result<Self> {
        let stopwatch = Stopwatch::start();
        let default = if flags.target.is_some() {
            "IpuModel2"
        } else {
            defaults.device
        };
        let device = Device::open(flags.device_type.as_deref().unwrap_or(default))?;
        let device = match &flags.target {
            Some(path) => device.with_chip_file(path)?,
            None => device,
        };
        let device = device.resized(&DeviceOptions {
            threads: flags.threads.map(usize::from),
            tiles_per_ipu: flags.tiles_per_ipu.map(usize::from).or(defaults.tiles),
            ipus: flags.ipus.map(usize::from),
        })?;
        files::check_destinations(&flags.report)?;
        let engine_options = options.apply(EngineOptions::default())?;
        console.record("device", device.name());
        Ok(Self {
            flags,
            console,
            device,
            must_fit: !engine_options.allow_out_of_memory,
            engine_options: engine_options.allow_out_of_memory(true),
            attach_time: stopwatch.elapsed(),
            profile: None,
            executable: None,
            measured: 0,
        })
    }

    pub fn graph(&self) -> Graph {
        Graph::new(self.device.target())
    }

    /// Whether the device is a model of a chip, so that the host's speed says nothing about it.
    pub fn is_model(&self) -> bool {
        self.device.name() != "Cpu"
    }

    fn wants_profile(&self) -> bool {
        self.flags.profile == Some(true) || self.flags.report.is_some()
    }

    /// An engine, unless `--compile-only` was given. `measured` is the program whose cycles are reported.
    pub fn compile(
        &mut self,
        graph: &Graph,
        programs: &[Sequence],
        measured: usize,
    ) -> Result<Option<Engine>> {
        let (start, _progress) = (Instant::now(), progress("Compiling"));
        let executable = Executable::compile(&self.device, graph, programs, &self.engine_options)?;
        let will_run = !self.flags.compile_only && (!self.must_fit || executable.check_fit().is_ok());
        let engine = will_run
            .then(|| Engine::load(&executable))
            .transpose();
        self.report_compilation(&executable, measured, start.elapsed().as_secs_f64())?;
        Ok(engine?)
    }

    /// Reports what is known before any run, and fails if the graph does not fit.
    pub fn report_compilation(
        &mut self,
        executable: &Executable,
        measured: usize,
        seconds: f64,
    ) -> Result<()> {
        self.console.record("compile_seconds", seconds);
        self.executable = Some(executable.clone());
        if self.is_model() || self.wants_profile() {
            let profile = self.profile.insert(executable.profile());
            profile
                .warnings
                .iter()
                .for_each(|warning| note(format_args!("warning: {warning}")));
            if let Some(tiles) = profile.tiles() {
                self.console
                    .record("cycles", profile.programs[measured].pass_cycles());
                self.console
                    .record("max_tile_bytes", tiles.max_tile_bytes());
                self.console.record("fits", tiles.fits());
            }
        }
        self.measured = measured;
        if self.flags.compile_only && !self.is_model() {
            tremula::check_memory(executable.profile().memory.total().try_into()?)?;
        }
        if self.must_fit {
            executable.check_fit()?;
        }
        Ok(())
    }

    /// The name and the plan of each step that has one.
    pub fn plans(&self) -> Vec<PlanReport> {
        self.executable
            .as_ref()
            .map(|executable| executable.profile().plans)
            .unwrap_or_default()
    }

    /// Runs a program that leaves its own inputs as they were, until it is at its speed. Gives its best time.
    pub fn warm_up(&self, engine: &mut Engine, program: usize) -> Result<f64> {
        let (start, _progress) = (Instant::now(), progress("Running"));
        let mut best = f64::INFINITY;
        for _ in 0..MOST_REPEATS {
            let run = Instant::now();
            engine.run(program)?;
            best = best.min(run.elapsed().as_secs_f64());
            if start.elapsed().as_secs_f64() > REPEAT_SECONDS {
                break;
            }
        }
        Ok(best)
    }

    /// The best time of a few runs of such a program.
    pub fn time_warm(&mut self, engine: &mut Engine, program: usize) -> Result<f64> {
        let seconds = self.warm_up(engine, program)?;
        if self.wants_profile() {
            self.time(engine, program)?;
        }
        self.console.record("run_seconds", seconds);
        Ok(seconds)
    }

    /// Times one run, which is profiled if the flags ask for that.
    pub fn time(&mut self, engine: &mut Engine, program: usize) -> Result<Elapsed> {
        let _progress = progress("Running");
        self.start_profile(engine);
        let stopwatch = Stopwatch::start();
        engine.run(program)?;
        let elapsed = stopwatch.elapsed();
        self.console.record("run_seconds", elapsed.wall);
        self.keep_profile(engine);
        Ok(elapsed)
    }

    pub fn start_profile(&self, engine: &mut Engine) {
        if self.wants_profile() {
            engine.set_profiling(true);
        }
    }

    pub fn keep_profile(&mut self, engine: &Engine) {
        if self.wants_profile() {
            self.profile = Some(engine.profile());
        }
    }

    /// Prints the speed of a run beside the limit of the machine, which takes a moment to measure.
    pub fn report_speed(&mut self, flops: f64, seconds: f64) -> Result<()> {
        let gflops = flops / seconds / 1e9;
        self.console.record("gflops", gflops);
        if self.is_model() {
            self.console.say(format_args!(
                "The model computed the values in {}",
                duration(seconds)
            ));
        } else if !self.console.is_json() {
            let (limit, threads) = (self.device.peak()?.flops / 1e9, self.device.threads());
            self.console.say(format_args!(
                "{}: {gflops:.1} GFLOP/s, {:.0}% of the {limit:.0} GFLOP/s that {threads} thread{} of this machine can multiply and add",
                duration(seconds),
                100.0 * gflops / limit,
                if threads == 1 { "" } else { "s" },
            ));
        }
        Ok(())
    }

    /// Prints and writes the profile, which is wanted most when the command has failed.
    pub fn finish(self) -> Result<()> {
        let Some(profile) = self.profile else {
            return Ok(());
        };
        if self.flags.profile == Some(true) {
            self.console.say(format_args!("\n{profile}"));
            self.console.record("profile", &profile);
        }
        if let Some(tiles) = profile.tiles() {
            let cycles = profile.programs[self.measured].pass_cycles();
            self.console.say(format_args!(
                "{}: {cycles} cycles a pass, which is {} on the chip; the fullest tile holds {} of {} bytes",
                self.device,
                duration(cycles as f64 / tiles.clock_hz),
                tiles.max_tile_bytes(),
                tiles.bytes_per_tile,
            ));
        }
        self.flags.report.as_ref().map_or(Ok(()), |path| {
            files::write_text(path, &profile.html())
        })
    }
}

/// The values of `tensor`, through its handle.
pub fn download(engine: &mut Engine, handle: &HostRead<u8>, tensor: &Tensor) -> Result<Array> {
    let mut array = Array::zeros(tensor.element_type(), tensor.shape())?;
    engine.read_into(handle, array.bytes_mut())?;
    Ok(array)
}
