"""The least time that the machine allows for a case."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from .case import Case

#: Beyond this many bytes, the rate of reading is measured again on a buffer of the case's size.
CACHED_BYTES = 32 << 20


@dataclass(frozen=True)
class Limits:
    threads: int
    #: Operations per second in multiply-adds that touch no memory.
    flops: float
    #: Bytes per second read from the last-level cache.
    bandwidth: float

    def seconds(self, case: Case) -> float:
        """The direct algorithm's operations, or the bytes, at the full rate. A fast algorithm can beat it."""
        traffic = case.traffic()
        bandwidth = self.bandwidth if traffic <= CACHED_BYTES else self._read_rate(traffic)
        return max(case.flops() / self.flops, traffic / bandwidth)

    def _read_rate(self, size: int) -> float:
        parts = np.array_split(np.ones(size // 4, np.int32), self.threads)
        with ThreadPoolExecutor(self.threads) as pool:

            def read() -> float:
                start = time.perf_counter()
                list(pool.map(np.max, parts))
                return time.perf_counter() - start

            return size / min(read() for _ in range(10))
