"""Times one case on every library, side by side."""

import math
from dataclasses import dataclass, field

from .case import Array, Case, relative_error
from .libraries import OURS
from .worker import Failure, Worker

#: A peer that is this many times slower than the best gets no second round.
OUT_OF_THE_RACE = 1.5
#: A peer whose result is further than this from ours did other work.
SAME_WORK_ERROR = 2e-2


@dataclass
class Result:
    """Times are in seconds."""

    case: str
    flops: int
    limit: float | None
    times: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def fastest_peer(self) -> str | None:
        return min(self.times.keys() - {OURS}, key=self.times.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time over ours."""
        peer = self.fastest_peer
        return self.times[peer] / self.times[OURS] if peer and OURS in self.times else None


def race(case: Case, workers: dict[str, Worker], seconds: float, rounds: int, limit: float | None) -> Result:
    """Each library's best median over `rounds` interleaved rounds. Ours counts only if its result is right."""
    result = Result(case.name, case.flops(), limit)
    ours: Array | None = None
    for name in (name for name in (OURS, *case.peers) if name in workers):
        try:
            fingerprint = workers[name].ask("prepare", case, name == OURS)
            if name == OURS:
                ours = fingerprint
            elif case.results_agree and ours is not None and not relative_error(fingerprint, ours) <= SAME_WORK_ERROR:
                raise Failure("its result differs from ours")
            result.times[name] = workers[name].ask("time", seconds)
        except Failure as failure:
            result.failures[name] = str(failure)

    for _ in range(rounds - 1):
        peer = result.fastest_peer
        cutoff = OUT_OF_THE_RACE * result.times[peer] if peer else math.inf
        for name, best in result.times.items():
            if name == OURS or best <= cutoff:
                result.times[name] = min(best, workers[name].ask("time", seconds))
    return result
