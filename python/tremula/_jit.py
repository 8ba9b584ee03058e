"""Tracing of NumPy functions into graphs."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, overload

import numpy as np

from . import _native
from ._errors import UnsupportedError
from ._graph import Graph
from ._profile import Profile
from ._tensor import Tensor


class _Structure(NamedTuple):
    """How tuples, lists and dictionaries hold some leaves. A leaf's own structure is `None`."""

    kind: type
    keys: tuple[Any, ...]
    children: tuple[_Structure | None, ...]


def _flatten(tree: Any, leaves: list[Any]) -> _Structure | None:
    if isinstance(tree, dict):
        return _Structure(dict, tuple(tree), tuple(_flatten(value, leaves) for value in tree.values()))
    if isinstance(tree, tuple | list):
        return _Structure(type(tree), (), tuple(_flatten(item, leaves) for item in tree))
    leaves.append(tree)
    return None


def _rebuild(structure: _Structure | None, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    items = [_rebuild(child, leaves) for child in structure.children]
    if structure.kind is dict:
        return dict(zip(structure.keys, items, strict=True))
    return getattr(structure.kind, "_make", structure.kind)(items)


def _as_leaf(value: Any) -> Any:
    if not (hasattr(value, "__array__") or hasattr(value, "__dlpack__")) or isinstance(value, type):
        return value
    if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
        raise UnsupportedError(f"a {type(value).__name__} means more than its elements; pass numpy.asarray of it")
    return _native.as_array(value)


class JitFunction(_native.Dispatcher):
    """What `jit` returns. Calls from several threads run at the same time."""

    def __init__(self, function: Callable[..., Any], device: str | _native.Device, options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._device = _native.Device(device) if isinstance(device, str) else device
        self._options = options

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        """Pickles by name, as a function does."""
        return self._function.__qualname__

    def plan(self, *args: Any, **kwargs: Any) -> Profile:
        """The plans, memory and cycles for arguments like these, without running."""
        arguments = self._flat_arguments(args, kwargs)
        if arguments is None:
            raise UnsupportedError("a plan needs arrays, not another graph's tensors")
        graph, _ = self._trace(arguments, [False] * len(arguments))
        return graph.plan(**self._options)

    def _flat_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        """The dispatcher calls this unless the arguments are all positional arrays and plain values.

        `None` means that they hold tensors, so the function becomes part of their graph.
        """
        leaves: list[Any] = []
        structure = _flatten((args, kwargs), leaves)
        return None if Tensor in map(type, leaves) else (structure, *map(_as_leaf, leaves))

    def _call(self, arguments: list[Any]) -> Any:
        if not arguments or not isinstance(arguments[0], _Structure):
            return self._function(*arguments)
        args, kwargs = _rebuild(arguments[0], iter(arguments[1:]))
        result = self._function(*args, **kwargs)
        after: list[Any] = []
        if _flatten((args, kwargs), after) != arguments[0] or any(map(operator.is_not, after, arguments[1:])):
            raise UnsupportedError("the function changes a list or dictionary that it is given; return a new one")
        return result

    def _compile(self, arguments: tuple[Any, ...], transposed: list[bool]) -> tuple[Any, ...]:
        """The dispatcher calls this for a new signature. A transposed argument is passed as its `.T`."""
        graph, finish = self._trace(arguments, transposed)
        return graph._compile(self._options), list(graph._inputs.values()), list(graph._outputs.values()), finish

    def _trace(self, arguments: tuple[Any, ...], transposed: list[bool]) -> tuple[Graph, Callable[..., Any] | None]:
        """The graph, and what makes the return value from its outputs unless that is its only output."""
        graph, traced = Graph(self._device), list(arguments)
        checks: list[tuple[Tensor, int]] = []
        graph._index_checks = checks
        stored: dict[int, Tensor] = {}
        for place, (value, flip) in enumerate(zip(arguments, transposed, strict=True)):
            if isinstance(value, np.ndarray):
                shape, dtype = value.shape[:: -1 if flip else 1], value.dtype.newbyteorder("=")
                stored[place] = graph.zeros(shape, dtype, f"argument {place}")
                traced[place] = stored[place].T if flip else stored[place]
        leaves: list[Any] = []
        with graph._recording(graph._builder.nested()) as body:
            structure = _flatten(self._call(traced), leaves)
        changed = [place for place, tensor in stored.items() if body.writes(tensor._view)]
        for place, tensor in stored.items():
            if place in changed:
                # An input that no step writes is read where it lies, and this copy fuses away.
                tensor[...] = graph.input(f"argument {place}", tensor.shape, tensor.dtype)
            else:
                graph._expose(graph._inputs, f"argument {place}", tensor, writes=True)
        graph._builder.append(body)
        # An array that does not depend on the arguments is still a new one at each call.
        leaves = [graph.constant(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        computed = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        wanted = [leaves[place] for place in computed] + [traced[place] for place in changed]
        for number, tensor in enumerate(wanted + [is_outside for is_outside, _ in checks]):
            graph.output(f"result {number}", tensor)
        if structure is None and computed and leaves[0].ndim and not changed and not checks:
            return graph, None
        fixed = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        sizes = dict(enumerate((size for _, size in checks), len(wanted)))

        def finish(outputs: list[Any], given: tuple[Any, ...]) -> Any:
            for number, size in sizes.items():
                if outputs[number]:
                    raise IndexError(f"an index is out of bounds for a dimension of size {size}")
            for number, place in enumerate(changed, len(computed)):
                given[place][...] = outputs[number]
            results = list(fixed)
            for place, output in zip(computed, outputs, strict=False):
                results[place] = output if output.ndim else output[()]
            return _rebuild(structure, iter(results))

        return graph, finish


@overload
def jit(function: Callable[..., Any], /, *, device: str | _native.Device = "Cpu", **options: Any) -> JitFunction: ...
@overload
def jit(*, device: str | _native.Device = "Cpu", **options: Any) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(function: Callable[..., Any] | None = None, /, *, device: str | _native.Device = "Cpu", **options: Any) -> Any:
    """Compiles a function of arrays once for each set of shapes and dtypes, and runs it fused.

    Arrays and NumPy scalars, also inside tuples, lists and dictionaries, are the inputs. Every
    other argument, and whatever else the function reads, is fixed when it compiles. The keywords
    are engine options.
    """
    if function is None:
        return functools.partial(jit, device=device, **options)
    return JitFunction(function, device, options)
