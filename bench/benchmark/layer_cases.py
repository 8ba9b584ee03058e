"""Convolutions and whole networks."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .case import Array, Call, Case, Shape, cross, session_call
from .tracing import trace

MINILM_LAYERS, MINILM_WIDTH = 6, 384
MINILM_WEIGHTS = MINILM_LAYERS * 12 * MINILM_WIDTH**2


def run_on_onnx_runtime(case: Case, inputs: list[Array]) -> Array:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return np.asarray(session_call(onnxruntime.InferenceSession(case.model_file(), options), inputs)())


@dataclass(frozen=True)
class Conv(Case):
    """A convolution with constant weights and "same" padding."""

    peers = ("ONNX Runtime", "OpenVINO", "ncnn", "PyTorch", "XLA")

    batch: int
    in_channels: int
    out_channels: int
    field: Shape
    kernel: int
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    @property
    def name(self) -> str:
        extras = {"s": self.stride, "d": self.dilation, "g": self.groups}
        suffix = "".join(f" {letter}{value}" for letter, value in extras.items() if value > 1)
        channels = f"{self.in_channels}->{self.out_channels}"
        return f"{self.type} n{self.batch} {channels} {cross(self.field)} k{self.kernel}{suffix}"

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation

    @property
    def input_shape(self) -> Shape:
        return (self.batch, self.in_channels, *self.field)

    @property
    def weights_shape(self) -> Shape:
        return (self.out_channels, self.in_channels // self.groups, *self.per_axis(self.kernel))

    @property
    def output_shape(self) -> Shape:
        return (self.batch, self.out_channels, *(math.ceil(size / self.stride) for size in self.field))

    def per_axis(self, value: Any) -> list[Any]:
        return [value] * len(self.field)

    def input_shapes(self) -> list[Shape]:
        return [self.input_shape]

    def weights(self) -> Array:
        return self.normal(self.weights_shape, "weights") / math.sqrt(math.prod(self.weights_shape[1:]))

    def flops(self) -> int:
        return 2 * math.prod(self.output_shape) * math.prod(self.weights_shape[1:])

    def traffic(self) -> int:
        return sum(map(math.prod, [self.input_shape, self.weights_shape, self.output_shape])) * self.dtype.itemsize

    def model(self) -> onnx.ModelProto:
        attributes = {
            "kernel_shape": self.per_axis(self.kernel),
            "strides": self.per_axis(self.stride),
            "dilations": self.per_axis(self.dilation),
            "pads": 2 * self.per_axis(self.padding),
            "group": self.groups,
        }
        return trace(self, lambda tracer, x: tracer.node("Conv", x, self.weights(), **attributes))

    def function(self, library: Any) -> Callable[..., Any]:
        weights = library.asarray(self.weights())
        if library.__name__ == "torch":
            convolve = getattr(library, f"conv{len(self.field)}d")
            return lambda x: convolve(x, weights, None, self.stride, self.padding, self.dilation, self.groups)

        from jax.lax import conv_general_dilated

        geometry = self.per_axis(self.stride), self.per_axis((self.padding, self.padding))
        dilation = self.per_axis(self.dilation)
        return lambda x: conv_general_dilated(
            x, weights, *geometry, rhs_dilation=dilation, feature_group_count=self.groups
        )

    def expected(self, inputs: list[Array]) -> Array:
        return run_on_onnx_runtime(self, inputs)


@dataclass(frozen=True)
class Gradient(Case):
    """A gradient of a convolution, as a training step needs it: both operands are inputs."""

    peers = ("PyTorch",)

    conv: Conv
    #: "input" or "weight".
    of: str

    @property
    def name(self) -> str:
        return f"{self.of} {self.conv.name.removeprefix('float ')}"

    def input_shapes(self) -> list[Shape]:
        return [self.conv.output_shape, self.conv.weights_shape if self.of == "input" else self.conv.input_shape]

    def flops(self) -> int:
        return self.conv.flops()

    def traffic(self) -> int:
        return self.conv.traffic()

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self.conv, name) for name in ("stride", "padding", "dilation", "groups")}

    def tremula_call(self, tremula: Any, inputs: list[Array], threads: int) -> Call:
        def function(gradient: Any, other: Any) -> Any:
            if self.of == "input":
                return tremula.nn.conv_input_gradient(gradient, other, self.conv.input_shape, **settings)
            return tremula.nn.conv_weight_gradient(other, gradient, self.conv.weights_shape, **settings)

        settings = {**self._settings(), "pass_": "TRAINING_BWD" if self.of == "input" else "TRAINING_WU"}
        compiled = tremula.jit(function, device=tremula.Device("Cpu", threads=threads))
        return lambda: compiled(*inputs)

    def function(self, library: Any) -> Callable[..., Any]:
        backward = getattr(library.nn.grad, f"conv{len(self.conv.field)}d_{self.of}")
        settings = self._settings()
        if self.of == "input":
            return lambda gradient, weights: backward(self.conv.input_shape, weights, gradient, **settings)
        return lambda gradient, x: backward(x, self.conv.weights_shape, gradient, **settings)

    def expected(self, inputs: list[Array]) -> Array:
        import torch

        return np.asarray(self.function(torch)(*(torch.from_numpy(array).double() for array in inputs)))


@dataclass(frozen=True)
class Network(Case):
    """One of timm's architectures, with seeded weights."""

    peers = ("ONNX Runtime", "OpenVINO", "ncnn", "PyTorch")

    architecture: str
    batch: int = 1
    pixels: int = 224

    @property
    def name(self) -> str:
        return f"{self.architecture} n{self.batch} {self.pixels}px"

    @property
    def tolerance(self) -> float:
        return 1e-4

    def input_shapes(self) -> list[Shape]:
        return [(self.batch, 3, self.pixels, self.pixels)]

    def flops(self) -> int:
        return _totals(self)[0]

    def traffic(self) -> int:
        return _totals(self)[1]

    def model(self) -> onnx.ModelProto:
        import torch

        file: Any = io.BytesIO()
        example = torch.from_numpy(self.inputs()[0])
        torch.onnx.export(self._module(), (example,), file, opset_version=17, dynamo=False)
        return onnx.load_from_string(file.getvalue())

    def function(self, library: Any) -> Callable[..., Any]:
        module: Callable[..., Any] = self._module()
        return module

    def expected(self, inputs: list[Array]) -> Array:
        return run_on_onnx_runtime(self, inputs)

    def _module(self) -> Any:
        import timm
        import torch

        torch.manual_seed(0)
        module = timm.create_model(self.architecture).eval()
        # timm starts some scales and all biases at zero, which would hide whole branches from the check.
        with torch.no_grad():
            for name, parameter in module.named_parameters():
                if parameter.dim() == 1:
                    parameter.uniform_(*((-0.1, 0.1) if name.endswith("bias") else (0.5, 1.0)))
        return module


@dataclass(frozen=True)
class Sentence(Case):
    """The trained `Xenova/all-MiniLM-L6-v2`, from Hugging Face, on one sentence of random tokens."""

    peers = ("ONNX Runtime", "OpenVINO")

    tokens: int

    @property
    def name(self) -> str:
        return f"MiniLM {self.tokens} tokens"

    @property
    def tolerance(self) -> float:
        return 1e-4

    def input_shapes(self) -> list[Shape]:
        return [(1, self.tokens)] * 3

    def inputs(self) -> list[Array]:
        tokens = np.random.default_rng(0).integers(1000, 20_000, self.input_shapes()[0])
        return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]

    def flops(self) -> int:
        return 2 * self.tokens * (MINILM_WEIGHTS + MINILM_LAYERS * 2 * MINILM_WIDTH * self.tokens)

    def traffic(self) -> int:
        return MINILM_WEIGHTS * self.dtype.itemsize

    def model_file(self) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def expected(self, inputs: list[Array]) -> Array:
        return run_on_onnx_runtime(self, inputs)


@cache
def _totals(network: Network) -> tuple[int, int]:
    """The operations of a network's convolutions and matmuls, and the bytes of its weights."""
    path, inferred = network.model_file(), network.cache_path(".shapes.onnx")
    if not inferred.exists():
        graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
        for initializer in graph.initializer:
            initializer.ClearField("raw_data")
        inferred.write_bytes(graph.SerializeToString())
    graph = onnx.GraphProto.FromString(inferred.read_bytes())

    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for info in [*graph.input, *graph.value_info, *graph.output]:
        shapes[info.name] = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
    flops = 0
    for node in graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul"):
            depth = shapes[node.input[1]][1:] if node.op_type == "Conv" else shapes[node.input[0]][-1:]
            flops += 2 * math.prod(shapes[node.output[0]]) * math.prod(depth)
    return flops, path.stat().st_size
