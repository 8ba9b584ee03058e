"""One process for each library, stopped whenever another is timed so that its idle threads cannot spin."""

import gc
import importlib
import multiprocessing
import os
import signal
import statistics
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .case import Array, Call, Case
from .libraries import LIBRARIES

#: A sample is a batch of calls that lasts at least this long, so that the clock's cost is lost in it.
SAMPLE_SECONDS = 200e-6
#: The elements of a peer's result that are compared with ours.
FINGERPRINT_SIZE = 4096


class Failure(Exception):
    """A library could not run a case."""


class Bench:
    """What lives in a library's process."""

    def __init__(self, library: str, threads: int) -> None:
        self.library, self.threads = LIBRARIES[library], threads
        self.call: Call = lambda: None

    def version(self) -> str:
        return str(importlib.import_module(self.library.module).__version__)

    def peak(self) -> tuple[float, float]:
        import tremula

        return tremula.Device("Cpu", threads=self.threads).peak()

    def prepare(self, case: Case, check: bool) -> Array:
        """Loads and runs the case, and returns some of the result."""
        self.call = lambda: None
        gc.collect()
        inputs = case.inputs()
        self.call = self.library.prepare(case, inputs, self.threads)
        result = np.asarray(self.call())
        if check and not (error := case.error(result, inputs)) <= case.tolerance:
            raise Failure(f"wrong result: the error is {error:.2g}, above {case.tolerance:.2g}")
        return result.ravel()[np.random.default_rng(0).integers(result.size, size=FINGERPRINT_SIZE)]

    def time(self, seconds: float) -> float:
        """The median time of a call, over about `seconds` of them."""
        warm_up = self._samples(1, seconds / 4, at_least=1)
        if warm_up[0] > 2 * seconds:
            # Cold caches are lost in so long a call.
            return min(warm_up[0], *self._samples(1, 0, at_least=1))
        batch = max(1, round(SAMPLE_SECONDS / min(warm_up)))
        return statistics.median(self._samples(batch, seconds, at_least=3))

    def _samples(self, batch: int, seconds: float, at_least: int) -> list[float]:
        call, end = self.call, time.perf_counter() + seconds
        samples: list[float] = []
        while len(samples) < at_least or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(batch):
                call()
            samples.append((time.perf_counter() - start) / batch)
        return samples


def _serve(connection: Connection, library: str, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    bench = Bench(library, threads)
    while True:
        method, arguments = connection.recv()
        try:
            connection.send(getattr(bench, method)(*arguments))
        except Exception as error:  # noqa: BLE001 - whatever a library raises fails only this case.
            connection.send(Failure(f"{type(error).__name__}: {error}"))


class Worker:
    """Calls the methods of a `Bench` in another process, which it starts when it needs one."""

    def __init__(self, library: str, threads: int) -> None:
        self.arguments = library, threads
        self.running: tuple[Any, Connection] | None = None

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self.running = context.Process(target=_serve, args=(theirs, *self.arguments)), ours
            self.running[0].start()
            theirs.close()
        process: Any = self.running[0]
        connection = self.running[1]
        os.kill(process.pid, signal.SIGCONT)
        connection.send((method, arguments))
        try:
            answer = connection.recv()
        except EOFError:
            self.close()
            raise Failure("its process crashed") from None
        os.kill(process.pid, signal.SIGSTOP)
        if isinstance(answer, Failure):
            raise answer
        return answer

    def close(self) -> None:
        if self.running is not None:
            self.running[0].kill()
            self.running[0].join()
            self.running = None
