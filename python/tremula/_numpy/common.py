"""What the families share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._arguments import Ints, axes_of, axis_of
from .._graph import Graph
from .._tensor import IMPLEMENTATIONS, Tensor, graph_of

F = TypeVar("F", bound=Callable[..., Any])


def implements(*functions: Any) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def promoted(*values: Any, graph: Graph | None = None) -> list[Tensor]:
    """The values as tensors of their common dtype."""
    graph = graph or graph_of(*values)
    operands = [value if type(value) in (int, float) else graph._tensor(value) for value in values]
    return [graph._tensor(operand, result_type(*operands)) for operand in operands]


@implements(np.result_type)
def result_type(*values: Any) -> np.dtype[Any]:
    return np.result_type(*(value.dtype if isinstance(value, Tensor) else value for value in values))


def count(a: Tensor, axis: Ints | None) -> int:
    """The elements that one result of a reduction takes in."""
    return math.prod(a.shape[dim] for dim in axes_of(axis, a.ndim))


def along(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and dimension that `axis` means. `None` flattens."""
    return (a.reshape(-1), 0) if axis is None else (a, axis_of(axis, a.ndim))
