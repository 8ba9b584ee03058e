"""Engines: compiled graphs with the values of their variables."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._errors import InvalidArgumentError
from ._profile import Profile

if TYPE_CHECKING:
    from ._graph import Graph, Program


class Engine:
    """What `Graph.compile` returns. Calls from several threads take turns."""

    def __init__(self, graph: Graph, executable: _native.Executable) -> None:
        self._graph = graph
        self._engine = _native.Engine(executable)
        self._inputs, self._outputs = dict(graph._inputs), dict(graph._outputs)
        main = graph._programs[0]
        self._needed = {name for name, view in graph._input_views.items() if main.reads(view)}
        self._written: set[str] = set()

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        """Runs the main program directly on these arrays, and returns every output by name.

        The engine keeps neither: use `write` for an input that stays between runs.
        """
        ports = [_find(self._inputs, "input", name) for name in inputs]
        if not self._needed <= inputs.keys() and (missing := sorted(self._needed - inputs.keys() - self._written)):
            raise InvalidArgumentError(f"required inputs are missing: {missing}; pass them, or `write` them first")
        self._written.difference_update(inputs)
        results = self._engine.run_with(ports, list(inputs.values()), list(self._outputs.values()))
        return dict(zip(self._outputs, results, strict=True))

    def write(self, name: str, values: ArrayLike) -> None:
        """Copies `values` to an input, which holds them until it is written again."""
        self._engine.write(_find(self._inputs, "input", name), values)
        self._written.add(name)

    def run(self, program: Program | None = None) -> None:
        """Runs a program, or the main one."""
        if program is not None and program.graph is not self._graph:
            raise InvalidArgumentError("the program belongs to another graph")
        self._engine.run(0 if program is None else program.index)

    def read(self, name: str) -> NDArray[Any]:
        """A copy of an output."""
        return self._engine.read(_find(self._outputs, "output", name))

    def set_profiling(self, enabled: bool) -> None:
        """Chooses whether later runs count in the profile."""
        self._engine.set_profiling(enabled)

    def profile(self) -> Profile:
        """The plans, the memory, and the steps of the runs that were profiled."""
        return Profile(self._engine.profile())


def _find(ports: dict[str, _native.Port], kind: str, name: str) -> _native.Port:
    if name not in ports:
        raise InvalidArgumentError(f"there is no {kind} {name!r}; the {kind}s are {list(ports)}")
    return ports[name]
