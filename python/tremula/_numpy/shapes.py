"""Views, and new tensors that rearrange or repeat the elements of others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._arguments import Ints, axes_of, axis_of, ints
from .._errors import InvalidArgumentError
from .._tensor import Tensor, concat, graph_of
from .common import along, count, implements, promoted

# New tensors


@implements(np.full_like)
def _full_like(a: Tensor, fill_value: Any, dtype: DTypeLike | None = None, *, shape: Ints | None = None) -> Tensor:
    value = a.graph._tensor(fill_value, a.dtype if dtype is None else dtype)
    return _broadcast_to(value, a.shape if shape is None else shape).copy()


implements(np.zeros_like, np.empty_like)(lambda a, *args, **kwargs: _full_like(a, 0, *args, **kwargs))
implements(np.ones_like)(lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs))
implements(np.copy)(Tensor.copy)
implements(np.astype)(Tensor.astype)


@implements(np.concatenate)
def _concatenate(arrays: Sequence[Any], axis: int | None = 0) -> Tensor:
    parts = [along(part, axis)[0] for part in promoted(*arrays)]
    return concat(parts, axis or 0).copy()


@implements(np.stack)
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tensor:
    return concat([_expand_dims(part, axis) for part in promoted(*arrays)], axis).copy()


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None) -> Tensor:
    line, dim = along(graph_of(a, indices)._tensor(a), axis)
    return line[(slice(None),) * dim + (indices if isinstance(indices, Tensor) else np.asarray(indices),)]


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    line, dim = along(graph_of(arr, indices)._tensor(arr), axis)
    grid = np.indices(line.shape, sparse=True)
    return line[(*grid[:dim], indices, *grid[dim + 1 :])]


@implements(np.pad)
def _pad(array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Tensor:
    view, value = array._view, array.graph._tensor(constant_values, array.dtype).reshape(())
    for dim, (before, after) in enumerate(np.broadcast_to(pad_width, (array.ndim, 2))):
        view = view.pad(before, after, mode, value._view, dim)
    return array._like(view).copy()


@implements(np.roll)
def _roll(a: Tensor, shift: int, axis: int | None = None) -> Tensor:
    line, dim = along(a, axis)
    head, tail = _split(line, [-shift % max(line.shape[dim], 1)], dim)
    return concat([tail, head], dim).copy().reshape(a.shape)


@implements(np.tile)
def _tile(a: Tensor, reps: Ints) -> Tensor:
    rank = max(a.ndim, len(ints(reps)))
    pairs = list(zip(_leading_ones(ints(reps), rank), _leading_ones(a.shape, rank), strict=True))
    spaced = a.reshape([size for _, own in pairs for size in (1, own)])
    return _broadcast_to(spaced, itertools.chain(*pairs)).copy().reshape(map(math.prod, pairs))


def _leading_ones(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (1,) * (rank - len(shape)) + shape


@implements(np.repeat)
def _repeat(a: Tensor, repeats: Any, axis: int | None = None) -> Tensor:
    line, dim = along(a, axis)
    if np.ndim(repeats):
        return _take(line, np.repeat(np.arange(line.shape[dim]), np.asarray(repeats)), dim)
    before, size, after = line.shape[:dim], line.shape[dim], line.shape[dim + 1 :]
    stretched = _broadcast_to(_expand_dims(line, dim + 1), (*before, size, repeats, *after))
    return stretched.copy().reshape(before, size * repeats, after)


implements(np.vstack)(lambda tup: _concatenate([np.atleast_2d(part) for part in tup]))
implements(np.hstack)(lambda tup: _concatenate([np.atleast_1d(part) for part in tup], int(np.ndim(tup[0]) > 1)))
implements(np.column_stack)(lambda tup: _concatenate([np.reshape(a, (-1, 1)) if np.ndim(a) < 2 else a for a in tup], 1))
implements(np.tril)(lambda m, k=0: np.where(np.tri(m.shape[-2], m.shape[-1], k, bool), m, m.dtype.type(0)))
implements(np.triu)(lambda m, k=0: np.where(np.tri(m.shape[-2], m.shape[-1], k - 1, bool), m.dtype.type(0), m))


# Views

implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: count(a, axis))
implements(np.reshape)(lambda a, shape: a.reshape(shape))
implements(np.ravel)(lambda a: a.reshape(-1))
implements(np.transpose)(lambda a, axes=None: a.transpose(axes))


@implements(np.broadcast_to)
def _broadcast_to(array: Tensor, shape: Ints) -> Tensor:
    return array._like(array._view.broadcast_to(ints(shape)))


@implements(np.swapaxes)
def _swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(a.ndim))
    first, second = axes_of((axis1, axis2), a.ndim)
    order[first], order[second] = second, first
    return a.transpose(order)


@implements(np.moveaxis)
def _moveaxis(a: Tensor, source: Ints, destination: Ints) -> Tensor:
    moved = dict(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.transpose([moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


@implements(np.expand_dims)
def _expand_dims(a: Tensor, axis: Ints) -> Tensor:
    rank, sizes = a.ndim + len(ints(axis)), iter(a.shape)
    return a.reshape([1 if dim in axes_of(axis, rank) else next(sizes) for dim in range(rank)])


@implements(np.squeeze)
def _squeeze(a: Tensor, axis: Ints | None = None) -> Tensor:
    gone = [dim for dim in axes_of(axis, a.ndim) if axis is not None or a.shape[dim] == 1]
    return a.reshape([size for dim, size in enumerate(a.shape) if dim not in gone])


@implements(np.flip)
def _flip(m: Tensor, axis: Ints | None = None) -> Tensor:
    return m[tuple(slice(None, None, -1 if dim in axes_of(axis, m.ndim) else 1) for dim in range(m.ndim))]


@implements(np.split)
def _split(ary: Tensor, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    dim = axis_of(axis, ary.ndim)
    size, cuts = ary.shape[dim], indices_or_sections
    if isinstance(cuts, int):
        if size % cuts:
            raise InvalidArgumentError(f"dimension {dim} of {ary} does not split into {cuts} equal parts")
        cuts = [size // cuts * part for part in range(1, cuts)]
    return [ary[(slice(None),) * dim + (slice(*ends),)] for ends in itertools.pairwise([0, *cuts, size])]


implements(np.atleast_1d)(lambda a: a.reshape(_leading_ones(a.shape, 1)))
implements(np.atleast_2d)(lambda a: a.reshape(_leading_ones(a.shape, 2)))
implements(np.matrix_transpose)(lambda x: x.mT)


@implements(np.diagonal)
def _diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    corner = _moveaxis(a, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    side = min(corner.shape[-2:])
    return np.einsum("...ii->...i", corner[..., :side, :side])


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Tensor, window_shape: Ints, axis: Ints | None = None) -> Tensor:
    for dim, size in zip(axes_of(axis, x.ndim), ints(window_shape), strict=True):
        x = _moveaxis(x._like(x._view.windows(size, dim)), dim + 1, -1)
    return x
