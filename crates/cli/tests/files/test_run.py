"""`tremula run`, and the commands in the manual."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

ROOT = Path(__file__).parents[4]
SCALED = "g (float[N, 3] x, int32 k) => (float[N, 3] y) { f = Cast <to = 1> (k) y = Mul(x, f) }"


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')


@pytest.fixture
def run(tremula):
    onnx.save(parse(SCALED), "model.onnx")
    return lambda *flags, **options: tremula("run", "model.onnx", "--output-dir=out/new", *flags, **options)


@pytest.mark.parametrize("device", ["Cpu", "IpuModel2"])
def test_files_settle_dimensions_and_convert(run, device):
    x = np.arange(6.0).reshape(3, 2).T
    np.save("x.npy", x)
    np.save("k.npy", 2.0)
    assert run("--input=x=x.npy", "--input", "k=k.npy", "--repeat=3", "--device-type", device) == ""
    assert_array_equal(np.load("out/new/y.npy"), 2 * x.astype("f4"), strict=True)


def test_inputs_not_given_are_random(run):
    np.save("k.npy", 1)
    assert '"x" was not given, so it is random' in run("--dim", "N=50", "--input=k=k.npy")
    assert len(np.unique(np.load("out/new/y.npy"))) == 150


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        ("", 1, "--dim NAME=SIZE"),
        ("--dim M=2", 1, '"M"'),
        ("--input z=x.npy", 1, '"z"'),
        ("--input x=x.npy --input x=x.npy", 1, "twice"),
        ("--input x=x.npy --dim N=5", 1, "--dim makes it 5"),
        ("--input x=half.npy", 1, "half.npy: its shape is []"),
        ("--input k=half.npy", 1, "0.5, which int cannot hold"),
        ("--input k=large.npy", 1, "4294967296, which int cannot hold"),
        ("--dim N=1 --output-dir x.npy", 1, "not a folder"),
        ("--dim N=10000000000000", 77, "memory"),
        ("--dim N=1000000 --device-type IpuModel2 --tiles-per-ipu 2", 77, "does not fit"),
    ],
)
def test_refusals_write_nothing(run, flags, status, cause):
    for name, value in {"x": np.ones((2, 3)), "half": 0.5, "large": 2**32}.items():
        np.save(name, value)
    assert cause in run(*flags.split(), status=status)
    assert not Path("out").exists()


def test_names_from_a_model_stay_in_the_folder(run):
    names = ["../up", "/root", "..", "a/b", "a%2Fb", "<script>\n", "é" * 300, "é" * 301]
    model = parse("g (float x) => (float y) { y = Neg(x) }")
    for name in names:
        model.graph.node.append(onnx.helper.make_node("Neg", ["x"], [name], name=name))
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, []))
    onnx.save(model, "model.onnx")
    run("--report=page.html")
    assert os.listdir("out") == ["new"]
    assert len(os.listdir("out/new")) == len(names) + 1
    assert np.load("out/new/..%2Fup.npy") == np.load("out/new/y.npy")
    assert "<script>\n" not in Path("page.html").read_text()


def test_the_commands_in_the_manual(tmp_path, monkeypatch):
    """Each page's shell blocks that call `tremula` run in order, beside the files that they suppose."""
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("g (float[N, 3, 224, 224] x) => (float[N, 3, 1, 1] y) { y = GlobalAveragePool(x) }"), "model.onnx")
    np.save("x.npy", np.ones((1, 3, 224, 224), "f4"))
    np.save("w.npy", np.ones((64, 3, 7, 7), "f4"))
    pages = "\n".join(page.read_text() for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")]))
    blocks = re.findall(r"^```sh\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)
    blocks = [block for block in blocks if re.search("^tremula ", block, re.MULTILINE)]
    # Those that install or build would outlast the tests.
    blocks = [block for block in blocks if not re.search("^(cargo|pip) ", block, re.MULTILINE)]
    assert blocks
    for block in blocks:
        done = subprocess.run(["bash", "-ec", block], capture_output=True, text=True, check=False)
        assert done.returncode == 0, (block, done.stderr)
