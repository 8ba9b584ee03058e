"""Compares the IPU model with published figures, through the `tremula` command."""

import argparse
import json
import math
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

#: The matmul command turns these off, as Poplar's benchmark does; the figures have the library's defaults.
LIBRARY_DEFAULTS = {"enableMultiStageReduce": "true", "remapOutputTensor": "true"}
#: One vertex: the rows of the left operand stream past one block of weights.
ONE_VERTEX = json.dumps({"method": {"type": "AMP"}, "0": {"transform": {"swapOperands": False}}})
CONV_PASSES = {"TRAINING_FWD": [], "TRAINING_BWD": ["--bwd=true"], "TRAINING_WU": ["--wu=true"]}


def braces(sizes: Iterable[int]) -> str:
    return "{" + ",".join(map(str, sizes)) + "}"


def commands(op: str, params: Any) -> list[list[str]]:
    """The runs whose cycles add up to one figure."""

    def options(**more: str) -> list[str]:
        return [f"--option={key}={value}" for key, value in {**LIBRARY_DEFAULTS, **params["options"], **more}.items()]

    def matmul(*shape: int, **more: str) -> list[str]:
        sizes = [f"--shape={braces(shape)}", f"--groups={params.get('g', 1)}"]
        return ["matmul", *sizes, f"--type={params['type']}", *options(**more)]

    match op:
        case "vertex_conv1x1":
            return [matmul(params["m"], params["k"], params["n"], planConstraints=ONE_VERTEX)]
        case "matmul":
            return [matmul(params["m"], params["k"], params["n"])]
        case "fully_connected":
            batch, inputs, outputs = params["batchSize"], params["inputSize"], params["outputSize"]
            return [
                matmul(batch, inputs, outputs, fullyConnectedPass="TRAINING_FWD"),
                matmul(batch, outputs, inputs, fullyConnectedPass="TRAINING_BWD"),
                matmul(inputs, batch, outputs, fullyConnectedPass="TRAINING_WU"),
            ]
        case "conv":
            conv = ["multi-conv", f"--conv={json.dumps(params['conv'])}"]
            return [[*conv, *flags, *options(**{"pass": name})] for name, flags in CONV_PASSES.items()]
    shapes = [f"--dims={braces(params['shape'])}", f"--red-vect={braces(params['dims'])}"]
    return [
        ["reduce-check", "--test=Ops", *shapes, f"--out-type={params['type']}", f"--operation={params['operation']}"]
    ]


def compile_only(program: Path, line: Any) -> list[Any]:
    tiles = 1 if line["op"] == "vertex_conv1x1" else line["params"]["tiles"]
    flags = ["--device-type=IpuModel2", f"--tiles-per-ipu={tiles}", "--compile-only", "--json"]
    runs = commands(line["op"], line["params"])
    return [json.loads(subprocess.check_output([program, *run, *flags])) for run in runs]


def published_cycles(line: Any) -> float:
    """A few lines give only a rate."""
    params = line["params"]
    return float(
        line.get("cycles") or 2 * params["m"] * params["k"] * params["n"] / line["tflops"] / 1e12 * params["clockHz"]
    )


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * share) - 1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="ipu-figures.jsonl")
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[3] / "target/release/tremula")
    parser.add_argument("--each", action="store_true", help="print every line too")
    arguments = parser.parse_args()

    errors: dict[str, list[float]] = defaultdict(list)
    seconds = []
    for number, line in enumerate(map(json.loads, arguments.figures.read_text().splitlines())):
        if line["op"] == "reduce" and len(line["params"]["shape"]) != 3:
            print(f"{line['name']} is left out, as reduce-check takes only rank 3")
            continue
        runs = compile_only(arguments.program, line)
        cycles, times = sum(run["cycles"] for run in runs), [run["compile_seconds"] for run in runs]
        error = cycles / published_cycles(line) - 1
        if arguments.each:
            print(f"{line['name']:48}{published_cycles(line):9.0f}{cycles:9}{error:+8.1%}{max(times) * 1e3:6.0f} ms")
        errors[f"{line['kind']}, {line['op']}"].append(error)
        if line["op"] != "vertex_conv1x1":
            errors[f"{line['kind']}: all"].append(error)
            errors[f"{line['kind']}: {'held out' if number % 2 else 'fitted'}"].append(error)
            seconds += times
        if "max_tile_bytes" in line and line["op"] != "reduce":
            errors["max_tile_bytes"].append(max(run["max_tile_bytes"] for run in runs) / line["max_tile_bytes"] - 1)

    print(f"{'':34}lines  median    90th   worst    bias")
    for name, values in sorted(errors.items()):
        spread = "".join(f"{percentile(map(abs, values), share):8.1%}" for share in (0.5, 0.9, 1))
        print(f"{name:34}{len(values):5}{spread}{percentile(values, 0.5):+8.1%}")
    median, high, worst = (percentile(seconds, share) * 1e3 for share in (0.5, 0.9, 1))
    print(f"compiling: {median:.1f} ms in the median, {high:.1f} ms at the 90th percentile, {worst:.1f} ms at worst")
    return 0


if __name__ == "__main__":
    sys.exit(main())
