"""NumPy's element-wise functions and `matmul`, with its type promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import nn
from ._errors import UnsupportedError
from ._tensor import IMPLEMENTATIONS, Tensor

if TYPE_CHECKING:
    from ._graph import Graph

# The ufuncs that are one operation of the library. `erf` and `expit` are SciPy's.
_OPERATIONS = {
    "absolute": "Abs", "add": "Add", "arcsin": "Asin", "arctan2": "Atan2", "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor", "cbrt": "Cbrt", "ceil": "Ceil", "cos": "Cos",
    "divide": "Div", "equal": "Equal", "erf": "Erf", "exp": "Exp", "exp2": "Exp2", "expit": "Sigmoid", "expm1": "Expm1",
    "fabs": "Abs", "floor": "Floor", "fmax": "Fmax", "fmin": "Fmin", "fmod": "Rem", "greater": "Gt",
    "greater_equal": "Gte", "invert": "BitwiseNot", "isfinite": "IsFinite", "isinf": "IsInf", "isnan": "IsNan",
    "left_shift": "Shl", "less": "Lt", "less_equal": "Lte", "log": "Log", "log1p": "Log1p", "logical_and": "And",
    "logical_not": "Not", "logical_or": "Or", "logical_xor": "NotEqual", "maximum": "Max", "minimum": "Min",
    "multiply": "Mul", "negative": "Neg", "not_equal": "NotEqual", "power": "Pow", "right_shift": "ShrSignExtend",
    "rint": "NearbyInt", "sin": "Sin", "sqrt": "Sqrt", "square": "Square", "subtract": "Sub", "tan": "Tan",
    "tanh": "Tanh", "trunc": "Trunc",
}  # fmt: skip
_ON_BOOLS = {"Add": "Or", "Max": "Or", "Fmax": "Or", "Mul": "And", "Min": "And", "Fmin": "And"}


def _needs_rounding_down(remainder: Any, divisor: Any) -> Any:
    return (remainder != 0) & ((remainder < 0) != (divisor < 0))


def _remainder(a: Any, b: Any) -> Any:
    remainder = np.fmod(a, b)
    return np.where(_needs_rounding_down(remainder, b), remainder + b, remainder)


def _floor_divide(a: Any, b: Any) -> Any:
    remainder = np.fmod(a, b)
    if a.dtype.kind in "iu":
        truncated = a.graph._apply("Div", a.dtype, a, b)
    else:
        truncated = np.where(b == 0, a / b, np.rint((a - remainder) / b))
    return truncated - _needs_rounding_down(remainder, b)


def _log_add_exp(a: Any, b: Any) -> Any:
    high = np.maximum(a, b)
    return np.where(np.isinf(high), high, high + np.log1p(np.exp(np.minimum(a, b) - high)))


def _hypot(a: Any, b: Any) -> Any:
    high, low = np.maximum(abs(a), abs(b)), np.minimum(abs(a), abs(b))
    finite = np.where(high == 0, high, high * np.sqrt(1 + np.square(low / high)))
    return np.where(np.isinf(a) | np.isinf(b), math.inf, finite)


def _half_exp(x: Any) -> Any:
    """`exp(x) / 2`, without overflowing early."""
    root = np.exp(x / 2)
    return root / 2 * root


# The ufuncs that are made of others. Their operands are tensors of one type, of 32 bits or more if floats.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "arctan": lambda x: np.arctan2(x, 1),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    "floor_divide": _floor_divide,
    "hypot": _hypot,
    "log10": lambda x: np.log(x) / math.log(10),
    "log2": lambda x: np.log(x) / math.log(2),
    "logaddexp": _log_add_exp,
    "positive": lambda x: x.copy(),
    "reciprocal": lambda x: x.graph._apply("Div", x.dtype, 1, x),
    "remainder": _remainder,
    "sign": lambda x: np.where(x != x, x, x.graph._apply("Signum", x.dtype, x)),
    "sinh": lambda x: np.where(abs(x) < 1, (np.expm1(x) - np.expm1(-x)) / 2, _half_exp(x) - _half_exp(-x)),
}


def _compute(graph: Graph, name: str, operands: list[Any], dtype: np.dtype[Any]) -> Tensor:
    """The ufunc on operands that are converted to `dtype`."""
    is_exact = dtype.kind in "biu"
    if name == "matmul":
        return nn.matmul(*(graph._tensor(operand, dtype) for operand in operands))
    if name == "power" and type(operands[1]) in (int, float) and operands[1] in (2, 3, 4):
        square = graph._apply("Square", dtype, operands[0])
        return (
            square
            if operands[1] == 2
            else graph._apply("Mul", dtype, square, operands[0] if operands[1] == 3 else square)
        )
    if name in _COMPOSED:
        working = dtype if is_exact or dtype.itemsize >= 4 else np.dtype(np.float32)
        widened = (graph._tensor(operand, dtype).astype(working, copy=False) for operand in operands)
        composed: Tensor = _COMPOSED[name](*widened)
        return composed
    operation = _OPERATIONS[name]
    if is_exact and operation in ("Ceil", "Floor", "Trunc") or dtype.kind == "b" and operation == "Abs":
        return graph._tensor(operands[0]).astype(dtype)
    if is_exact and operation in ("IsFinite", "IsInf", "IsNan"):
        dtype = np.dtype(np.float32)
    return graph._apply(_ON_BOOLS.get(operation, operation) if dtype.kind == "b" else operation, dtype, *operands)


def _call(graph: Graph, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Tensor:
    name = ufunc.__name__
    if method != "__call__" or name not in {*_OPERATIONS, *_COMPOSED, "matmul"}:
        raise UnsupportedError(f"tremula cannot compile numpy.{name}" + f".{method}" * (method != "__call__"))
    if kwargs:
        raise UnsupportedError(f"tremula cannot compile numpy.{name} with {', '.join(kwargs)}")
    if out and not isinstance(out[0], Tensor):
        raise UnsupportedError(f"numpy.{name} cannot store a tensor in an array; write `a = a + b`, not `a += b`")
    # Python's own numbers are weak: they take the type of the other operand.
    operands = [value if type(value) in (int, float) else graph._tensor(value) for value in inputs]
    if name.startswith("logical_"):
        operands = [graph._tensor(operand, np.bool_) for operand in operands]
    given = (getattr(operand, "dtype", type(operand)) for operand in operands)
    *dtypes, result_dtype = ufunc.resolve_dtypes((*given, None))
    if len(set(dtypes)) > 1:
        raise UnsupportedError(f"numpy.{name} of {dtypes[0]} and {dtypes[1]} needs a cast")
    result = _compute(graph, name, operands, dtypes[0]).astype(result_dtype, copy=False)
    if not out:
        return result
    target: Tensor = out[0]
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"cannot store the {result.dtype} result of numpy.{name} in {target}")
    target[...] = result
    return target


IMPLEMENTATIONS[np.ufunc] = _call
