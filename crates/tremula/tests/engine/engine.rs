//! Engines: host transfers, the caller's buffers, streams, shared weights and profiles.

use std::sync::mpsc;

use tremula::ElementType::{Bool, Float};
use tremula::prelude::*;
use tremula::{Error, HostRead, HostWrite, Result, WeightCache};

/// `y = view(2x + 1)` for an `x` of 2 by 3.
fn affine(view: fn(&Tensor) -> Result<Tensor>) -> Result<(Engine, HostWrite<f32>, HostRead<f32>)> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let x = graph.variable(Float, &[2, 3], "x")?;
    let y = view(&graph.map(&mut program, 2.0 * &x + 1.0)?)?;
    let (x, y) = (graph.host_write(&x, "x")?, graph.host_read(&y, "y")?);
    Ok((Engine::new(&Device::cpu(), &graph, [&program])?, x, y))
}

const X: [f32; 6] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

#[test]
fn devices_open_by_name() {
    for device in Device::list() {
        assert_eq!(
            Device::open(&device.name().to_lowercase()).unwrap().name(),
            device.name()
        );
    }
    assert_fails(Device::open("Sim2"), "closed SDK");
    assert_fails(Device::open("Gpu"), "the devices are Cpu");
    assert_fails(Device::cpu().with_threads(0), "at least one thread");
}

#[test]
fn a_run_uses_the_callers_buffers_and_keeps_no_stale_copy() -> Result<()> {
    let (mut engine, x, y) = affine(Tensor::transpose)?;
    let mut result = [0.0; 6];
    engine.run_with(
        0,
        &[Input::new(&x, &X)],
        &mut [Output::new(&y, &mut result)],
    )?;
    assert_eq!(result, [1.0, 7.0, 3.0, 9.0, 5.0, 11.0]);
    assert_fails(engine.read(&y), "does not hold \"y\"");
    assert_fails(engine.run(0), "does not hold \"x\"");
    engine.write(&x, &[1.0; 6])?;
    engine.run(0)?;
    assert_eq!(engine.read(&y)?, [3.0; 6]);
    assert_eq!(result[1], 7.0);
    Ok(())
}

#[test]
fn unaligned_and_repeated_buffers_are_copied() -> Result<()> {
    let (mut engine, x, y) = affine(|y| Ok(y.clone()))?;
    let (mut from, mut to, mut second, mut third) = ([0u32; 7], [0u32; 7], [0.0; 6], [0.0; 6]);
    let from = &mut bytemuck::cast_slice_mut(&mut from)[1..25];
    from.copy_from_slice(bytemuck::cast_slice(&X));
    let to = &mut bytemuck::cast_slice_mut(&mut to)[3..27];
    let outputs = &mut [
        Output::bytes(y.id(), to),
        Output::new(&y, &mut second),
        Output::new(&y, &mut third),
    ];
    engine.run_with(0, &[Input::bytes(x.id(), from)], outputs)?;
    assert_eq!([second, third], [X.map(|x| 2.0 * x + 1.0); 2]);
    assert_eq!(to, bytemuck::cast_slice::<f32, u8>(&second));
    Ok(())
}

#[test]
fn state_survives_runs_on_the_callers_buffers() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let (step, total) = (
        graph.variable(Float, &[2], "step")?,
        graph.variable(Float, &[2], "total")?,
    );
    graph.map_with_output(&mut program, &step * 2.0, &step)?;
    graph.map_with_output(&mut program, &total + &step, &total)?;
    let (step, total) = (
        graph.host_write(&step.reverse(0)?, "step")?,
        graph.host_read(&total, "total")?,
    );
    let mut engine = Engine::new(&Device::cpu(), &graph, [&program])?;
    let (given, mut result) = ([1f32, 10.0], [f32::NAN; 2]);
    engine.run_with(
        0,
        &[Input::new(&step, &given)],
        &mut [Output::new(&total, &mut result)],
    )?;
    assert_eq!(result, [20.0, 2.0]);
    engine.run(0)?;
    assert_eq!(
        (given, engine.read(&total)?),
        ([1.0, 10.0], vec![60.0, 6.0])
    );
    Ok(())
}

#[test]
fn any_nonzero_byte_is_true() -> Result<()> {
    let (graph, mut program) = (Graph::default(), Sequence::new());
    let flags = graph.variable(Bool, &[3], "flags")?;
    let numbers = graph.host_read::<f32>(&graph.cast(&mut program, &flags, Float)?, "numbers")?;
    let flags = graph.host_write_bytes(&flags, "flags")?;
    let mut engine = Engine::new(&Device::cpu(), &graph, [&program])?;
    engine.run_with(0, &[Input::new(&flags, &[0, 1, 2])], &mut [])?;
    assert_eq!(engine.read(&numbers)?, [0.0, 1.0, 1.0]);
    Ok(())
}

#[test]
fn mistakes_name_their_cause() -> Result<()> {
    let ((mut engine, x, y), (_, foreign, _)) =
        (affine(Tensor::transpose)?, affine(Tensor::transpose)?);
    assert_fails(engine.run(1), "no program 1");
    assert_fails(
        engine.write(&x, &[0.0; 5]),
        "\"x\" is float[2, 3], of 6 elements, but the host's buffer holds 5",
    );
    assert_fails(engine.read_into(&y, &mut [0.0; 7]), "holds 7");
    assert_fails(engine.write(&foreign, &X), "another graph");
    assert_fails(
        EngineOptions::default()
            .with("autoReport.al", "true")
            .map_err(Error::from),
        "autoReport.all",
    );
    Ok(())
}

#[test]
fn streams_step_through_buffers_and_call_back() -> Result<()> {
    let (graph, mut body, mut program) = (Graph::default(), Sequence::new(), Sequence::new());
    let (input, output) = (
        graph.input_stream::<f32>(2, "in")?,
        graph.output_stream::<f32>(2, "out")?,
    );
    let x = graph.variable(Float, &[2], "x")?;
    graph.receive(&mut body, &input, &x.reverse(0)?)?;
    let y = graph.map(&mut body, &x * 10.0)?;
    graph.send(&mut body, &y, &output)?;
    graph.repeat(&mut program, 3, &body)?;
    graph.print(&mut program, "last", &y.broadcast_to(&[2, 2])?)?;

    for device in Device::list() {
        let mut engine = Engine::new(&device, &graph, [&program])?;
        assert_fails(engine.run(0), "stream \"in\": it is not connected");
        assert_fails(
            engine.connect_input(&input, [1.0; 3]),
            "moves 2 elements at a time",
        );
        let (lines, printed) = mpsc::channel();
        engine.connect_printer(move |line| lines.send(line.to_owned()).unwrap());
        engine.connect_input(&input, [1.0, 2.0, 3.0, 4.0])?;
        let collected = engine.connect_output(&output)?;
        engine.run(0)?;
        assert_eq!(collected.take(), [20.0, 10.0, 40.0, 30.0, 20.0, 10.0]);
        assert_eq!(
            printed.try_recv().unwrap(),
            "last: [[20.0, 10.0], [20.0, 10.0]]"
        );

        engine.connect_output_callback(&output, |_| panic!("full"))?;
        assert_fails(engine.run(0), "stream \"out\": panicked: full");
        engine.connect_input_callback(&input, |_| Err(Error::invalid("dry")))?;
        assert_fails(engine.run(0), "stream \"in\": dry");
    }
    Ok(())
}

#[test]
fn weights_are_packed_again_after_each_kind_of_write() -> Result<()> {
    let (graph, mut forward, mut double) = (Graph::default(), Sequence::new(), Sequence::new());
    let params = ConvParams::builder(Float, &[6, 6], &[3, 3])
        .channels(16, 16)
        .build()?;
    let options = &ConvOptions::default();
    let x = graph.scalar(Float, 1.0)?.broadcast_to(&[1, 16, 6, 6])?;
    let weights = graph.create_conv_weights(&params, options, "weights")?;
    let y = graph.convolution(&mut forward, &x, &weights, &params, options)?;
    graph.map_with_output(&mut double, &weights * 2.0, &weights)?;
    let (all, y) = (
        graph.host_write(&weights, "all")?,
        graph.host_read::<f32>(&y, "y")?,
    );
    let corners = graph.host_write(&weights.flatten().sub_sample(9, 0)?, "corners")?;
    let mut engine = Engine::new(&Device::cpu(), &graph, [&forward, &double])?;
    let expect = |engine: &mut Engine, sum: f32| {
        engine.run(0).unwrap();
        assert_eq!(engine.read(&y).unwrap(), [sum; 256]);
    };
    expect(&mut engine, 0.0);
    engine.write(&all, &[1f32; 2304])?;
    expect(&mut engine, 144.0);
    engine.run(1)?;
    expect(&mut engine, 288.0);
    engine.write(&corners, &[3f32; 256])?;
    expect(&mut engine, 304.0);
    Ok(())
}

#[test]
fn compilations_share_only_equal_weights() -> Result<()> {
    let cache = WeightCache::default();
    let ones = tremula::Bytes::from(vec![1f32; 64 * 64]);
    let run = |rows: usize, scale: f32| {
        let (graph, mut program) = (Graph::default(), Sequence::new());
        let x = graph.variable(Float, &[rows, 64], "x")?;
        let weights = graph.constant_from_bytes(Float, &[64, 64], ones.clone(), "weights")?;
        let weights = graph.map(&mut program, &weights * scale)?;
        let y = graph.matmul(&mut program, &x, &weights, &MatMulOptions::default())?;
        let (x, y) = (graph.host_write(&x, "x")?, graph.host_read::<f32>(&y, "y")?);
        let mut engine = Engine::with_options(
            &Device::cpu(),
            &graph,
            [&program],
            &EngineOptions::default().weight_cache(&cache),
        )?;
        engine.run_with(0, &[Input::new(&x, &vec![1f32; rows * 64])], &mut [])?;
        assert_eq!(engine.read(&y)?, vec![64.0 * scale; rows * 64]);
        Ok::<_, Error>(engine)
    };
    let engines = [run(96, 2.0)?, run(120, 2.0)?, run(96, 3.0)?];
    assert_eq!(format!("{cache:?}"), "WeightCache of 2 entries");
    drop(engines);
    Ok(())
}

#[test]
fn shared_weights_outlive_those_that_were_packed_beside_them() -> Result<()> {
    const SIZE: usize = 300;
    let options = EngineOptions::default().weight_cache(&WeightCache::default());
    let layers = [1f32, 2.0, 3.0].map(|value| tremula::Bytes::from(vec![value; SIZE * SIZE]));
    let load = |layers: &[tremula::Bytes]| {
        let (graph, mut program) = (Graph::default(), Sequence::new());
        let x = graph.variable(Float, &[96, SIZE], "x")?;
        let mut y = x.clone();
        for layer in layers {
            let weights =
                graph.constant_from_bytes(Float, &[SIZE, SIZE], layer.clone(), "weights")?;
            y = graph.matmul(&mut program, &y, &weights, &MatMulOptions::default())?;
        }
        let (x, y) = (
            graph.host_write::<f32>(&x, "x")?,
            graph.host_read::<f32>(&y, "y")?,
        );
        Ok::<_, Error>((
            Engine::with_options(&Device::cpu(), &graph, [&program], &options)?,
            x,
            y,
        ))
    };
    let whole = load(&layers)?;
    let (mut middle, x, y) = load(&layers[1..2])?;
    drop(whole);
    assert_eq!(options.weight_cache.bytes_added() / (SIZE * SIZE * 4), 3);
    middle.write(&x, &vec![1.0; 96 * SIZE])?;
    middle.run(0)?;
    assert_eq!(middle.read(&y)?, vec![2.0 * SIZE as f32; 96 * SIZE]);
    Ok(())
}

#[test]
fn only_the_chosen_runs_are_profiled() -> Result<()> {
    let (mut engine, ..) = affine(|y| Ok(y.clone()))?;
    for on in [false, true, true, false] {
        engine.set_profiling(on);
        engine.run(0)?;
    }
    let profile = engine.profile();
    let [step] = &profile.programs[0].steps[..] else {
        panic!("{profile:?}")
    };
    assert_eq!((profile.programs[0].runs, step.executions), (2, 2));
    assert_eq!((&*step.kind, step.flops, step.bytes), ("map", 12, 48));
    Ok(())
}
