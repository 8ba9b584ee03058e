"""Matmuls, element-wise expressions and reductions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx

from .case import Array, Case, Shape, cross
from .tracing import trace

ARRAY_PEERS = ("ONNX Runtime", "OpenVINO", "PyTorch", "XLA", "NumPy")


@dataclass(frozen=True)
class Matmul(Case):
    peers = ARRAY_PEERS

    batch: int
    m: int
    k: int
    n: int

    @property
    def name(self) -> str:
        return f"{self.type} {self.batch} x ({self.m}x{self.k} . {self.k}x{self.n})"

    def input_shapes(self) -> list[Shape]:
        leading = (self.batch,) if self.batch > 1 else ()
        return [(*leading, self.m, self.k), (*leading, self.k, self.n)]

    def flops(self) -> int:
        return 2 * self.batch * self.m * self.k * self.n

    def traffic(self) -> int:
        return self.batch * (self.m * self.k + self.k * self.n + self.m * self.n) * self.dtype.itemsize

    def model(self) -> onnx.ModelProto:
        return trace(self, lambda tracer, a, b: tracer.matmul(a, b))

    def function(self, library: Any) -> Callable[..., Any]:
        if library is np and self.type == "half":
            # NumPy's own half matmul is a scalar loop, which would take minutes.
            return lambda a, b: (a.astype(np.float32) @ b.astype(np.float32)).astype(np.float16)
        return lambda a, b: a @ b

    def expected(self, inputs: list[Array]) -> Array:
        a, b = inputs
        return np.asarray(np.matmul(a, b, dtype=np.float64))


#: Each expression's number of operands, and its definition over a module like NumPy.
EXPRESSIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "arith": (2, lambda _, a, b: (a + b) * a - b),
    "leaky": (1, lambda xp, a: xp.where(a < 0, a * 0.01, a)),
    "gelu": (1, lambda xp, a: a * 0.5 * (xp.tanh((a + a * a * a * 0.044715) * 0.7978845608) + 1)),
    "adam": (3, lambda xp, w, m, v: w - m / (xp.sqrt(xp.abs(v)) + 1e-3) * 0.01),
    "trig": (2, lambda xp, a, b: xp.log(xp.exp(a) + 1) * xp.sin(b)),
}


@dataclass(frozen=True)
class Map(Case):
    peers = ARRAY_PEERS

    expression: str
    length: int

    @property
    def name(self) -> str:
        return f"{self.type} {self.expression} {self.length}"

    def input_shapes(self) -> list[Shape]:
        return [(self.length,)] * EXPRESSIONS[self.expression][0]

    def flops(self) -> int:
        return 0

    def traffic(self) -> int:
        return (len(self.input_shapes()) + 1) * self.length * self.dtype.itemsize

    def model(self) -> onnx.ModelProto:
        return trace(self, EXPRESSIONS[self.expression][1])

    def function(self, library: Any) -> Callable[..., Any]:
        return partial(EXPRESSIONS[self.expression][1], library)

    def expected(self, inputs: list[Array]) -> Array:
        return np.asarray(self.function(np)(*(array.astype(np.float64) for array in inputs)))


REDUCTIONS = {"ADD": "ReduceSum", "MAX": "ReduceMax", "SQUARE_ADD": "ReduceSumSquare", "LOG_ADD": "ReduceLogSumExp"}


@dataclass(frozen=True)
class Reduce(Case):
    peers = ARRAY_PEERS

    operation: str
    shape: Shape
    axes: Shape

    @property
    def name(self) -> str:
        return f"{self.type} {self.operation} {cross(self.shape)} over {list(self.axes)}"

    def input_shapes(self) -> list[Shape]:
        return [self.shape]

    def inputs(self) -> list[Array]:
        # A sum of both signs can cancel to nothing, which no relative error could judge.
        return [np.abs(array) for array in super().inputs()]

    @property
    def tolerance(self) -> float:
        return 1e-12 if self.type in ("double", "int") else super().tolerance

    def flops(self) -> int:
        return 0

    def traffic(self) -> int:
        kept = math.prod(size for axis, size in enumerate(self.shape) if axis not in self.axes)
        return (math.prod(self.shape) + kept) * self.dtype.itemsize

    def model(self) -> onnx.ModelProto:
        axes = np.array(self.axes, np.int64)
        return trace(self, lambda tracer, x: tracer.node(REDUCTIONS[self.operation], x, axes, keepdims=0))

    def function(self, library: Any) -> Callable[..., Any]:
        axes = self.axes

        def log_add(x: Any) -> Any:
            largest = library.amax(x, axes, keepdims=True)
            return library.log(library.exp(x - largest).sum(axes)) + largest.squeeze(axes)

        functions: dict[str, Callable[..., Any]] = {
            "ADD": lambda x: x.sum(axes),
            "MAX": lambda x: library.amax(x, axes),
            "SQUARE_ADD": lambda x: (x * x).sum(axes),
            "LOG_ADD": (lambda x: x.logsumexp(axes)) if library.__name__ == "torch" else log_add,
        }
        return functions[self.operation]

    def expected(self, inputs: list[Array]) -> Array:
        return np.asarray(self.function(np)(inputs[0].astype(np.float64)))
