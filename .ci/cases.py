"""Runs a folder of cases from PopLibs' test lists through the `tremula` command, on every device."""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DEVICES = ["Cpu", "IpuModel2", "IpuModel21"]
PASS_FLAGS = {"fwd": [], "bwd": ["--bwd", "true"], "wu": ["--wu", "true"]}
DOES_NOT_FIT = 77
TINY_CONV = json.dumps(
    {
        "dataType": "float",
        "batchSize": 1,
        "numConvGroups": 1,
        "inputChannelsPerConvGroup": 1,
        "outputChannelsPerConvGroup": 1,
    }
)


@dataclass(frozen=True)
class Case:
    name: str
    arguments: list[str]
    status: int = 0
    may_not_fit: bool = False
    #: Plan constraints that another planner met and ours need not. The values must be right either way.
    constraints: Any = None


def command_lines(command: str, lines: list[Any], device: str) -> Iterator[Case]:
    for line in lines:
        if device in devices_for(" ".join(line["args"])):
            yield Case(line["name"], [command, *line["args"]], may_not_fit=command == "multi-conv" and device != "Cpu")


def devices_for(text: str) -> list[str]:
    """The later chip differs only in having FP8 units."""
    return ["Cpu", "IpuModel21" if "quarter" in text else "IpuModel2"]


def conv_shapes(lines: list[Any], device: str) -> Iterator[Case]:
    for line in lines:
        conv = json.dumps(line["conv"])
        if device not in devices_for(conv):
            continue
        options = {"remapOutputTensor": "false", **line["options"]}
        constraints = {"fwd": options.pop("planConstraints", None), "wu": line.get("wu_plan_constraints")}
        tiles = ["--tiles-per-ipu", str(line["tiles_per_ipu"])] if "tiles_per_ipu" in line else []
        for name in PASS_FLAGS if device == "Cpu" else line["passes"]:
            # With no pass named, the command demands equality with the reference.
            chosen = {**options, "pass": "NONE"} if device == "Cpu" else {"pass": f"TRAINING_{name.upper()}", **options}
            arguments = ["multi-conv", "--conv", conv, *PASS_FLAGS[name], *tiles]
            arguments += [f"--option={key}={value}" for key, value in chosen.items()]
            yield Case(f"{line['name']} {name}", arguments, 0, device != "Cpu", constraints.get(name))


def plan_constraints(lines: list[Any], device: str) -> Iterator[Case]:
    for line in lines if device == "Cpu" else []:
        option = f"--option=planConstraints={json.dumps(line['constraints'])}"
        accepted = line["valid"] and not line.get("quirk")
        yield Case(line["why"], ["multi-conv", "--conv", TINY_CONV, "--compile-only", option], 0 if accepted else 1)


def cases(file: Path, device: str) -> Iterator[Case]:
    lines = list(map(json.loads, file.read_text().splitlines()))
    match file.stem:
        case "conv-shapes":
            return conv_shapes(lines, device)
        case "plan-constraints":
            return plan_constraints(lines, device)
    commands = {"multi-conv": "multi-conv", "map": "map-check", "reduction": "reduce-check"}
    return command_lines(commands[file.stem], lines, device)


def judge(case: Case, program: Path, device: str) -> tuple[str, str]:
    """The verdict, and what the command said."""

    def run(*extra: str) -> tuple[int, str]:
        command = [str(program), *case.arguments, *extra, "--device-type", device, "--threads", "2", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        return done.returncode, done.stderr.strip()

    status, message = run(*([f"--option=planConstraints={json.dumps(case.constraints)}"] if case.constraints else []))
    if status == case.status:
        return "passed", ""
    if status == DOES_NOT_FIT and case.may_not_fit:
        return "did not fit", message
    if status == 1 and device != "Cpu" and case.constraints and "constraint" in message.lower() and run()[0] == 0:
        return "passed without its constraints", message
    return "FAILED", f"exit status {status}: {message}"


def main() -> int:
    files = ["multi-conv", "map", "reduction", "conv-shapes", "plan-constraints"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "target/debug/tremula")
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=DEVICES)
    parser.add_argument("--files", nargs="+", choices=files, default=files)
    parser.add_argument("--name", default="", help="only the cases whose name holds this")
    arguments = parser.parse_args()

    failed = False
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for file, device in ((file, device) for file in arguments.files for device in arguments.devices):
            chosen = [case for case in cases(arguments.folder / f"{file}.jsonl", device) if arguments.name in case.name]
            verdicts = [pool.submit(judge, case, arguments.program, device) for case in chosen]
            counts: Counter[str] = Counter()
            for case, future in zip(chosen, verdicts, strict=True):
                verdict, message = future.result()
                counts[verdict] += 1
                if message:
                    print(f"  {case.name}: {verdict}: {' '.join(message.split())[:300]}")
            if counts:
                print(
                    f"{file} on {device}: " + ", ".join(f"{n} {verdict}" for verdict, n in counts.items()), flush=True
                )
            failed |= "FAILED" in counts
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
