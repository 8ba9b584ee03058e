"""Sums of products."""

from __future__ import annotations

import string
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from .._arguments import Ints, axes_of
from .._errors import InvalidArgumentError, UnsupportedError
from .._tensor import Tensor
from .common import implements, promoted


@implements(np.einsum)
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Tensor:
    if not isinstance(subscripts, str):
        raise UnsupportedError("tremula compiles numpy.einsum only with its equation as a string")
    tensors = promoted(*operands)
    return tensors[0]._like(tensors[0]._builder.einsum(subscripts, [tensor._view for tensor in tensors]))


@implements(np.tensordot)
def _tensordot(a: Any, b: Any, axes: int | Sequence[Ints] = 2) -> Tensor:
    a, b = promoted(a, b)
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = list(string.ascii_letters[: a.ndim]), list(string.ascii_letters[a.ndim :][: b.ndim])
    for own, other in zip(axes_of(summed[0], a.ndim), axes_of(summed[1], b.ndim), strict=True):
        if a.shape[own] != b.shape[other]:
            raise InvalidArgumentError(f"dimension {own} of {a} and dimension {other} of {b} differ in size")
        right[other] = left[own]
    kept = [letter for letter in left + right if (left + right).count(letter) == 1]
    return _einsum("".join([*left, ",", *right, "->", *kept]), a, b)


def _contract(axis: int, a: Any, b: Any) -> Any:
    """Sums over the last dimension of `a` and this one of `b`, or its only one."""
    a, b = promoted(*(value if isinstance(value, Tensor) else np.asarray(value) for value in (a, b)))
    return a * b if 0 in (a.ndim, b.ndim) else _tensordot(a, b, (-1, max(axis, -b.ndim)))


implements(np.dot)(partial(_contract, -2))
implements(np.inner)(partial(_contract, -1))
implements(np.vdot)(lambda a, b: np.ravel(a) @ np.ravel(b))
implements(np.outer)(lambda a, b: np.ravel(a)[:, None] * np.ravel(b))
