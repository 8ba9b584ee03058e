"""The NumPy functions, other than ufuncs, that work on tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ._arguments import Ints, axes_of, axis_of, ints
from ._errors import InvalidArgumentError, UnsupportedError
from ._tensor import IMPLEMENTATIONS, Tensor, concat, graph_of

F = TypeVar("F", bound=Callable[..., Any])


def _implements(*functions: Any) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _promoted(*values: Any) -> list[Tensor]:
    """The values as tensors of their common dtype."""
    graph = graph_of(*values)
    operands = [value if type(value) in (int, float) else graph._tensor(value) for value in values]
    return [graph._tensor(operand, _result_type(*operands)) for operand in operands]


@_implements(np.result_type)
def _result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(value.dtype if isinstance(value, Tensor) else value for value in values))


# Reductions


def _total_dtype(a: Tensor, dtype: DTypeLike | None) -> np.dtype[Any]:
    """NumPy sums and multiplies narrow integers in 64 bits."""
    return np.zeros(0, a.dtype).sum(dtype=dtype, keepdims=True).dtype


def _reduce(op: str, a: Tensor, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    axes = axes_of(axis, a.ndim)
    result = a._like(a._builder.reduce(op, a._view, axes))
    return result.reshape(1 if dim in axes else size for dim, size in enumerate(a.shape)) if keepdims else result


def _total(
    op: str, a: Tensor, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    return _reduce(op, a.astype(_total_dtype(a, dtype), copy=False), axis, keepdims=keepdims)


def _logical(op: str, a: Tensor, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    return _reduce(op, a.astype(np.bool_, copy=False), axis, keepdims=keepdims)


def _extreme(op: str, on_bools: str, a: Tensor, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    if _count(a, axis) == 0:
        raise InvalidArgumentError(f"{a} has no elements to take the {op.lower()}imum of")
    return _reduce(on_bools if a.dtype.kind == "b" else op, a, axis, keepdims=keepdims)


def _count(a: Tensor, axis: Ints | None) -> int:
    return math.prod(a.shape[dim] for dim in axes_of(axis, a.ndim))


def _averaging(a: Tensor, dtype: DTypeLike | None) -> tuple[Tensor, np.dtype[Any]]:
    """`a` in the type that its statistics are worked out in, and the type of the result."""
    result = np.dtype(dtype or (np.float64 if a.dtype.kind in "biu" else a.dtype))
    return a.astype(result if result.itemsize >= 4 else np.float32, copy=False), result


@_implements(np.mean)
def _mean(a: Tensor, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    wide, result = _averaging(a, dtype)
    return (_reduce("Add", wide, axis, keepdims=keepdims) / _count(a, axis)).astype(result, copy=False)


@_implements(np.var)
def _var(
    a: Tensor, axis: Ints | None = None, dtype: DTypeLike | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    wide, result = _averaging(a, dtype)
    squares = _reduce("SquareAdd", wide - _mean(wide, axis, keepdims=True), axis, keepdims=keepdims)
    return (squares / max(_count(a, axis) - ddof, 0)).astype(result, copy=False)


@_implements(np.std)
def _std(*args: Any, **kwargs: Any) -> Any:
    return np.sqrt(_var(*args, **kwargs))


@_implements(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Ints | None = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord != 2 or len(axes_of(axis, x.ndim)) != 1):
        raise UnsupportedError("tremula compiles only the Euclidean and Frobenius norms")
    wide, result = _averaging(x, None)
    return np.sqrt(_reduce("SquareAdd", wide, axis, keepdims=keepdims)).astype(result, copy=False)


def _along(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (a.reshape(-1), 0) if axis is None else (a, axis_of(axis, a.ndim))


def _search(greatest: bool, a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    line, dim = _along(a, axis)
    found = Tensor(a.graph, a._builder.search(line._view, dim, greatest), np.int64)
    axes = axes_of(axis, a.ndim)
    return _expand_dims(found, axes) if keepdims else found


def _scan(op: str, a: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    line, dim = _along(a.astype(_total_dtype(a, dtype), copy=False), axis)
    return line._like(a._builder.scan(op, line._view, dim))


def _sorted(indices: bool, a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    line, dim = _along(a, axis)
    values, places = a._builder.top_k(line._view, line.shape[dim], dim, False)
    return Tensor(a.graph, places, np.int64) if indices else a._like(values)


_implements(np.sum)(partial(_total, "Add"))
_implements(np.prod)(partial(_total, "Mul"))
_implements(np.any)(partial(_logical, "LogicalOr"))
_implements(np.all)(partial(_logical, "LogicalAnd"))
_implements(np.max, np.amax)(partial(_extreme, "Max", "LogicalOr"))
_implements(np.min, np.amin)(partial(_extreme, "Min", "LogicalAnd"))
_implements(np.argmax)(partial(_search, True))
_implements(np.argmin)(partial(_search, False))
_implements(np.cumsum)(partial(_scan, "Add"))
_implements(np.cumprod)(partial(_scan, "Mul"))
_implements(np.sort)(partial(_sorted, False))
_implements(np.argsort)(partial(_sorted, True))


# Element-wise functions and products


@_implements(np.where)
def _where(condition: Any, x: Any, y: Any) -> Tensor:
    graph = graph_of(condition, x, y)
    x, y = (value if type(value) in (int, float) else graph._tensor(value) for value in (x, y))
    return graph._apply("Select", _result_type(x, y), x, y, graph._tensor(condition, np.bool_))


@_implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return a


@_implements(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    factor = 10.0 ** abs(decimals)
    rounded = np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor
    return rounded.astype(a.dtype, copy=False)


@_implements(np.dot)
def _dot(a: Any, b: Any) -> Any:
    if np.ndim(b) > 2 and np.ndim(a) > 1:
        raise UnsupportedError("numpy.dot of a stack of matrices is not supported; use the @ operator")
    return a * b if 0 in (np.ndim(a), np.ndim(b)) else a @ b


@_implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.ravel(a)[:, None] * np.ravel(b)


# New tensors


@_implements(np.full_like)
def _full_like(a: Tensor, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Ints | None = None) -> Tensor:
    value = a.graph._tensor(fill_value, a.dtype if dtype is None else dtype)
    return _broadcast_to(value, a.shape if shape is None else shape).copy()


_implements(np.zeros_like, np.empty_like)(lambda a, *args, **kwargs: _full_like(a, 0, *args, **kwargs))
_implements(np.ones_like)(lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs))
_implements(np.copy)(Tensor.copy)
_implements(np.astype)(Tensor.astype)


@_implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    parts = [_along(part, axis)[0] for part in _promoted(*arrays)]
    return concat(parts, axis or 0).copy()


@_implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    return concat([_expand_dims(part, axis) for part in _promoted(*arrays)], axis).copy()


@_implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    line, dim = _along(graph_of(a, indices)._tensor(a), axis)
    return line[(slice(None),) * dim + (indices if isinstance(indices, Tensor) else np.asarray(indices),)]


@_implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    line, dim = _along(graph_of(arr, indices)._tensor(arr), axis)
    grid = np.indices(line.shape, sparse=True)
    return line[(*grid[:dim], indices, *grid[dim + 1 :])]


@_implements(np.pad)
def _pad(array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    view, value = array._view, array.graph._tensor(constant_values, array.dtype).reshape(())
    for dim, (before, after) in enumerate(np.broadcast_to(pad_width, (array.ndim, 2))):
        view = view.pad(before, after, mode, value._view, dim)
    return array._like(view).copy()


@_implements(np.roll)
def _roll(a: Tensor, shift: int, axis: int | None = None) -> Tensor:
    line, dim = _along(a, axis)
    head, tail = _split(line, [-shift % max(line.shape[dim], 1)], dim)
    return concat([tail, head], dim).copy().reshape(a.shape)


# Views

_implements(np.shape)(lambda a: a.shape)
_implements(np.ndim)(lambda a: a.ndim)
_implements(np.size)(lambda a, axis=None: _count(a, axis))
_implements(np.reshape)(lambda a, shape: a.reshape(shape))
_implements(np.ravel)(lambda a: a.reshape(-1))
_implements(np.transpose)(lambda a, axes=None: a.transpose(axes))


@_implements(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Ints) -> Tensor:
    return array._like(array._view.broadcast_to(ints(shape)))


@_implements(np.swapaxes)
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    first, second = axes_of((axis1, axis2), a.ndim)
    order[first], order[second] = second, first
    return a.transpose(order)


@_implements(np.moveaxis)
def _moveaxis(a: Tensor, source: Ints, destination: Ints) -> Tensor:
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.transpose([moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


@_implements(np.expand_dims)
def _expand_dims(a: Tensor, axis: Ints) -> Tensor:
    rank, sizes = a.ndim + len(ints(axis)), iter(a.shape)
    return a.reshape([1 if dim in axes_of(axis, rank) else next(sizes) for dim in range(rank)])


@_implements(np.squeeze)
def _squeeze(a: Tensor, axis: Ints | None = None) -> Tensor:
    gone = [dim for dim in axes_of(axis, a.ndim) if axis is not None or a.shape[dim] == 1]
    return a.reshape([size for dim, size in enumerate(a.shape) if dim not in gone])


@_implements(np.flip)
def _flip(m: Tensor, axis: Ints | None = None) -> Tensor:
    return m[tuple(slice(None, None, -1 if dim in axes_of(axis, m.ndim) else 1) for dim in range(m.ndim))]


@_implements(np.split)
def _split(ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    dim = axis_of(axis, ary.ndim)
    size, cuts = ary.shape[dim], indices_or_sections
    if isinstance(cuts, int):
        if size % cuts:
            raise InvalidArgumentError(f"dimension {dim} of {ary} does not split into {cuts} equal parts")
        cuts = [size // cuts * part for part in range(1, cuts)]
    return [ary[(slice(None),) * dim + (slice(*ends),)] for ends in itertools.pairwise([0, *cuts, size])]
