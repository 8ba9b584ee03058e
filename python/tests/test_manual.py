"""The examples, and the Python code in the manual, run as they are written."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from test_session import model

ROOT = Path(__file__).parents[2]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if page.exists() and "```python" in page.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(
        model("g (float[N, 3, 224, 224] x) => (float[N, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    )
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        exec(compile(block, page, "exec"), names)  # noqa: S102


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *args):
        monkeypatch.setattr(sys, "argv", [name, *map(str, args)])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_training_lowers_the_loss(example):
    losses = [float(line.split()[-1]) for line in example("train.py")]
    assert losses[-1] < losses[0] / 5


@pytest.mark.download
def test_like_sentences_rank_first(example):
    assert "kitten" in example("embed.py")[1]


@pytest.mark.download
def test_a_fine_mesh_is_a_window_screen(example, tmp_path):
    mesh = np.where((np.indices((256, 256)) % 6 == 0).any(axis=0), 30, 200).astype(np.uint8)
    Image.fromarray(mesh).save(tmp_path / "mesh.png")
    assert "window screen" in example("classify.py", tmp_path / "mesh.png")[0]
