"""Tensors: views of a graph's variables that behave like NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from . import _indexing, _native
from ._arguments import Ints, axes_of, axis_of, ints
from ._errors import InvalidArgumentError, UnsupportedError

if TYPE_CHECKING:
    from ._graph import Graph

# What stands in for each NumPy function and for calls of ufuncs. Other modules fill it.
IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


def _method(function: Any) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = function(self, *args, **kwargs)
        return result

    method.__doc__ = f"As `numpy.{function.__name__}`."
    return method


class Tensor(NDArrayOperatorsMixin):
    """A shape, a dtype, and for each position an element of some variable. It holds no data.

    Operators and NumPy functions add steps to the graph's current program, with NumPy's
    broadcasting and type promotion. Slices, transposes and reshapes are views, and assigning to
    one writes through it.
    """

    __slots__ = ("_view", "dtype", "graph")

    def __init__(self, graph: Graph, view: _native.View, dtype: DTypeLike) -> None:
        self.graph = graph
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self._view = view

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each dimension."""
        return tuple(self._view.shape())

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:
        """A view with the dimensions in the opposite order."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.swapaxes(-1, -2)

    def reshape(self, *shape: Ints) -> Tensor:
        """The elements in row-major order under another shape, in which one size may be -1.

        As in NumPy, it is a view where strides can describe it, and a copy elsewhere.
        """
        sizes = [size for part in shape for size in ints(part)]
        known = math.prod(size for size in sizes if size != -1)
        if sizes.count(-1) == 1 and known and self.size % known == 0:
            sizes[sizes.index(-1)] = self.size // known
        if min(sizes, default=0) < 0:
            raise InvalidArgumentError(f"cannot reshape {self} to {tuple(sizes)}")
        reshaped = self._like(self._view.reshape(sizes))
        stays_a_view = reshaped._view.is_strided() or not self._view.is_strided()
        return reshaped if stays_a_view else reshaped.copy()

    def transpose(self, *axes: Ints | None) -> Tensor:
        """A view with the dimensions in the order `axes`, or reversed."""
        order = [axis for part in axes if part is not None for axis in axes_of(part, self.ndim)]
        return self._like(self._view.dim_shuffle(order or range(self.ndim)[::-1]))

    def flatten(self) -> Tensor:
        """A copy with one dimension."""
        return self.copy().reshape(-1)

    def copy(self) -> Tensor:
        """A new tensor with the values that this one has at this point of the program."""
        return self._like(self._builder.duplicate(self._view))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """The values converted. Float to integer saturates, and NaN gives 0."""
        dtype = np.dtype(dtype)
        if dtype == self.dtype and not copy:
            return self
        return Tensor(self.graph, self._builder.cast(self._view, dtype), dtype)

    def view(self, dtype: DTypeLike) -> Tensor:
        """The same bits as another type of the same size."""
        return Tensor(self.graph, self._builder.reinterpret(self._view, np.dtype(dtype)), dtype)

    sum, prod, max, min = map(_method, (np.sum, np.prod, np.max, np.min))
    mean, var, std, any, all = map(_method, (np.mean, np.var, np.std, np.any, np.all))
    argmax, argmin, argsort = map(_method, (np.argmax, np.argmin, np.argsort))
    cumsum, cumprod, clip, round = map(_method, (np.cumsum, np.cumprod, np.clip, np.round))
    dot, take, ravel = map(_method, (np.dot, np.take, np.ravel))
    squeeze, swapaxes, repeat = map(_method, (np.squeeze, np.swapaxes, np.repeat))
    diagonal, trace = map(_method, (np.diagonal, np.trace))

    def __getitem__(self, key: Any) -> Tensor:
        return _indexing.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _indexing.write(self, key, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no dimensions has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return IMPLEMENTATIONS[np.ufunc](self.graph, ufunc, method, *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}"
        if function not in IMPLEMENTATIONS:
            raise UnsupportedError(f"tremula cannot compile {name}")
        try:
            return IMPLEMENTATIONS[function](*args, **kwargs)
        except TypeError as error:
            # With no deeper frame, the call itself failed: NumPy takes an argument that we do not.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            raise UnsupportedError(f"tremula cannot compile {name} with these arguments: {error}") from None

    def _has_no_value(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(
            f"{self} has no value until its program runs, so Python cannot branch on it, convert it "
            "or store it in an array; use numpy.where to choose and numpy.zeros_like to allocate"
        )

    __array__ = __bool__ = __float__ = __int__ = __index__ = item = tolist = _has_no_value

    @property
    def _builder(self) -> _native.Builder:
        return self.graph._builder

    def _like(self, view: _native.View) -> Tensor:
        return Tensor(self.graph, view, self.dtype)


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    """A view that joins tensors of one dtype. Unlike `numpy.concatenate`, it copies nothing."""
    if not tensors or any(tensor.dtype != tensors[0].dtype for tensor in tensors):
        raise InvalidArgumentError(f"concat needs one or more tensors of one dtype, not {tensors}")
    views = [tensor._view for tensor in tensors]
    return tensors[0]._like(_native.View.concat(views, axis_of(axis, tensors[0].ndim)))


def graph_of(*operands: Any) -> Graph:
    """The graph of the first tensor among `operands`."""
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand.graph
    raise InvalidArgumentError("expected a Tensor: call this on a graph's tensors, or under jit")
