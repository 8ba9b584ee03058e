"""What every benchmark case provides, and the data it runs on."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
#: One run of a case: row-major arrays in, a row-major array out.
Call = Callable[[], Any]

CACHE = Path(__file__).parents[2] / "target" / "bench"
OPSET = 18
DTYPES = {"float": np.float32, "half": np.float16, "double": np.float64, "int": np.int32}


@dataclass(frozen=True)
class Case(ABC):
    """A piece of work that several libraries can do."""

    #: The libraries that it is timed on besides tremula.
    peers: ClassVar[tuple[str, ...]]
    #: Whether a peer must give the result that tremula does.
    results_agree: ClassVar[bool] = True

    type: str

    @property
    @abstractmethod
    def name(self) -> str:
        """A description that tells it from every other case."""

    @abstractmethod
    def input_shapes(self) -> list[Shape]:
        """The shapes of the arrays that each call takes."""

    @abstractmethod
    def flops(self) -> int:
        """The direct algorithm's operations, or 0 where memory is the only limit."""

    @abstractmethod
    def traffic(self) -> int:
        """The bytes that a call must read and write."""

    @abstractmethod
    def expected(self, inputs: list[Array]) -> Array:
        """The right result, from code that is not tremula's."""

    def model(self) -> onnx.ModelProto:
        """The case as an ONNX model."""
        raise NotImplementedError

    def function(self, library: Any) -> Callable[..., Any]:
        """The case as a function of arrays of `library`: NumPy, JAX's NumPy or PyTorch."""
        raise NotImplementedError

    def tremula_call(self, tremula: Any, inputs: list[Array], threads: int) -> Call:
        """The case as a user of tremula runs it."""
        return session_call(tremula.InferenceSession(str(self.model_file()), threads=threads), inputs)

    def error(self, result: Array, inputs: list[Array]) -> float:
        """How far `result` is from right, to be held within `tolerance`."""
        expected = self.expected(inputs)
        if result.shape != expected.shape:
            raise ValueError(f"the result has shape {result.shape}, not {expected.shape}")
        return relative_error(result, expected)

    @property
    def tolerance(self) -> float:
        """The largest error that counts as right. A half result is rounded after each operation."""
        return 1e-5 if self.type == "float" else 2e-3

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(DTYPES[self.type])

    def inputs(self) -> list[Array]:
        """The same normal data in every process."""
        return [self.normal(shape, f"input {index}") for index, shape in enumerate(self.input_shapes())]

    def normal(self, shape: Shape, purpose: str) -> Array:
        generator = np.random.default_rng(zlib.crc32(f"{self.name} {purpose}".encode()))
        return generator.standard_normal(shape, np.float32).astype(self.dtype, copy=False)

    def cache_path(self, suffix: str) -> Path:
        """Where a file made from this case is kept between runs."""
        stem = re.sub(r"\W+", "_", self.name)
        CACHE.mkdir(parents=True, exist_ok=True)
        return CACHE / f"{stem}{suffix}"

    def model_file(self) -> Path:
        path = self.cache_path(".onnx")
        if not path.exists():
            partial = path.with_suffix(".partial")
            partial.write_bytes(self.model().SerializeToString())
            partial.replace(path)
        return path


def session_call(session: Any, inputs: list[Array]) -> Call:
    """Runs a session of ONNX Runtime or of tremula."""
    feed = {info.name: array for info, array in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def relative_error(result: Array, expected: Array) -> float:
    difference = np.subtract(result, expected, dtype=np.float64)
    return float(np.linalg.norm(difference) / np.linalg.norm(expected.astype(np.float64)))


def cross(shape: Shape) -> str:
    return "x".join(map(str, shape))
