//! What every command does with its device: compile, run, time and report.

use std::time::Instant;

use anyhow::Result;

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
pub const REPEAT_SECONDS: f64 = 0.1;
/// They also stop after this many, which is enough to wake the threads and fill the caches.
const MOST_REPEATS: usize = 10;

/// A command's device, where its flags name none.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub device: &'static str,
    /// `None` is the whole chip.
    pub tiles: Option<usize>,
}

/// Program 0 is the one whose cycles and time are reported.
pub struct Runner<'a> {
    pub flags: &'a CommonFlags,
    pub console: &'a mut Console,
    pub device: Device,
    /// A graph that does not fit compiles under these, so that it can be reported before it is refused.
    pub engine_options: EngineOptions,
    pub attach_time: Elapsed,
    must_fit: bool,
    /// That of the compilation, or of the latest profiled runs.
    profile: Option<Profile>,
}

impl<'a> Runner<'a> {
    pub fn open(
        flags: &'a CommonFlags,
        defaults: Defaults,
        options: &mut OptionFlags,
        console: &'a mut Console,
    ) -> Result<Self> {
        let stopwatch = Stopwatch::start();
        let name = flags.device_type.as_deref();
        let (device, tiles) = match &flags.target {
            Some(path) => (
                Device::open(name.unwrap_or("IpuModel2"))?.with_chip_file(path)?,
                None,
            ),
            None => (
                Device::open(name.unwrap_or(defaults.device))?,
                defaults.tiles,
            ),
        };
        let device = device.resized(&DeviceOptions {
            threads: flags.threads,
            tiles_per_ipu: flags.tiles_per_ipu.or(tiles),
            ipus: flags.ipus,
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
        })
    }

    pub fn graph(&self) -> Graph {
        Graph::new(self.device.target())
    }

    /// Whether the device is a model of a chip, so that the host's speed says nothing about it.
    pub fn is_model(&self) -> bool {
        self.device.chip().is_some()
    }

    pub fn wants_profile(&self) -> bool {
        self.flags.profile || self.flags.report.is_some()
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.profile.as_ref()
    }

    /// An engine, unless `--compile-only` was given. The command will need `host_bytes` beside it.
    pub fn compile(
        &mut self,
        graph: &Graph,
        programs: &[Sequence],
        host_bytes: usize,
    ) -> Result<Option<Engine>> {
        let (start, compiling) = (Instant::now(), progress("Compiling"));
        let executable = Executable::compile(&self.device, graph, programs, &self.engine_options)?;
        drop(compiling);
        if !self.admit(&executable, start, host_bytes)? {
            return Ok(None);
        }
        let _loading = progress("Loading");
        let engine = Engine::load(&executable)?;
        self.console
            .record("compile_seconds", start.elapsed().as_secs_f64());
        Ok(Some(engine))
    }

    /// Reports what is known before any run, and fails if memory is short. Gives whether to go on and run.
    pub fn admit(
        &mut self,
        executable: &Executable,
        start: Instant,
        host_bytes: usize,
    ) -> Result<bool> {
        self.console
            .record("compile_seconds", start.elapsed().as_secs_f64());
        let profile = executable.profile();
        for warning in &profile.warnings {
            note(format_args!("warning: {warning}"));
        }
        let device_bytes = usize::try_from(profile.memory.total())?;
        match profile.tiles() {
            Some(tiles) => {
                self.console
                    .record("cycles", profile.programs[0].pass_cycles());
                self.console
                    .record("max_tile_bytes", tiles.max_tile_bytes());
                self.console.record("fits", tiles.fits());
            }
            None => tremula::check_memory(device_bytes)?,
        }
        let profile = self.profile.insert(profile);
        if self.must_fit {
            executable.check_fit()?;
        }
        if self.flags.compile_only {
            if profile.tiles().is_none() {
                let seconds = duration(start.elapsed().as_secs_f64());
                self.console.say(format_args!(
                    "Compiled in {seconds}; a run needs {device_bytes} bytes"
                ));
            }
            return Ok(false);
        }
        tremula::check_memory(device_bytes.saturating_add(host_bytes))
            .map_err(|error| error.context("the graph, with the command's data and checks"))?;
        Ok(true)
    }

    /// The best time of a few runs of program 0, which must be one that can run again.
    pub fn warm_up(&self, engine: &mut Engine) -> Result<f64> {
        let (start, _progress) = (Instant::now(), progress("Running"));
        let mut best = f64::INFINITY;
        for _ in 0..MOST_REPEATS {
            let run = Instant::now();
            engine.run(0)?;
            best = best.min(run.elapsed().as_secs_f64());
            if start.elapsed().as_secs_f64() > REPEAT_SECONDS {
                break;
            }
        }
        Ok(best)
    }

    /// As [`warm_up`](Self::warm_up), and reported. Profiling has runs of its own, so that it slows none that count.
    pub fn time_warm(&mut self, engine: &mut Engine, profiled: bool) -> Result<f64> {
        let seconds = self.warm_up(engine)?;
        self.console.record("run_seconds", seconds);
        // A model's profile needs no run.
        if profiled && !self.is_model() {
            engine.set_profiling(true);
            self.warm_up(engine)?;
            self.profile = Some(engine.profile());
        }
        Ok(seconds)
    }

    /// Times one run of program 0, which is profiled if the flags ask for that.
    pub fn time(&mut self, engine: &mut Engine) -> Result<Elapsed> {
        let _progress = progress("Running");
        self.start_profile(engine);
        let stopwatch = Stopwatch::start();
        engine.run(0)?;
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

    /// The operations of one pass of program 0.
    pub fn flops(&self) -> f64 {
        let steps = self
            .profile
            .iter()
            .flat_map(|profile| &profile.programs[0].steps);
        steps.map(|step| step.flops as f64).sum()
    }

    /// Prints the speed of a run beside the limit of the machine, which takes a moment to measure.
    pub fn report_speed(&mut self, flops: f64, seconds: f64) -> Result<()> {
        let gflops = flops / seconds.max(f64::MIN_POSITIVE) / 1e9;
        self.console.record("gflops", gflops);
        let time = duration(seconds);
        if self.is_model() {
            self.console
                .say(format_args!("The model computed the values in {time}"));
        } else if !self.console.is_json() {
            let (limit, threads) = (self.device.peak()?.flops / 1e9, self.device.threads());
            self.console.say(format_args!(
                "One pass takes {time}: {gflops:.1} GFLOP/s, {:.0}% of this machine's measured limit, {limit:.0} GFLOP/s on {threads} thread{}",
                100.0 * gflops / limit,
                if threads == 1 { "" } else { "s" },
            ));
        }
        Ok(())
    }

    /// Prints and writes the profile. That of a model is wanted most when the command has failed.
    pub fn finish(self, has_succeeded: bool) -> Result<()> {
        let is_wanted = |profile: &Profile| has_succeeded || profile.tiles().is_some();
        let Some(profile) = self.profile.filter(is_wanted) else {
            return Ok(());
        };
        if self.flags.profile {
            self.console.say(format_args!("\n{profile}"));
            self.console.record("profile", &profile);
        }
        if let Some(tiles) = profile.tiles() {
            let cycles = profile.programs[0].pass_cycles();
            self.console.say(format_args!(
                "{}: {cycles} cycles a pass, which is {} on the chip; the fullest tile needs {} of its {} bytes",
                profile.device.escape_debug(),
 duration(cycles as f64 / tiles.clock_hz),
                tiles.max_tile_bytes(),
                tiles.bytes_per_tile,
            ));
        }
        let Some(path) = &self.flags.report else {
            return Ok(());
        };
        files::write_all(&[(path, profile.html())], |page, file| {
            Ok(file.write_all(page.as_bytes())?)
        })
    }
}

/// The values of `tensor`, through its handle.
pub fn download(engine: &mut Engine, handle: &HostRead<u8>, tensor: &Tensor) -> Result<Array> {
    let mut array = Array::zeros(tensor.element_type(), tensor.shape())?;
    engine.read_into(handle, array.bytes_mut())?;
    Ok(array)
}
