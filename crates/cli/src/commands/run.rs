//! `tremula run`: an ONNX model, on files or on random inputs.

use std::collections::HashMap;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use tremula_onnx::{ArrayView, Bound, DataType, Dim, Model, Session, SessionOptions, ValueInfo};

use crate::array::{Array, Encoding};
use crate::console::{counter, duration, note, progress};
use crate::flags::{OptionFlags, assignment};
use crate::npy;
use crate::runner::Runner;

#[derive(Args, Debug)]
pub struct Flags {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// The values of an input; repeatable. Inputs that are not given are random
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = assignment::<PathBuf>)]
    inputs: Vec<(String, PathBuf)>,
    /// The folder that receives NAME.npy for each output
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// The size of a named dimension that no input file settles; repeatable
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = assignment::<usize>)]
    dims: Vec<(String, usize)>,
    /// Run this many times, and report the median time
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU64,
}

pub fn run(flags: &Flags, mut options: OptionFlags, runner: &mut Runner) -> Result<()> {
    let mut session_options = SessionOptions::default();
    session_options.conv = options.apply(session_options.conv)?;
    session_options.matmul = options.apply(session_options.matmul)?;
    session_options.map = options.apply(session_options.map)?;
    session_options.reduce = options.apply(session_options.reduce)?;
    session_options.engine = runner.engine_options.clone();
    options.finish()?;
    if let Some(folder) = &flags.output_dir {
        ensure!(
            folder.is_dir() || !folder.exists(),
            "--output-dir: {} is not a folder",
            folder.display()
        );
    }

    let (start, loading) = (Instant::now(), progress("Reading the model"));
    let session =
        Session::with_options(Model::open(&flags.model)?, &runner.device, session_options);
    drop(loading);
    let load_seconds = start.elapsed().as_secs_f64();
    runner.console.record("load_seconds", load_seconds);
    let inputs = gather_inputs(flags, session.model(), runner.flags.compile_only)?;
    let views: Vec<_> = inputs
        .iter()
        .map(|input| input.as_ref().map(Input::view))
        .collect();

    let in_model = || flags.model.display().to_string();
    let (start, compiling) = (Instant::now(), progress("Compiling"));
    let executable = session.compile(&views).with_context(in_model)?;
    drop(compiling);
    if !runner.admit(&executable, start, 0)? {
        return Ok(());
    }
    let loading = progress("Loading");
    let mut bound = session.bind(&views).with_context(in_model)?;
    drop(loading);
    let compile_seconds = start.elapsed().as_secs_f64();
    runner.console.record("compile_seconds", compile_seconds);
    let [read, compiled] = [load_seconds, compile_seconds].map(duration);
    runner
        .console
        .say(format_args!("Read in {read}, compiled in {compiled}"));

    let outputs = run_repeatedly(&mut bound, flags.repeat.get(), runner)?;
    let mut paths = Vec::new();
    for (index, (info, array)) in session.model().outputs().iter().zip(&outputs).enumerate() {
        runner
            .console
            .say(format_args!("Output {:?}: {array}", info.name));
        paths.extend(
            flags
                .output_dir
                .iter()
                .map(|folder| folder.join(file_name(&info.name, index))),
        );
    }
    let Some(folder) = &flags.output_dir else {
        return Ok(());
    };
    std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    npy::write_all(&paths, &outputs)
}

fn run_repeatedly(bound: &mut Bound, repeats: u64, runner: &mut Runner) -> Result<Vec<Array>> {
    let outputs = bound
        .outputs()
        .iter()
        .map(|output| Array::zeros(encoding(output.data_type), &output.shape));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    runner.start_profile(bound.engine());
    let mut times = Vec::new();
    for _ in counter("Running", repeats).wrap_iter(0..repeats) {
        let start = Instant::now();
        bound.run_into(outputs.iter_mut().map(Array::bytes_mut))?;
        times.push(start.elapsed().as_secs_f64());
    }
    runner.keep_profile(bound.engine());
    times.sort_by(f64::total_cmp);
    let median = times[(times.len() - 1) / 2];
    runner.console.record("run_seconds", median);
    runner.report_speed(runner.flops(), median)?;
    Ok(outputs)
}

/// One input of the model. It has no values if it is random and nothing will run.
struct Input {
    data_type: DataType,
    shape: Vec<usize>,
    values: Option<Array>,
}

impl Input {
    fn view(&self) -> ArrayView<'_> {
        ArrayView {
            data_type: self.data_type,
            shape: &self.shape,
            bytes: self.values.as_ref().map_or(&[], Array::bytes),
        }
    }
}

fn encoding(data_type: DataType) -> Encoding {
    Encoding::new(
        data_type.element_type(),
        data_type.metadata().unwrap_or_default(),
    )
}

fn data_type(info: &ValueInfo) -> Result<DataType> {
    info.data_type
        .with_context(|| format!("input {info} has no type"))
}

/// The required inputs and then the optional ones, from files where there are files.
fn gather_inputs(flags: &Flags, model: &Model, shapes_only: bool) -> Result<Vec<Option<Input>>> {
    let declared: Vec<_> = model
        .inputs()
        .iter()
        .chain(model.optional_inputs())
        .collect();
    let mut inputs: Vec<Option<Input>> = declared.iter().map(|_| None).collect();
    let mut sizes = given_sizes(flags, &declared)?;
    for (name, path) in &flags.inputs {
        let index = model.input_index(name)?;
        let (info, file) = (declared[index], path.display());
        ensure!(inputs[index].is_none(), "input {name:?} is given twice");
        let array = npy::read(path, encoding(data_type(info)?), |shape| {
            ensure!(
                info.admits(shape),
                "its shape is {shape:?}, but the input is {info}"
            );
            Ok(())
        })?;
        for (dim, &size) in info.shape.iter().flatten().zip(&array.shape) {
            let Dim::Named(dim) = dim else { continue };
            if let Some((_, given)) = flags
                .dims
                .iter()
                .find(|(name, given)| name == dim && *given != size)
            {
                bail!("{file}: dimension {dim:?} is {size} there, but --dim makes it {given}");
            }
            sizes.entry(dim).or_insert(size);
        }
        inputs[index] = Some(Input {
            data_type: data_type(info)?,
            shape: array.shape.clone(),
            values: Some(array),
        });
    }

    let mut rng = fastrand::Rng::with_seed(0);
    for (info, input) in model
        .inputs()
        .iter()
        .zip(&mut inputs)
        .filter(|(_, input)| input.is_none())
    {
        let shape = info.bound_shape(|dim| sizes.get(dim).copied());
        let shape = shape.map_err(|error| {
            anyhow!("{error}; give --dim NAME=SIZE, or the input's file with --input")
        })?;
        let data_type = data_type(info)?;
        let values = (!shapes_only)
            .then(|| random(encoding(data_type), &shape, &mut rng))
            .transpose()?;
        if !shapes_only {
            note(format_args!(
                "Input {:?} was not given, so it is random: {data_type}{shape:?}",
                info.name
            ));
        }
        *input = Some(Input {
            data_type,
            shape,
            values,
        });
    }
    Ok(inputs)
}

fn given_sizes<'a>(flags: &'a Flags, declared: &[&ValueInfo]) -> Result<HashMap<&'a str, usize>> {
    for (name, _) in &flags.dims {
        let mut dims = declared.iter().flat_map(|info| info.shape.iter().flatten());
        let inputs = || {
            declared
                .iter()
                .take(8)
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(", ")
        };
        ensure!(
            dims.any(|dim| *dim == Dim::Named(name.clone())),
            "--dim: no input has a dimension {name:?}: {}",
            inputs()
        );
    }
    Ok(flags
        .dims
        .iter()
        .map(|(name, size)| (name.as_str(), *size))
        .collect())
}

/// Integers are 0 or 1, which suits both masks and indices.
fn random(encoding: Encoding, shape: &[usize], rng: &mut fastrand::Rng) -> Result<Array> {
    match encoding.is_real() {
        true => Array::from_floats(encoding, shape, || rng.f32()),
        false => Array::from_floats(encoding, shape, || rng.bool().into()),
    }
}

/// A name from the model cannot leave the folder, and no two names share a file.
fn file_name(name: &str, index: usize) -> String {
    /// File systems take 255 bytes, which leaves room for the index and the suffix.
    const LONGEST: usize = 230;
    let escape = |letter: char| match letter.is_ascii_control() || "/\\%".contains(letter) {
        true => format!("%{:02X}", u32::from(letter)),
        false => letter.into(),
    };
    let name: String = name.chars().map(escape).collect();
    match name.floor_char_boundary(LONGEST) {
        end if end < name.len() => format!("{}%~{index}.npy", &name[..end]),
        _ => format!("{name}.npy"),
    }
}
