"""The element-wise functions that are not ufuncs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arguments import axis_of
from .._tensor import Tensor, graph_of
from .common import implements, promoted, result_type


@implements(np.where)
def _where(condition: Any, x: Any, y: Any) -> Tensor:
    graph = graph_of(condition, x, y)
    x, y = (value if type(value) in (int, float) else graph._tensor(value) for value in (x, y))
    return graph._apply("Select", result_type(x, y), x, y, graph._tensor(condition, np.bool_))


@implements(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, bound in ((np.maximum, a_min), (np.maximum, min), (np.minimum, a_max), (np.minimum, max)):
        a = a if bound is None else limit(a, bound)
    return a


@implements(np.round, np.around)
def _round(a: Tensor, decimals: int = 0) -> Any:
    if a.dtype.kind in "iu" and decimals >= 0:
        return a.copy()
    factor = 10.0 ** abs(decimals)
    rounded = np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor
    return rounded.astype(a.dtype, copy=False)


@implements(np.select)
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    graph = graph_of(*condlist, *choicelist, default)
    *choices, chosen = promoted(*choicelist, default, graph=graph)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        chosen = _where(condition, choice, chosen)
    return chosen


@implements(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind in "biu":
        return x.copy()
    largest = float(np.finfo(x.dtype).max)
    replacements = [nan, largest if posinf is None else posinf, -largest if neginf is None else neginf]
    return _select([np.isnan(x), x == math.inf, x == -math.inf], [float(value) for value in replacements], x)


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Any:
    a, b, _ = promoted(a, b, 1.0)
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


implements(np.allclose)(lambda *args, **kwargs: _isclose(*args, **kwargs).all())


@implements(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * axis_of(axis, a.ndim)
    subtract = np.not_equal if a.dtype.kind == "b" else np.subtract
    for _ in range(n):
        a = subtract(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    total = np.zeros_like(x)
    for coefficient in p if isinstance(p, Tensor) else np.asarray(p):
        total = total * x + coefficient
    return total
