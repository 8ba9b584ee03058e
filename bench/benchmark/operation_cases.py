"""Single operations that the main groups leave out: casts, moves, layers, sorts and random numbers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import TensorProto

from .array_cases import ARRAY_PEERS
from .case import Array, Call, Case, Shape, cross
from .layer_cases import run_on_onnx_runtime
from .tracing import Value, trace

Function = Callable[..., Any]


@dataclass(frozen=True)
class Definition:
    """One operation three times: over a tracer, over PyTorch, and over a module like NumPy if that has it."""

    traced: Function
    torch: Function
    numpy: Function | None = None


def _longs(*values: int) -> Array:
    return np.array(values, np.int64)


def _cast(*route: tuple[int, str]) -> Definition:
    """Casts to each type in turn. Types that NumPy lacks go there and back, so every library takes the same arrays."""

    def traced(tracer: Any, x: Value) -> Value:
        for code, _ in route:
            x = tracer.node("Cast", x, to=code)
        return x

    def on_torch(torch: Any, x: Any) -> Any:
        for _, name in route:
            x = x.to(getattr(torch, name))
        return x

    return Definition(traced, on_torch, (lambda _, x: x.astype(route[0][1])) if len(route) == 1 else None)


def _transpose(*order: int) -> Definition:
    return Definition(
        lambda tracer, x: tracer.node("Transpose", x, perm=order),
        lambda _, x: x.permute(order).contiguous(),
        lambda xp, x: np.ascontiguousarray(x.transpose(order)) if xp is np else x.transpose(order),
    )


def _everywhere(traced: Function, function: Function) -> Definition:
    return Definition(traced, function, function)


def _pool(operator: str, method: str, side: int, padding: int) -> Definition:
    attributes = {"kernel_shape": [side] * 2, "strides": [2, 2], "pads": [padding] * 4}
    return Definition(
        lambda tracer, x: tracer.node(operator, x, **attributes),
        lambda torch, x: getattr(torch.nn.functional, method)(x, side, 2, padding),
    )


def _top(k: int) -> Definition:
    return Definition(lambda tracer, x: tracer.node("TopK", x, _longs(k), outputs=2), lambda _, x: x.topk(k)[0])


def _arg_max(axis: int) -> Definition:
    return _everywhere(lambda tracer, x: tracer.node("ArgMax", x, axis=axis, keepdims=0), lambda _, x: x.argmax(axis))


FLOAT = (TensorProto.FLOAT, "float32")
#: Scattered entries of an axis of at least 1000.
PICKS = np.arange(500) * 7919 % 1000

DEFINITIONS = {
    "to half": _cast((TensorProto.FLOAT16, "float16")),
    "to float": _cast(FLOAT),
    "to double": _cast((TensorProto.DOUBLE, "float64")),
    "to int": _cast((TensorProto.INT32, "int32")),
    "through bfloat16": _cast((TensorProto.BFLOAT16, "bfloat16"), FLOAT),
    "through e4m3fn": _cast((TensorProto.FLOAT8E4M3FN, "float8_e4m3fn"), FLOAT),
    "through e5m2": _cast((TensorProto.FLOAT8E5M2, "float8_e5m2"), FLOAT),
    "transpose": _transpose(1, 0),
    "channels last": _transpose(0, 2, 3, 1),
    "channels first": _transpose(0, 3, 1, 2),
    "split heads": _transpose(1, 0, 2),
    "every second": Definition(
        lambda tracer, x: tracer.node("Slice", x, _longs(0, 0), _longs(1 << 30, 1 << 30), _longs(0, 1), _longs(2, 2)),
        lambda _, x: x[::2, ::2].contiguous(),
        lambda _, x: x[::2, ::2].copy(),
    ),
    "concatenate": _everywhere(
        lambda tracer, a, b: tracer.node("Concat", a, b, axis=1), lambda xp, a, b: xp.concatenate([a, b], 1)
    ),
    "gather rows": _everywhere(lambda tracer, x: tracer.node("Gather", x, PICKS), lambda _, x: x[PICKS]),
    "gather columns": _everywhere(lambda tracer, x: tracer.node("Gather", x, PICKS, axis=1), lambda _, x: x[:, PICKS]),
    "multiply": _everywhere(lambda _, a, b: a * b, lambda _, a, b: a * b),
    "softmax": Definition(lambda tracer, x: tracer.node("Softmax", x), lambda _, x: x.softmax(-1)),
    "channel softmax": Definition(lambda tracer, x: tracer.node("Softmax", x, axis=1), lambda _, x: x.softmax(1)),
    "layer norm": Definition(
        lambda tracer, x, scale, bias: tracer.node("LayerNormalization", x, scale, bias),
        lambda torch, x, scale, bias: torch.nn.functional.layer_norm(x, scale.shape, scale, bias),
    ),
    "gelu": Definition(lambda tracer, x: tracer.node("Gelu", x), lambda torch, x: torch.nn.functional.gelu(x)),
    "silu": Definition(lambda tracer, x: x * tracer.node("Sigmoid", x), lambda torch, x: torch.nn.functional.silu(x)),
    "hard swish": Definition(
        lambda tracer, x: tracer.node("HardSwish", x), lambda torch, x: torch.nn.functional.hardswish(x)
    ),
    "max pool 3": _pool("MaxPool", "max_pool2d", 3, 1),
    "average pool 2": _pool("AveragePool", "avg_pool2d", 2, 0),
    "global mean": Definition(
        lambda tracer, x: tracer.node("GlobalAveragePool", x), lambda _, x: x.mean((2, 3), keepdim=True)
    ),
    "arg max of rows": _arg_max(1),
    "arg max of columns": _arg_max(0),
    "top 5": _top(5),
    "top 100": _top(100),
}


@dataclass(frozen=True)
class Operation(Case):
    """An operation that NumPy may lack."""

    peers: ClassVar[tuple[str, ...]] = ("ONNX Runtime", "OpenVINO", "PyTorch")

    operation: str
    shapes: tuple[Shape, ...]

    @property
    def name(self) -> str:
        return f"{self.type} {self.operation} {' '.join(map(cross, self.shapes))}"

    def input_shapes(self) -> list[Shape]:
        return list(self.shapes)

    def flops(self) -> int:
        return 0

    def traffic(self) -> int:
        result = self.model().graph.output[0].type.tensor_type
        size = onnx.helper.tensor_dtype_to_np_dtype(result.elem_type).itemsize
        written = size * math.prod(dim.dim_value for dim in result.shape.dim)
        return written + sum(map(math.prod, self.shapes)) * self.dtype.itemsize

    def model(self) -> onnx.ModelProto:
        return trace(self, DEFINITIONS[self.operation].traced, opset=20)

    def function(self, library: Any) -> Function:
        definition = DEFINITIONS[self.operation]
        is_like_numpy = library.__name__ != "torch"
        return partial(definition.numpy if is_like_numpy and definition.numpy else definition.torch, library)

    def expected(self, inputs: list[Array]) -> Array:
        return run_on_onnx_runtime(self, inputs)


class ArrayOperation(Operation):
    peers = ARRAY_PEERS


def operation(type: str, name: str, *shapes: Shape) -> Case:
    return (ArrayOperation if DEFINITIONS[name].numpy else Operation)(type, name, shapes)


@dataclass(frozen=True)
class Sort(Case):
    """ONNX has no sort, so ours goes through `tremula.jit`."""

    peers = ("PyTorch", "NumPy")

    function_name: str
    shape: Shape

    @property
    def name(self) -> str:
        return f"{self.type} {self.function_name} {cross(self.shape)}"

    def input_shapes(self) -> list[Shape]:
        return [self.shape]

    def flops(self) -> int:
        return 0

    def traffic(self) -> int:
        return 2 * math.prod(self.shape) * self.dtype.itemsize

    def function(self, library: Any) -> Function:
        if self.function_name == "argsort":
            return lambda x: library.argsort(x, stable=True)
        return np.sort if library is np else lambda x: x.sort()[0]

    def tremula_call(self, tremula: Any, inputs: list[Array], threads: int) -> Call:
        return partial(tremula.jit(self.function(np), device=tremula.Device("Cpu", threads=threads)), *inputs)

    def expected(self, inputs: list[Array]) -> Array:
        return np.asarray(self.function(np)(*inputs))


#: Each distribution's mean and deviation, and its draw from a graph and from NumPy's generator.
DISTRIBUTIONS: dict[str, tuple[tuple[float, float], Function, Function]] = {
    "uniform": ((0.5, 12**-0.5), lambda graph, n: graph.uniform(n), lambda rng, n: rng.random(n, np.float32)),
    "normal": ((0, 1), lambda graph, n: graph.normal(n), lambda rng, n: rng.standard_normal(n, np.float32)),
    "double normal": ((0, 1), lambda graph, n: graph.normal(n, dtype=float), lambda rng, n: rng.standard_normal(n)),
    "integers": (
        (49.5, 28.87),
        lambda graph, n: graph.uniform(n, 0, 99, np.int32),
        lambda rng, n: rng.integers(100, size=n, dtype=np.int32),
    ),
    "bernoulli": (
        (0.2, 0.4),
        lambda graph, n: graph.bernoulli(n, 0.2),
        lambda rng, n: rng.random(n, np.float32) < 0.2,
    ),
}


@dataclass(frozen=True)
class Random(Case):
    """A draw is right if its mean and deviation are, to a few times their standard error."""

    peers = ("NumPy",)
    results_agree = False

    distribution: str
    count: int

    @property
    def name(self) -> str:
        return f"{self.distribution} {self.count}"

    @property
    def tolerance(self) -> float:
        return 5 / math.sqrt(self.count)

    def input_shapes(self) -> list[Shape]:
        return []

    def flops(self) -> int:
        return 0

    def traffic(self) -> int:
        return int(self.function(np)().nbytes)

    def function(self, library: Any) -> Function:
        return partial(DISTRIBUTIONS[self.distribution][2], library.random.default_rng(0), self.count)

    def tremula_call(self, tremula: Any, inputs: list[Array], threads: int) -> Call:
        graph = tremula.Graph(tremula.Device("Cpu", threads=threads))
        graph.output("draw", DISTRIBUTIONS[self.distribution][1](graph, self.count))
        engine = graph.compile()
        return lambda: engine()["draw"]

    def expected(self, inputs: list[Array]) -> Array:
        return np.array(DISTRIBUTIONS[self.distribution][0])

    def error(self, result: Array, inputs: list[Array]) -> float:
        mean, deviation = self.expected(inputs)
        return float(max(abs(result.mean() - mean), abs(result.std() - deviation)) / deviation)
