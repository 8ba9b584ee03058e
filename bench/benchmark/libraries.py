"""How each library runs a case. Each is imported only in the process that times it."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .case import Array, Call, Case, session_call

OURS = "tremula"


def _tremula(case: Case, inputs: list[Array], threads: int) -> Call:
    import tremula

    return case.tremula_call(tremula, inputs, threads)


def _onnx_runtime(case: Case, inputs: list[Array], threads: int) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return session_call(onnxruntime.InferenceSession(case.model_file(), options), inputs)


def _openvino(case: Case, inputs: list[Array], threads: int) -> Call:
    # Its model converter reports usage over the network, and `openvino` imports it where it can.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(case.model_file(), "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


def _ncnn(case: Case, inputs: list[Array], threads: int) -> Call:
    import ncnn

    if case.type != "float":
        raise NotImplementedError("ncnn takes no half arrays")
    param, weights = case.cache_path(".ncnn.param"), case.cache_path(".ncnn.bin")
    if not param.exists():
        converter = Path(sys.executable).with_name("pnnx")
        subprocess.run([converter, case.model_file(), "fp16=0"], check=True, capture_output=True)
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    if net.load_param(str(param)) or net.load_model(str(weights)):
        raise NotImplementedError("ncnn cannot load the converted model")

    def run(sample: Array) -> Array:
        extractor = net.create_extractor()
        extractor.input("in0", ncnn.Mat(sample))
        return np.array(extractor.extract("out0")[1])

    # ncnn has no batch dimension.
    (samples,) = inputs
    return (lambda: run(samples[0])) if len(samples) == 1 else lambda: [run(sample) for sample in samples]


def _pytorch(case: Case, inputs: list[Array], threads: int) -> Call:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    function, tensors = case.function(torch), list(map(torch.from_numpy, inputs))
    return lambda: function(*tensors)


def _xla(case: Case, inputs: list[Array], threads: int) -> Call:
    import jax

    function, arrays = jax.jit(case.function(jax.numpy)), list(map(jax.device_put, inputs))
    return lambda: function(*arrays).block_until_ready()


def _numpy(case: Case, inputs: list[Array], threads: int) -> Call:
    function = case.function(np)
    return lambda: function(*inputs)


@dataclass(frozen=True)
class Library:
    #: The module that holds its version.
    module: str
    prepare: Callable[[Case, list[Array], int], Call]


LIBRARIES = {
    OURS: Library("tremula", _tremula),
    "ONNX Runtime": Library("onnxruntime", _onnx_runtime),
    "OpenVINO": Library("openvino", _openvino),
    "ncnn": Library("ncnn", _ncnn),
    "PyTorch": Library("torch", _pytorch),
    "XLA": Library("jax", _xla),
    "NumPy": Library("numpy", _numpy),
}
