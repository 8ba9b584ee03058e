"""Products, convolutions and network layers, for a graph's tensors or under `jit`.

Keyword arguments that a function does not name are the library's options, in snake case:
`partials_type="half"`, `available_memory_proportion=0.2`, `pass_="INFERENCE_FWD"`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _native
from ._arguments import Ints, axis_of, ints, option_texts
from ._errors import InvalidArgumentError
from ._tensor import Tensor, graph_of

__all__ = [
    "attention",
    "average_pool",
    "conv",
    "conv_input_gradient",
    "conv_weight_gradient",
    "erf",
    "gelu",
    "group_norm",
    "layer_norm",
    "log_softmax",
    "matmul",
    "max_pool",
    "relu",
    "rms_norm",
    "sigmoid",
    "softmax",
    "top_k",
]

Operand = Tensor | ArrayLike
# The zeros at both ends of every dimension, or for each dimension those at both ends or (before, after).
Padding = int | Iterable[Ints]


def _tensors(*operands: Operand) -> list[Tensor]:
    return [graph_of(*operands)._tensor(operand) for operand in operands]


def _optional(like: Tensor, operand: Operand | None) -> _native.View | None:
    return None if operand is None else like.graph._tensor(operand)._view


def _pairs(padding: Padding, rank: int) -> list[tuple[int, ...]]:
    return [ints(ends, 2) for ends in (padding if isinstance(padding, Iterable) else [padding] * rank)]


def matmul(a: Operand, b: Operand, *, dtype: DTypeLike | None = None, **options: Any) -> Tensor:
    """`a @ b` for operands of one type, with the result in `dtype` if they have rank 2 or 3."""
    left, right = _tensors(a, b)
    result = left.dtype if dtype is None else np.dtype(dtype)
    return Tensor(left.graph, left._builder.matmul(left._view, right._view, result, option_texts(options)), result)


def _convolve(
    direction: str,
    operands: list[Tensor],
    x_shape: Ints,
    w_shape: Ints,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    dtype: DTypeLike | None = None,
    **options: Any,
) -> Tensor:
    (a, b), x_shape, w_shape = operands, ints(x_shape), ints(w_shape)
    rank = len(x_shape) - 2
    if rank < 0 or len(w_shape) != len(x_shape) or x_shape[1] != groups * w_shape[1] or w_shape[0] % groups:
        raise InvalidArgumentError(
            f"weights of shape {w_shape} in {groups} groups do not fit an input of shape {x_shape}"
        )
    result = a.dtype if dtype is None else np.dtype(dtype)
    geometry = (
        x_shape,
        (groups, w_shape[0] // groups, *w_shape[1:]),
        ints(stride, rank),
        ints(dilation, rank),
        _pairs(padding, rank),
    )
    view = a._builder.convolve(direction, (a._view, b._view), geometry, result, option_texts(options))
    return Tensor(a.graph, view, result)


def conv(x: Operand, weights: Operand, **settings: Any) -> Tensor:
    """Convolves `[batch, channels, field...]` with `[out channels, channels / groups, kernel...]`.

    The settings are `stride`, `padding`, `dilation` and `groups` as in PyTorch, the result's `dtype`, and options.
    An entry of `padding` may be a pair, (before, after).
    """
    operands = _tensors(x, weights)
    return _convolve("forward", operands, operands[0].shape, operands[1].shape, **settings)


def conv_input_gradient(gradient: Operand, weights: Operand, input_shape: Ints, **settings: Any) -> Tensor:
    """The gradient of the input of `conv` with these settings, from that of its output."""
    operands = _tensors(gradient, weights)
    return _convolve("input", operands, input_shape, operands[1].shape, **settings)


def conv_weight_gradient(x: Operand, gradient: Operand, weights_shape: Ints, **settings: Any) -> Tensor:
    """The gradient of the weights of `conv` with these settings, from that of its output."""
    operands = _tensors(x, gradient)
    return _convolve("weights", operands, operands[0].shape, weights_shape, **settings).reshape(weights_shape)


def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, passing NaN on."""
    return graph_of(x)._apply("Relu", x.dtype, x)


def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return graph_of(x)._apply("Sigmoid", x.dtype, x)


def erf(x: Tensor) -> Tensor:
    """The error function."""
    return graph_of(x)._apply("Erf", x.dtype, x)


def gelu(x: Tensor) -> Tensor:
    """`x / 2 * (1 + erf(x / sqrt(2)))`."""
    return graph_of(x)._apply("GeluErf", x.dtype, x)


def _softmax(x: Tensor, axis: int, logarithm: bool) -> Tensor:
    view = graph_of(x)._builder.softmax(x._view, axis_of(axis, x.ndim), logarithm)
    return x._like(view)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along `axis`."""
    return _softmax(x, axis, False)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""
    return _softmax(x, axis, True)


def _normalise(
    kind: str, x: Tensor, extent: int, scale: Operand | None, bias: Operand | None, epsilon: float
) -> Tensor:
    view = graph_of(x)._builder.normalise(kind, x._view, extent, (_optional(x, scale), _optional(x, bias)), epsilon)
    return x._like(view)


def layer_norm(
    x: Tensor, scale: Operand | None = None, bias: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Brings the dimensions from `axis` on to mean 0 and variance 1, then scales and shifts."""
    return _normalise("layer", x, axis_of(axis, x.ndim), scale, bias, epsilon)


def rms_norm(x: Tensor, scale: Operand | None = None, *, axis: int = -1, epsilon: float = 1e-5) -> Tensor:
    """Divides by the root mean square over the dimensions from `axis` on, then scales."""
    return _normalise("rms", x, axis_of(axis, x.ndim), scale, None, epsilon)


def group_norm(
    x: Tensor, groups: int, scale: Operand | None = None, bias: Operand | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """Normalises each of `groups` runs of channels in each sample of `[batch, channels, field...]`."""
    return _normalise("group", x, groups, scale, bias, epsilon)


def _pool(average: bool, x: Tensor, kernel: Ints, stride: Ints | None, padding: Padding) -> Tensor:
    rank = len(ints(kernel, x.ndim - 2))
    dims = zip(ints(kernel, rank), ints(kernel if stride is None else stride, rank), _pairs(padding, rank), strict=True)
    view = graph_of(x)._builder.pool(x._view, average, list(dims))
    return x._like(view)


def max_pool(x: Tensor, kernel: Ints, stride: Ints | None = None, padding: Padding = 0) -> Tensor:
    """The greatest value of each window of `[batch, channels, field...]`."""
    return _pool(False, x, kernel, stride, padding)


def average_pool(x: Tensor, kernel: Ints, stride: Ints | None = None, padding: Padding = 0) -> Tensor:
    """The mean of each window of `[batch, channels, field...]`, not counting padding."""
    return _pool(True, x, kernel, stride, padding)


def attention(
    query: Operand, key: Operand, value: Operand, mask: Operand | None = None, scale: float | None = None
) -> Tensor:
    """`softmax(scale * query @ key.mT + mask) @ value`. A bool mask is true for the keys that may be seen."""
    q, k, v = _tensors(query, key, value)
    return q._like(q._builder.attention((q._view, k._view, v._view), _optional(q, mask), scale))


def top_k(x: Tensor, k: int, axis: int = -1, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least values along `axis`, in order, and their indices."""
    values, indices = graph_of(x)._builder.top_k(x._view, k, axis_of(axis, x.ndim), largest)
    return x._like(values), Tensor(x.graph, indices, np.int64)
