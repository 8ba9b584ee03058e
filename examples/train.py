"""Trains a small convolutional network to tell which way noisy stripes run.

The batches, the forward pass, both gradient passes and the updates are all inside one repeat, so
Python is called only to print the loss.

    python examples/train.py
"""

import argparse
from typing import Any

import numpy as np

import tremula
from tremula import nn

BATCH, SIZE, CLASSES, CHANNELS = 32, 12, 4, 8
RATE, STEPS_PER_REPORT, REPORTS = 0.2, 20, 8


def stripes(graph: tremula.Graph) -> tuple[Any, Any]:
    """A fresh batch of pictures, and their classes as rows with a single one."""
    labels = graph.uniform((BATCH, 1), 0, CLASSES - 1, np.int32)
    angle: Any = labels.astype(np.float32).reshape(BATCH, 1, 1, 1) * (np.pi / CLASSES)
    rows, columns = np.indices((SIZE, SIZE), np.float32)
    phase = graph.uniform((BATCH, 1, 1, 1), 0, 2 * np.pi)
    waves = np.sin(1.5 * (np.cos(angle) * rows + np.sin(angle) * columns) + phase)
    return waves + graph.normal(waves.shape, std=0.5), labels == np.arange(CLASSES, dtype=np.int32)


def train(device: str) -> list[float]:
    """The mean loss of each run of steps."""
    graph, rng = tremula.Graph(device), np.random.default_rng(0)
    first = graph.variable(rng.normal(0, 0.4, (CHANNELS, 1, 3, 3)), np.float32)
    second = graph.variable(rng.normal(0, 0.15, (CLASSES, CHANNELS, 3, 3)), np.float32)
    loss = graph.zeros(())

    loss[...] = 0
    with graph.repeat(STEPS_PER_REPORT):
        pictures, wanted = stripes(graph)
        hidden = nn.relu(nn.conv(pictures, first, pass_="TRAINING_FWD"))
        scores = nn.conv(hidden, second, pass_="TRAINING_FWD")
        log_chances: Any = nn.log_softmax(scores.mean(axis=(2, 3)))
        loss -= (log_chances * wanted).sum() / (BATCH * STEPS_PER_REPORT)

        d_means = (np.exp(log_chances) - wanted) / (scores.size / CLASSES)
        d_scores = np.broadcast_to(d_means[..., None, None], scores.shape)
        d_hidden = nn.conv_input_gradient(d_scores, second, hidden.shape, pass_="TRAINING_BWD") * (hidden > 0)
        second -= RATE * nn.conv_weight_gradient(hidden, d_scores, second.shape, pass_="TRAINING_WU")
        first -= RATE * nn.conv_weight_gradient(pictures, d_hidden, first.shape, pass_="TRAINING_WU")
    graph.output("loss", loss)

    engine = graph.compile()
    return [float(engine()["loss"]) for _ in range(REPORTS)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small convolutional network.")
    parser.add_argument("--device", default="Cpu")
    for report, loss in enumerate(train(parser.parse_args().device), 1):
        print(f"step {report * STEPS_PER_REPORT:4}  loss {loss:.4f}")
