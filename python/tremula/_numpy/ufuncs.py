"""NumPy's element-wise functions and `matmul`, with its type promotion."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import nn
from .._errors import UnsupportedError
from .._tensor import IMPLEMENTATIONS, Tensor

if TYPE_CHECKING:
    from .._graph import Graph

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


def _signbit(x: Any) -> Any:
    return x.view(f"i{x.dtype.itemsize}") < 0


def _copysign(size: Any, sign: Any) -> Any:
    return np.where(_signbit(sign), -abs(size), abs(size))


def _arcsinh(x: Any) -> Any:
    near = np.log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x)))
    return _copysign(_unless_huge(abs(x), near), x)


def _unless_huge(x: Any, ordinary: Any) -> Any:
    """Past where its square could overflow, an inverse hyperbolic function is `log(2x)`."""
    return np.where(x > 1e9, np.log(x) + math.log(2), ordinary)


# The ufuncs that are made of others. Their operands are tensors of one type, of 32 bits or more if floats.
_COMPOSED: dict[str, Callable[..., Any]] = {
    "arccos": lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    "arccosh": lambda x: _unless_huge(x, np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))),
    "arcsinh": _arcsinh,
    "arctan": lambda x: np.arctan2(x, 1),
    "arctanh": lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    "conjugate": lambda x: x.copy(),
    "copysign": _copysign,
    "cosh": lambda x: _half_exp(x) + _half_exp(-x),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["degrees", "rad2deg"], lambda x: x * (180 / math.pi)),
    "float_power": np.power,
    "floor_divide": _floor_divide,
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, np.maximum(np.sign(x), 0)),
    "hypot": _hypot,
    "log10": lambda x: np.log(x) / math.log(10),
    "log2": lambda x: np.log(x) / math.log(2),
    "logaddexp": _log_add_exp,
    "positive": lambda x: x.copy(),
    "reciprocal": lambda x: x.graph._apply("Div", x.dtype, 1, x),
    "remainder": _remainder,
    "sign": lambda x: np.where(np.isnan(x), x, x.graph._apply("Signum", x.dtype, x)),
    "signbit": _signbit,
    "sinh": lambda x: np.where(abs(x) < 1, (np.expm1(x) - np.expm1(-x)) / 2, _half_exp(x) - _half_exp(-x)),
}


# The powers of floats that need no logarithm.
_POWERS: dict[float, Callable[[Any], Any]] = {
    -1: np.reciprocal,
    0.5: np.sqrt,
    2: np.square,
    3: lambda x: np.square(x) * x,
    4: lambda x: np.square(np.square(x)),
}
_REDUCTIONS: dict[tuple[str, str], Callable[..., Any]] = {
    ("add", "reduce"): np.sum,
    ("multiply", "reduce"): np.prod,
    ("maximum", "reduce"): np.max,
    ("minimum", "reduce"): np.min,
    ("logical_or", "reduce"): np.any,
    ("logical_and", "reduce"): np.all,
    ("add", "accumulate"): np.cumsum,
    ("multiply", "accumulate"): np.cumprod,
}


def _widened(graph: Graph, operand: Any, dtype: np.dtype[Any]) -> Tensor:
    """`operand` converted to `dtype`, and from a narrow float on to float32."""
    working = dtype if dtype.kind in "biu" or dtype.itemsize >= 4 else np.dtype(np.float32)
    return graph._tensor(operand, dtype).astype(working, copy=False)


def _compute(graph: Graph, name: str, operands: list[Any], dtype: np.dtype[Any]) -> Tensor:
    """The ufunc on operands that are converted to `dtype`."""
    is_exact = dtype.kind in "biu"
    if name == "matmul":
        return nn.matmul(*(graph._tensor(operand, dtype) for operand in operands))
    if name == "power" and type(operands[1]) in (int, float) and operands[1] in _POWERS and not is_exact:
        power: Tensor = _POWERS[operands[1]](_widened(graph, operands[0], dtype))
        return power
    if name in _COMPOSED:
        composed: Tensor = _COMPOSED[name](*(_widened(graph, operand, dtype) for operand in operands))
        return composed
    operation = _OPERATIONS[name]
    if is_exact and operation in ("Ceil", "Floor", "Trunc") or dtype.kind == "b" and operation == "Abs":
        return graph._tensor(operands[0]).astype(dtype)
    if is_exact and operation in ("IsFinite", "IsInf", "IsNan"):
        dtype = np.dtype(np.float32)
    return graph._apply(_ON_BOOLS.get(operation, operation) if dtype.kind == "b" else operation, dtype, *operands)


def _call(graph: Graph, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if (name, method) in _REDUCTIONS and not out:
        return _REDUCTIONS[name, method](*inputs, **{"axis": 0, **kwargs})
    if method == "outer":
        left, right = (graph._tensor(value) for value in inputs)
        method, inputs = "__call__", (left.reshape(left.shape + (1,) * right.ndim), right)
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
