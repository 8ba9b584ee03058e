"""Reductions, statistics, running totals and sorts."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._arguments import Ints, axes_of, axis_of
from .._errors import InvalidArgumentError, UnsupportedError
from .._tensor import Tensor
from .common import along, count, implements, promoted


def _total_dtype(a: Tensor, dtype: DTypeLike | None) -> np.dtype[Any]:
    """NumPy sums and multiplies narrow integers in 64 bits."""
    total: np.dtype[Any] = np.zeros(0, a.dtype).sum(dtype=dtype, keepdims=True).dtype
    return total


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
    if count(a, axis) == 0:
        raise InvalidArgumentError(f"{a} has no elements to take the {op.lower()}imum of")
    return _reduce(on_bools if a.dtype.kind == "b" else op, a, axis, keepdims=keepdims)


def _averaging(a: Tensor, dtype: DTypeLike | None) -> tuple[Tensor, np.dtype[Any]]:
    """`a` in the type that its statistics are worked out in, and the type of the result."""
    result = np.dtype(dtype or (np.float64 if a.dtype.kind in "biu" else a.dtype))
    return a.astype(result if result.itemsize >= 4 else np.float32, copy=False), result


@implements(np.mean)
def _mean(a: Tensor, axis: Ints | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
    wide, result = _averaging(a, dtype)
    return (_reduce("Add", wide, axis, keepdims=keepdims) / count(a, axis)).astype(result, copy=False)


@implements(np.var)
def _var(
    a: Tensor, axis: Ints | None = None, dtype: DTypeLike | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Any:
    wide, result = _averaging(a, dtype)
    squares = _reduce("SquareAdd", wide - _mean(wide, axis, keepdims=True), axis, keepdims=keepdims)
    return (squares / max(count(a, axis) - ddof, 0)).astype(result, copy=False)


@implements(np.std)
def _std(*args: Any, **kwargs: Any) -> Any:
    return np.sqrt(_var(*args, **kwargs))


@implements(np.linalg.norm)
def _norm(x: Tensor, ord: Any = None, axis: Ints | None = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord != 2 or len(axes_of(axis, x.ndim)) != 1):
        raise UnsupportedError("tremula compiles only the Euclidean and Frobenius norms")
    wide, result = _averaging(x, None)
    return np.sqrt(_reduce("SquareAdd", wide, axis, keepdims=keepdims)).astype(result, copy=False)


def _search(greatest: bool, a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    line, dim = along(a, axis)
    found = Tensor(a.graph, a._builder.search(line._view, dim, greatest), np.int64)
    axes = axes_of(axis, a.ndim)
    return found.reshape(1 if dim in axes else size for dim, size in enumerate(a.shape)) if keepdims else found


def _scan(op: str, a: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    line, dim = along(a.astype(_total_dtype(a, dtype), copy=False), axis)
    return line._like(a._builder.scan(op, line._view, dim))


def _sorted(indices: bool, a: Tensor, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    line, dim = along(a, axis)
    values, places = a._builder.top_k(line._view, line.shape[dim], dim, False)
    return Tensor(a.graph, places, np.int64) if indices else a._like(values)


implements(np.sum)(partial(_total, "Add"))
implements(np.prod)(partial(_total, "Mul"))
implements(np.any)(partial(_logical, "LogicalOr"))
implements(np.all)(partial(_logical, "LogicalAnd"))
implements(np.max, np.amax)(partial(_extreme, "Max", "LogicalOr"))
implements(np.min, np.amin)(partial(_extreme, "Min", "LogicalAnd"))
implements(np.argmax)(partial(_search, True))
implements(np.argmin)(partial(_search, False))
implements(np.cumsum)(partial(_scan, "Add"))
implements(np.cumprod)(partial(_scan, "Mul"))
implements(np.sort)(partial(_sorted, False))
implements(np.argsort)(partial(_sorted, True))


implements(np.ptp)(
    lambda a, axis=None, *, keepdims=False: a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims)
)
implements(np.count_nonzero)(lambda a, axis=None, *, keepdims=False: (a != 0).sum(axis, keepdims=keepdims))
implements(np.trace)(lambda a, offset=0, axis1=0, axis2=1: np.diagonal(a, offset, axis1, axis2).sum(-1))


@implements(np.nansum)
def _nansum(a: Any, axis: Ints | None = None, *, keepdims: bool = False) -> Any:
    known: Any = np.where(np.isnan(a), 0, a)
    return known.sum(axis, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(a: Tensor, axis: Ints | None = None, *, keepdims: bool = False) -> Any:
    wide, result = _averaging(a, None)
    known: Any = ~np.isnan(wide)
    return (_nansum(wide, axis, keepdims=keepdims) / known.sum(axis, keepdims=keepdims)).astype(result, copy=False)


@implements(np.average)
def _average(a: Any, axis: int | None = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = promoted(a, weights)
    if weights.shape != a.shape:
        if axis is None or weights.shape != (a.shape[axis],):
            raise InvalidArgumentError(f"weights {weights} do not fit {a} along axis {axis}")
        weights = np.broadcast_to(weights.reshape(-1, *[1] * (a.ndim - 1 - axis_of(axis, a.ndim))), a.shape)
    weights, result = _averaging(weights, None)
    mean = (a * weights).sum(axis, keepdims=keepdims) / weights.sum(axis, keepdims=keepdims)
    return mean.astype(result, copy=False)


@implements(np.median)
def _median(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
    line, dim = along(a, axis)
    ordered: Any = np.moveaxis(np.sort(line, dim), dim, 0)
    length = len(ordered)
    middle = ordered[(length - 1) // 2 : length // 2 + 1].mean(0)
    median = np.where(np.isnan(line).any(dim), math.nan, middle)
    return np.expand_dims(median, axes_of(axis, a.ndim)) if keepdims else median
