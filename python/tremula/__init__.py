"""Plan and compile tensor graphs ahead of time, for CPUs and tiled-chip models.

`InferenceSession` runs ONNX models, `jit` compiles NumPy functions, and `Graph` builds programs
with state and control flow.
"""

from . import _numpy, nn  # noqa: F401
from ._engine import Engine
from ._errors import Error, FileError, InvalidArgumentError, OutOfMemoryError, UnsupportedError
from ._graph import Graph, Program
from ._jit import JitFunction, jit
from ._native import Device, InferenceSession, NodeArg, __version__
from ._profile import Plan, Profile, Step
from ._tensor import Tensor, concat

__all__ = [
    "Device",
    "Engine",
    "Error",
    "FileError",
    "Graph",
    "InferenceSession",
    "InvalidArgumentError",
    "JitFunction",
    "NodeArg",
    "OutOfMemoryError",
    "Plan",
    "Profile",
    "Program",
    "Step",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "concat",
    "jit",
    "nn",
]
