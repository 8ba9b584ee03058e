"""Times tremula beside its peers, and prints the fastest peer's time over ours."""

import argparse
import json
import os
import platform
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from .groups import GROUPS
from .libraries import LIBRARIES, OURS
from .limits import Limits
from .race import race
from .report import HEADER, GroupResults, draw_chart, row
from .worker import Failure, Worker


def parse_arguments() -> argparse.Namespace:
    libraries = {name.lower().replace(" ", ""): name for name in LIBRARIES}
    groups = [group.name for group in GROUPS]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("--group", nargs="+", choices=[*groups, "all"], help="default: the eight main groups")
    parser.add_argument("--case", default="", metavar="TEXT", help="only the cases whose name holds this")
    parser.add_argument("--only", nargs="+", choices=libraries, default=libraries, help="the libraries to time")
    parser.add_argument("--fresh", type=int, metavar="SEED", help="draw other shapes and networks from this seed")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: one a core")
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of a round (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=2, help="the best median of these counts (default: %(default)s)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every time here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios here, as SVG or PNG")
    arguments = parser.parse_args()
    arguments.only = [libraries[name] for name in arguments.only]
    if not arguments.group:
        arguments.group = [group.name for group in GROUPS if group.by_default]
    elif "all" in arguments.group:
        arguments.group = groups
    return arguments


def restrict_threads(threads: int) -> None:
    """The workers inherit this. XLA has no setting for it but the cores that it may run on."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[variable] = str(threads)


def run_groups(arguments: argparse.Namespace, workers: dict[str, Worker], limits: Limits | None) -> list[GroupResults]:
    groups = []
    for group in GROUPS:
        cases = [case for case in group.cases(arguments.fresh) if arguments.case in case.name]
        if group.name not in arguments.group or not cases:
            continue
        print(f"\n{group.name}{HEADER[len(group.name) :]}")
        results = GroupResults(group.name, group.goal)
        for case in cases:
            result = race(case, workers, arguments.seconds, arguments.rounds, limits.seconds(case) if limits else None)
            print(row(result), flush=True)
            results.cases.append(result)
        groups.append(results)
    return groups


def main() -> int:
    arguments = parse_arguments()
    restrict_threads(arguments.threads)
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with ExitStack() as stack:
        workers = {name: stack.enter_context(closing(Worker(name, arguments.threads))) for name in arguments.only}
        versions = {name: worker.ask("version") for name, worker in workers.items()}
        print(", ".join(f"{name} {version}" for name, version in versions.items()))
        limits = Limits(arguments.threads, *workers[OURS].ask("peak")) if OURS in workers else None
        if limits:
            print(f"{limits.threads} threads: {limits.flops / 1e9:.0f} GFLOP/s, {limits.bandwidth / 1e9:.0f} GB/s")
        groups = run_groups(arguments, workers, limits)

    print("", *(group.summary() for group in groups), sep="\n")
    if arguments.json:
        setting = {"machine": platform.machine(), "versions": versions, "limits": limits and vars(limits)}
        record = {**setting, "seed": arguments.fresh, "groups": [group.to_json() for group in groups]}
        arguments.json.write_text(json.dumps(record, indent=1))
    if arguments.chart:
        draw_chart(groups, arguments.chart)
    return int(any(OURS in result.failures for group in groups for result in group.cases))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(f"bench/run: {failure}")
