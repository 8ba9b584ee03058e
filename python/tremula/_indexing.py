"""NumPy's indexing rules, as views, gathers and scatters."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ._errors import UnsupportedError

if TYPE_CHECKING:
    from ._tensor import Tensor


class _Selection(NamedTuple):
    """A view, and the arrays that then index some of its dimensions."""

    view: Tensor
    arrays: dict[int, Tensor]
    # Where the arrays' dimensions stand in the result.
    place: int

    def table_and_points(self) -> tuple[Tensor, Tensor]:
        """The view with the indexed dimensions first, and the indices along a last dimension."""
        shape = np.broadcast_shapes(*(array.shape for array in self.arrays.values()))
        lists: list[Any] = [array.astype(np.int64, copy=False) for array in self.arrays.values()]
        points: Any = np.stack([np.broadcast_to(indices, shape) for indices in lists], axis=-1)
        return _moved(self.view, list(self.arrays), 0), points


def read(tensor: Tensor, key: Any) -> Tensor:
    """`tensor[key]`."""
    selection = _select(tensor, key)
    if not selection.arrays:
        # NumPy gives a scalar here, which later writes to the array do not change.
        is_element = not selection.view.shape and not any(part is ... for part in _parts(key))
        return selection.view.copy() if is_element else selection.view
    table, points = selection.table_and_points()
    gathered = tensor._like(tensor._builder.gather_nd(table._view, points._view))
    return _moved(gathered, list(range(points.ndim - 1)), selection.place)


def write(tensor: Tensor, key: Any, value: Any) -> None:
    """`tensor[key] = value`."""
    value = tensor.graph._tensor(value, tensor.dtype)
    if getattr(key, "dtype", None) == np.bool_ and value.ndim == 0:
        if key.shape != tensor.shape[: key.ndim]:
            raise IndexError(f"a mask of shape {key.shape} does not fit {tensor}")
        mask: Any = key.reshape(key.shape + (1,) * (tensor.ndim - key.ndim))
        return write(tensor, ..., np.where(mask, value, tensor))
    selection = _select(tensor, key)
    if not selection.arrays:
        return tensor._builder.copy(_stretched(value, selection.view.shape)._view, selection.view._view)
    table, points = selection.table_and_points()
    listed, rest, place = points.shape[:-1], table.shape[len(selection.arrays) :], selection.place
    updates = _stretched(value, rest[:place] + listed + rest[place:])
    updates = _moved(updates, list(range(place, place + len(listed))), 0)
    tensor._builder.scatter_nd(table._view, points._view, updates._view)


def _stretched(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value[0, ...]
    return value._like(value._view.broadcast_to(shape))


def _moved(tensor: Tensor, axes: list[int], place: int) -> Tensor:
    rest = [axis for axis in range(tensor.ndim) if axis not in axes]
    return tensor.transpose(rest[:place] + axes + rest[place:])


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _is_integer(part: Any) -> bool:
    return isinstance(part, int | np.integer) and not isinstance(part, bool)


def _select(tensor: Tensor, key: Any) -> _Selection:
    parts = _parts(key)
    unindexed = tensor.ndim - sum(part is not None and part is not ... for part in parts)
    if unindexed < 0 or sum(part is ... for part in parts) > 1:
        raise IndexError(f"too many indices for {tensor}")
    view, axis = tensor._view, 0
    arrays: dict[int, Tensor] = {}
    # Beside an array, NumPy takes integers as arrays too when it places the result's dimensions.
    advanced: list[int] = []
    for number, part in enumerate(parts):
        shape = view.shape()
        if part is ...:
            axis += unindexed
        elif part is None:
            view, axis = view.reshape([*shape[:axis], 1, *shape[axis:]]), axis + 1
        elif isinstance(part, slice):
            chosen = range(shape[axis])[part]
            low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
            view = view.slice(low, high + 1, min(abs(chosen.step), shape[axis] + 1), axis)
            view, axis = view.reverse(axis) if chosen.step < 0 else view, axis + 1
        elif _is_integer(part):
            index = _checked(operator.index(part), shape[axis]) % shape[axis]
            view = view.slice(index, index + 1, 1, axis).reshape(shape[:axis] + shape[axis + 1 :])
            advanced.append(number)
        else:
            arrays[axis], axis = _index_array(tensor, part, shape[axis]), axis + 1
            advanced.append(number)
    together = bool(arrays) and advanced[-1] - advanced[0] < len(advanced)
    return _Selection(tensor._like(view), arrays, min(arrays) if together else 0)


def _checked(indices: Any, size: int) -> Any:
    if np.any((indices < -size) | (indices >= size)):
        raise IndexError(f"index {indices} is out of bounds for a dimension of size {size}")
    return indices


def _index_array(tensor: Tensor, part: Any, size: int) -> Tensor:
    indices = part if isinstance(part, type(tensor)) else np.asarray(part)
    if indices.dtype.kind == "b":
        raise UnsupportedError("indexing by a mask gives a shape that depends on values; use numpy.where")
    if indices.dtype.kind not in "iu" and indices.size:
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if isinstance(indices, np.ndarray):
        return tensor.graph.constant(_checked(indices.astype(np.int64), size))
    if tensor.graph._index_checks is not None:
        wide = indices.astype(np.int64, copy=False)
        tensor.graph._index_checks.append((((wide < -size) | (wide >= size)).any(), size))
    return indices
