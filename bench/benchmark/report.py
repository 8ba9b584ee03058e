"""Results as a table, and as a chart."""

import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .libraries import OURS
from .race import Result

ROW = "{:<42} {:>11} {:>8} {:>11} {:>6}  {:<13} {:>11} {:>6}"
HEADER = ROW.format("", "ours µs", "GFLOP/s", "limit µs", "share", "fastest peer", "its µs", "ratio")


@dataclass
class GroupResults:
    name: str
    goal: float
    cases: list[Result] = field(default_factory=list)

    @property
    def ratios(self) -> list[float]:
        return [result.ratio for result in self.cases if result.ratio]

    @property
    def mean(self) -> float | None:
        return statistics.geometric_mean(self.ratios) if self.ratios else None

    def summary(self) -> str:
        if self.mean is None:
            return f"{self.name}: no ratio"
        counted = f"{len(self.ratios)} of {len(self.cases)} cases"
        return (
            f"{self.name}: geometric mean {self.mean:.2f} (goal {self.goal}), least {min(self.ratios):.2f}, {counted}"
        )

    def to_json(self) -> dict[str, Any]:
        cases = [{**asdict(case), "fastest_peer": case.fastest_peer, "ratio": case.ratio} for case in self.cases]
        return {"name": self.name, "goal": self.goal, "geometric_mean": self.mean, "cases": cases}


def row(result: Result) -> str:
    def micro(seconds: float | None) -> str:
        return f"{seconds * 1e6:,.1f}" if seconds else ""

    ours, peer = result.times.get(OURS), result.fastest_peer or ""
    line = ROW.format(
        result.case,
        micro(ours),
        f"{result.flops / ours / 1e9:.0f}" if ours and result.flops else "",
        micro(result.limit),
        f"{result.limit / ours:.0%}" if ours and result.limit else "",
        peer,
        micro(result.times.get(peer)),
        f"{result.ratio:.2f}" if result.ratio else "",
    )
    failures = (f"    {name} failed: {why.splitlines()[0][:200]}" for name, why in result.failures.items())
    return "\n".join([line.rstrip(), *failures])


def draw_chart(groups: list[GroupResults], path: Path) -> None:
    """A row for each group: a bar to its geometric mean, a dot for each case and a mark at its goal."""
    import matplotlib
    from matplotlib.figure import Figure

    groups = [group for group in groups if group.ratios]
    figure = Figure(figsize=(8, 1.3 + 0.42 * len(groups)), layout="constrained")
    axes = figure.subplots()
    rows = range(len(groups))
    means = [statistics.geometric_mean(group.ratios) for group in groups]
    axes.barh(rows, [mean - 1 for mean in means], 0.6, left=1, color="#a6cee3", label="geometric mean")
    dots = [(ratio, index) for index, group in enumerate(groups) for ratio in group.ratios]
    axes.scatter([x for x, _ in dots], [y for _, y in dots], s=14, color="#1f4e79", label="case", zorder=3)
    axes.scatter([group.goal for group in groups], rows, s=260, marker="|", color="#d95f02", label="goal", zorder=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(rows, [f"{group.name}  {mean:.2f}x" for group, mean in zip(groups, means, strict=True)])
    axes.invert_yaxis()
    axes.set_xlabel("The fastest peer's time over tremula's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)
