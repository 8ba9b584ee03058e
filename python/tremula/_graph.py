"""Graphs: variables, programs and control flow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arguments import Ints, ints, option_texts
from ._engine import Engine
from ._errors import InvalidArgumentError
from ._profile import Profile
from ._tensor import Tensor


@dataclass(frozen=True)
class Program:
    """One of a graph's programs, to give to `Engine.run`."""

    graph: Graph
    index: int


class Graph:
    """Tensors, and programs that compute with them, for one device. Building computes nothing.

    Operations on its tensors go to the main program, or to the body of the innermost `with` block.
    """

    def __init__(self, device: str | _native.Device = "Cpu") -> None:
        self.device = _native.Device(device) if isinstance(device, str) else device
        self._builder = _native.Builder(self.device)
        self._programs = [self._builder]
        self._inputs: dict[str, _native.Port] = {}
        self._outputs: dict[str, _native.Port] = {}
        self._input_views: dict[str, _native.View] = {}
        # Under `jit`: for each computed index, whether it was out of range, and the dimension's size.
        self._index_checks: list[tuple[Tensor, int]] | None = None

    def input(self, name: str, shape: Ints, dtype: DTypeLike = np.float32) -> Tensor:
        """A variable that the host writes by this name."""
        tensor = self.zeros(shape, dtype, name)
        self._expose(self._inputs, name, tensor, writes=True)
        self._input_views[name] = tensor._view
        return tensor

    def output(self, name: str, tensor: Tensor) -> None:
        """Lets the host read `tensor` by this name."""
        self._expose(self._outputs, name, self._tensor(tensor), writes=False)

    def zeros(self, shape: Ints, dtype: DTypeLike = np.float32, name: str = "variable") -> Tensor:
        """A variable that starts as zeros and keeps its values between runs."""
        return Tensor(self, self._builder.variable(np.dtype(dtype), ints(shape), name), dtype)

    def variable(self, initial: ArrayLike, dtype: DTypeLike | None = None, name: str = "variable") -> Tensor:
        """A variable that starts as a copy of `initial` and keeps its values between runs."""
        values = _array(initial, dtype)
        tensor = self.zeros(values.shape, values.dtype, name)
        self._builder.set_initial_value(tensor._view, values)
        return tensor

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None, name: str = "constant") -> Tensor:
        """A read-only copy of `values`."""
        values = _array(values, dtype)
        return Tensor(self, self._builder.constant(values, name), values.dtype)

    def uniform(self, shape: Ints, low: float = 0, high: float = 1, dtype: DTypeLike = np.float32) -> Tensor:
        """Values from `low` to `high`, both included, drawn afresh each time the step runs."""
        return self._draw("uniform", low, high, shape, dtype)

    def normal(self, shape: Ints, mean: float = 0, std: float = 1, dtype: DTypeLike = np.float32) -> Tensor:
        """Gaussian values, drawn afresh each time the step runs."""
        return self._draw("normal", mean, std, shape, dtype)

    def bernoulli(self, shape: Ints, probability: float, dtype: DTypeLike = np.bool_) -> Tensor:
        """Ones with this probability and otherwise zeros, drawn afresh each time the step runs."""
        return self._draw("bernoulli", probability, 0, shape, dtype)

    def set_seed(self, seed: int | Tensor) -> None:
        """Adds a step that restarts the random generator from an integer or a `uint32[2]` tensor."""
        words = seed if isinstance(seed, Tensor) else self.constant(divmod(seed, 2**32), np.uint32)
        self._builder.set_seed(words._view)

    def print(self, title: str, tensor: Tensor) -> None:
        """Adds a step that prints `tensor`."""
        self._builder.print(title, tensor._view)

    def set_tile(self, tensor: Tensor, tile: int) -> None:
        """Places the elements of `tensor` on one tile. What is left unplaced is placed for you."""
        self._builder.set_tile(tensor._view, tile)

    @contextmanager
    def program(self) -> Iterator[Program]:
        """Records the block as a program of its own."""
        self._programs.append(self._builder.nested())
        with self._recording(self._programs[-1]):
            yield Program(self, len(self._programs) - 1)

    @contextmanager
    def repeat(self, count: int) -> Iterator[None]:
        """Runs the block `count` times."""
        with self._recording(self._builder.nested()) as body:
            yield
        self._builder.repeat(count, body)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Tensor]) -> Iterator[None]:
        """Runs the block while the one-element tensor that `condition` computes is true."""
        with self._recording(self._builder.nested()) as test:
            predicate = condition()
        with self._recording(self._builder.nested()) as body:
            yield
        self._builder.repeat_while(test, self._tensor(predicate)._view, body)

    @contextmanager
    def when(self, predicate: Tensor) -> Iterator[None]:
        """Runs the block if the one-element `predicate` is true."""
        with self._recording(self._builder.nested()) as body:
            yield
        self._builder.when(self._tensor(predicate)._view, body)

    @contextmanager
    def scope(self, name: str = "", *, tiles: range | None = None) -> Iterator[None]:
        """Names the block's steps in profiles, and keeps its work to `tiles`, which it numbers from 0."""
        if tiles is not None and tiles.step != 1:
            raise InvalidArgumentError(f"the tiles of a scope must be consecutive, not {tiles}")
        bounds = None if tiles is None else (tiles.start, tiles.stop)
        with self._recording(self._builder.nested(name, bounds)) as body:
            yield
        self._builder.append(body)

    def compile(self, **options: Any) -> Engine:
        """Compiles every program and loads an engine. The keywords are engine options."""
        return Engine(self, self._compile(options))

    def plan(self, **options: Any) -> Profile:
        """The plans, memory and cycles that compiling gives, even if the graph does not fit."""
        return Profile(self._compile({**options, "debug.allowOutOfMemory": True}).profile())

    def _compile(self, options: dict[str, Any]) -> _native.Executable:
        return _native.Executable(self.device, self._programs, option_texts(options))

    @contextmanager
    def _recording(self, builder: _native.Builder) -> Iterator[_native.Builder]:
        outer, self._builder = self._builder, builder
        try:
            yield builder
        finally:
            self._builder = outer

    def _expose(self, ports: dict[str, _native.Port], name: str, tensor: Tensor, *, writes: bool) -> None:
        if name in ports:
            raise InvalidArgumentError(f"the name {name!r} is taken")
        ports[name] = self._builder.port(tensor._view, tensor.dtype, name, writes)

    def _draw(self, distribution: str, first: float, second: float, shape: Ints, dtype: DTypeLike) -> Tensor:
        tensor = self.zeros(shape, dtype, distribution)
        self._builder.random(distribution, first, second, tensor._view)
        return tensor

    def _tensor(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A tensor as it is and anything else as a constant, converted to `dtype` if one is given."""
        if not isinstance(value, Tensor):
            return self.constant(value, dtype)
        return value if dtype is None else value.astype(dtype, copy=False)

    def _apply(self, operation: str, dtype: np.dtype[Any], *operands: Tensor | float) -> Tensor:
        """One element-wise operation of the library, on operands that are converted to `dtype`."""
        plain = [operand._view if isinstance(operand, Tensor) else operand for operand in operands]
        view = self._builder.apply(operation, dtype, plain)
        return Tensor(self, view, np.bool_ if view.is_bool() else dtype)


def _array(values: Any, dtype: DTypeLike | None) -> np.ndarray[Any, Any]:
    array = np.asarray(_native.as_array(values) if hasattr(values, "__dlpack__") else values, dtype)
    return array.astype(array.dtype.newbyteorder("="), copy=False)
