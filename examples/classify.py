"""Classifies a picture with ResNet-18, written with NumPy and compiled by `tremula.jit`.

pip install huggingface_hub pillow safetensors
python examples/classify.py picture.jpg
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import tremula
from tremula import Tensor, nn

SIZE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def resnet18(weights: dict[str, NDArray[Any]], x: Tensor) -> Tensor:
    """The probability of each class."""

    def conv_and_norm(x: Tensor, conv: str, norm: str, stride: int = 1) -> Any:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        kernel = weights[f"{conv}.weight"] * gain[:, None, None, None]
        y = nn.conv(x, kernel, stride=stride, padding=kernel.shape[-1] // 2, pass_="INFERENCE_FWD")
        return y + bias[:, None, None]

    x = nn.max_pool(nn.relu(conv_and_norm(x, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = nn.relu(conv_and_norm(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        if shrinks:
            x = conv_and_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = nn.relu(conv_and_norm(y, f"{block}.conv2", f"{block}.bn2") + x)
    return nn.softmax(x.mean(axis=(2, 3)) @ weights["fc.weight"].T + weights["fc.bias"])


def load_picture(path: Path) -> NDArray[np.float32]:
    """The middle of the picture, normalised, as a batch of one."""
    upright = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    square = ImageOps.fit(upright, (SIZE, SIZE), bleed=(1 - CROP) / 2)
    pixels = (np.asarray(square) / 255 - MEAN) / STD
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def locate(source: str, file: str) -> Path:
    """`source` itself, a file in that folder, or one from the Hugging Face model of that name."""
    path = Path(source)
    return path if path.is_file() else path / file if path.is_dir() else Path(hf_hub_download(source, file))


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify a picture with ResNet-18.")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a Hugging Face name or a path")
    parser.add_argument("--labels", default="microsoft/resnet-50", help="a model whose config.json names the classes")
    parser.add_argument("--device", default="Cpu")
    args = parser.parse_args()

    picture = load_picture(args.picture)
    weights = load_file(locate(args.model, "model.safetensors"))
    labels = json.loads(locate(args.labels, "config.json").read_bytes())["id2label"]
    network = tremula.jit(lambda x: resnet18(weights, x), device=args.device)
    probabilities = network(picture)[0]
    for index in np.argsort(-probabilities)[:5]:
        print(f"{probabilities[index]:6.1%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
