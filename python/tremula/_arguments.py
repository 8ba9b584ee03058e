"""Arguments as Python users write them, in the forms that the native module takes."""

import json
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidArgumentError

Ints = int | Iterable[int]


def ints(values: Ints, count: int = 1) -> tuple[int, ...]:
    """Several integers, or one repeated `count` times."""
    if isinstance(values, Iterable):
        return tuple(map(operator.index, values))
    return (operator.index(values),) * count


def axis_of(axis: int, rank: int) -> int:
    """A dimension that may count from the end."""
    if not -rank <= axis < rank:
        raise np.exceptions.AxisError(axis, rank)
    return operator.index(axis) % rank


def axes_of(axes: Ints | None, rank: int) -> tuple[int, ...]:
    """Dimensions that may count from the end. `None` is all of them."""
    return tuple(range(rank)) if axes is None else tuple(axis_of(axis, rank) for axis in ints(axes))


def option_texts(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Keyword arguments as option keys and values."""
    return [
        (key, json.dumps(value) if isinstance(value, bool | dict) else str(value)) for key, value in options.items()
    ]


def typed_array(values: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Python's own numbers as an array of `dtype`. Only floats may round."""
    natural = np.asarray(values)
    if natural.dtype.kind in "OSUc":
        raise InvalidArgumentError(f"the values are not all numbers that {dtype} holds")
    converted = np.asarray(values, dtype)
    if dtype.kind in "biu" and not np.array_equal(converted, natural):
        raise InvalidArgumentError(f"{dtype} cannot hold the values exactly")
    return converted
