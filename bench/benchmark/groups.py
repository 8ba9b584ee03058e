"""The cases of each group: a fixed list to tune on, and fresh ones drawn from a seed to believe."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from . import array_groups
from .array_cases import EXPRESSIONS, REDUCTIONS, Map, Matmul, Reduce
from .case import Case
from .layer_cases import Conv, Gradient, Network, Sentence

MILLION = 1 << 20


class Draw(random.Random):
    def size(self, low: int, high: int, multiple: int = 1) -> int:
        """A size whose logarithm is uniform."""
        return max(1, round(math.exp(self.uniform(math.log(low), math.log(high))) / multiple)) * multiple

    def channels(self, low: int, high: int) -> int:
        """Usually a round number, as in real networks."""
        return self.size(low, high, self.choice([1, 8, 16, 16]))

    def square(self, low: int, high: int) -> tuple[int, int]:
        side = self.size(low, high)
        return side, side


@dataclass(frozen=True)
class Group:
    name: str
    #: The geometric mean of the ratios that the project aims for.
    goal: float
    fixed: Sequence[Case]
    fresh: Callable[[Draw], Sequence[Case]]
    by_default: bool = True

    def cases(self, seed: int | None) -> Sequence[Case]:
        return self.fixed if seed is None else self.fresh(Draw(f"{self.name} {seed}"))


def _large_matmuls(draw: Draw) -> list[Case]:
    return [Matmul("float", 1, *(draw.size(low, 2 * low) for _ in "mkn")) for low in (400, 700, 1000, 1500)]


def _small_matmuls(draw: Draw) -> list[Case]:
    size = draw.size
    return [
        Matmul("float", size(2000, 8000), size(2, 8), size(2, 8), size(2, 8)),
        Matmul("float", size(300, 2000), size(9, 32), size(9, 32), size(9, 32)),
        Matmul("float", size(24, 128), size(48, 200), size(32, 96), size(48, 200)),
        Matmul("float", 1, size(32, 128), size(32, 128), size(32, 128)),
        Matmul("float", 1, 1, size(1000, 4000), size(1000, 4000)),
        Matmul("float", 1, size(2, 16), size(500, 2000), size(2000, 6000)),
        Matmul("float", 1, size(4000, 16000), size(100, 500), size(2, 24)),
    ]


def _half_matmuls(draw: Draw) -> list[Case]:
    size = draw.size
    return [
        Matmul("half", 1, size(600, 1400), size(600, 1400), size(600, 1400)),
        Matmul("half", size(100, 500), size(16, 48), size(16, 48), size(16, 48)),
        Matmul("half", 1, 1, size(2000, 5000), size(2000, 5000)),
        Matmul("half", 1, size(4, 32), size(1000, 3000), size(1000, 3000)),
    ]


def _convs_3x3(draw: Draw) -> list[Case]:
    def conv(type: str, batch: int, channels: int, side: int) -> Conv:
        around = [draw.channels(channels * 2 // 3, channels * 3 // 2) for _ in "io"]
        field = draw.size(side * 3 // 4, side * 4 // 3), draw.size(side * 3 // 4, side * 4 // 3)
        return Conv(type, batch, around[0], around[1], field, 3)

    return [
        conv("float", 1, 64, 56),
        conv("float", 1, 128, 28),
        conv("float", 1, 256, 14),
        conv("float", draw.size(2, 10), 448, 8),
        conv("float", draw.size(2, 8), 96, 48),
        conv("half", 1, 64, 48),
    ]


def _other_convs(draw: Draw) -> list[Case]:
    channels, square = draw.channels, draw.square
    narrow, wide, groups, width = channels(64, 384), channels(48, 192), draw.size(8, 48), draw.choice([2, 4, 8])
    return [
        Conv("float", 1, 3, channels(16, 96), square(128, 320), draw.choice([3, 5, 7]), stride=2),
        Conv("float", 1, channels(64, 512), channels(32, 256), square(14, 64), 1),
        Conv("float", 1, channels(48, 192), channels(96, 384), square(20, 56), 3, stride=2),
        Conv("float", 1, narrow, narrow, square(24, 80), 3, stride=draw.choice([1, 1, 2]), groups=narrow),
        Conv("float", 1, wide, wide, square(24, 72), draw.choice([5, 7]), groups=wide),
        Conv("float", 1, groups * width, groups * width, square(24, 72), 3, groups=groups),
        Conv("float", 1, channels(64, 160), channels(64, 160), square(32, 72), 3, dilation=draw.choice([2, 3, 4])),
        Conv("float", 1, channels(24, 64), channels(24, 64), square(32, 96), draw.choice([5, 7])),
        Conv("float", 1, channels(64, 192), channels(64, 192), (draw.size(1000, 6000),), draw.choice([3, 5, 7, 9])),
        Conv("float", 1, channels(16, 48), channels(16, 48), (draw.size(8, 20), *square(16, 40)), 3),
    ]


def _maps(draw: Draw) -> list[Case]:
    ranges = [(1000, 10_000), (100_000, 500_000), (8 * MILLION, 24 * MILLION)]
    typed = [("float", name) for name in EXPRESSIONS if name != "arith"] + [("half", "arith"), ("half", "gelu")]
    return [
        *(Map("float", "arith", draw.size(low, high)) for low, high in ranges),
        *(Map(type, name, draw.size(MILLION // 2, 2 * MILLION)) for type, name in typed),
    ]


def _reductions(draw: Draw) -> list[Case]:
    size, operations = draw.size, list(REDUCTIONS)
    return [
        Reduce("float", "ADD", (size(8 * MILLION, 24 * MILLION),), (0,)),
        Reduce("float", draw.choice(operations), (size(500, 2000), size(500, 2000)), (0,)),
        Reduce("float", "ADD", (size(100_000, 400_000), size(2, 7)), (0,)),
        Reduce("float", draw.choice(["ADD", "MAX"]), (size(30_000, 120_000), size(3, 20)), (1,)),
        Reduce("float", "SQUARE_ADD", (size(8, 64), size(24, 128), size(200, 1000)), (0, 2)),
        Reduce("float", "LOG_ADD", (size(200, 1000), size(1000, 4000)), (1,)),
        Reduce("half", "ADD", (size(500, 2000), size(500, 2000)), (draw.choice([0, 1]),)),
    ]


def _networks(draw: Draw) -> list[Case]:
    families = [
        ["resnet10t", "resnet34", "resnet18d"],
        ["resnet26", "resnext26ts", "seresnet18", "densenet121"],
        ["vgg13_bn", "repvgg_a0", "darknet17"],
        ["mobilenetv3_large_100", "mnasnet_100", "efficientnet_b0", "regnetx_004"],
        ["deit_tiny_patch16_224", "vit_small_patch32_224", "convnext_atto"],
    ]
    return [Network("float", draw.choice(family)) for family in families]


def _resnet50_layers() -> list[Conv]:
    layers = [Conv("float", 1, 3, 64, (224, 224), 7, stride=2)]
    channels, side = 64, 56
    for width, stride in [(64, 1), (128, 2), (256, 2), (512, 2)]:
        before, after = (side, side), (side // stride, side // stride)
        layers += [
            Conv("float", 1, channels, width, before, 1),
            Conv("float", 1, width, width, before, 3, stride),
            Conv("float", 1, channels, 4 * width, before, 1, stride),
            Conv("float", 1, width, 4 * width, after, 1),
            Conv("float", 1, 4 * width, width, after, 1),
            Conv("float", 1, width, width, after, 3),
        ]
        channels, side = 4 * width, side // stride
    return list(dict.fromkeys(layers))


def _array_group(name: str, goal: float, cases: Callable[[array_groups.Size], list[Case]]) -> Group:
    """A fresh case has each length within half again of the fixed one's."""
    return Group(name, goal, cases(int), lambda draw: cases(lambda n: draw.size(n * 2 // 3, n * 3 // 2)), False)


def _gradients(layers: Sequence[Conv]) -> list[Case]:
    return [Gradient("float", layer, of) for of in ("input", "weight") for layer in layers]


GROUPS = [
    Group("matmul-large", 1.0, [Matmul("float", 1, n, n, n) for n in (512, 1024, 2048, 4096)], _large_matmuls),
    Group(
        "matmul-small",
        2.0,
        [
            Matmul("float", 4096, 4, 4, 4),
            Matmul("float", 1024, 16, 16, 16),
            Matmul("float", 96, 128, 64, 128),
            Matmul("float", 1, 64, 64, 64),
            Matmul("float", 1, 1, 2048, 2048),
            Matmul("float", 1, 8, 1024, 4096),
            Matmul("float", 1, 8192, 256, 12),
        ],
        _small_matmuls,
    ),
    Group(
        "matmul-half",
        2.2,
        [
            Matmul("half", 1, 1024, 1024, 1024),
            Matmul("half", 256, 32, 32, 32),
            Matmul("half", 1, 1, 4096, 4096),
            Matmul("half", 1, 16, 2048, 2048),
        ],
        _half_matmuls,
    ),
    Group(
        "conv-3x3",
        1.7,
        [
            Conv("float", 1, 64, 64, (56, 56), 3),
            Conv("float", 1, 128, 128, (28, 28), 3),
            Conv("float", 1, 256, 256, (14, 14), 3),
            Conv("float", 8, 512, 512, (7, 7), 3),
            Conv("float", 8, 128, 128, (56, 56), 3),
            Conv("half", 1, 64, 64, (56, 56), 3),
        ],
        _convs_3x3,
    ),
    Group(
        "conv-other",
        2.0,
        [
            Conv("float", 1, 3, 64, (224, 224), 7, stride=2),
            Conv("float", 1, 256, 64, (56, 56), 1),
            Conv("float", 1, 128, 256, (28, 28), 3, stride=2),
            Conv("float", 1, 144, 144, (56, 56), 3, groups=144),
            Conv("float", 1, 96, 96, (56, 56), 7, groups=96),
            Conv("float", 1, 128, 128, (56, 56), 3, groups=32),
            Conv("float", 1, 128, 128, (64, 64), 3, dilation=2),
            Conv("float", 1, 32, 32, (64, 64), 5),
            Conv("float", 1, 128, 128, (4000,), 7),
            Conv("float", 1, 32, 32, (16, 32, 32), 3),
        ],
        _other_convs,
    ),
    Group(
        "map",
        2.0,
        [
            *(Map("float", "arith", length) for length in (4096, MILLION // 4, 16 * MILLION)),
            *(Map("float", name, MILLION) for name in ("leaky", "gelu", "adam", "trig")),
            *(Map("half", name, MILLION) for name in ("arith", "gelu")),
        ],
        _maps,
    ),
    Group(
        "reduce",
        2.0,
        [
            Reduce("float", "ADD", (16 * MILLION,), (0,)),
            Reduce("float", "ADD", (1024, 1024), (0,)),
            Reduce("float", "ADD", (MILLION // 4, 3), (0,)),
            Reduce("float", "MAX", (65536, 10), (1,)),
            Reduce("float", "SQUARE_ADD", (32, 64, 784), (0, 2)),
            Reduce("float", "LOG_ADD", (512, 2048), (1,)),
            Reduce("half", "ADD", (1024, 1024), (0,)),
        ],
        _reductions,
    ),
    Group(
        "networks",
        1.5,
        [
            Network("float", name)
            for name in ("resnet18", "resnet50", "vgg11_bn", "mobilenetv2_100", "vit_tiny_patch16_224")
        ],
        _networks,
    ),
    Group(
        "gradients",
        1.5,
        _gradients(
            [
                Conv("float", 8, 64, 64, (56, 56), 3),
                Conv("float", 8, 256, 256, (14, 14), 3),
                Conv("float", 1, 128, 128, (28, 28), 3),
                Conv("float", 1, 512, 512, (7, 7), 3),
                Conv("float", 8, 128, 256, (28, 28), 3, stride=2),
                Conv("float", 8, 256, 64, (28, 28), 1),
                Conv("float", 4, 3, 64, (224, 224), 7, stride=2),
                Conv("float", 8, 144, 144, (28, 28), 3, groups=144),
            ]
        ),
        lambda draw: _gradients(
            [replace(layer, batch=draw.size(2, 8)) for layer in draw.sample(_resnet50_layers(), 6)]
        ),
        by_default=False,
    ),
    Group(
        "sentences",
        1.3,
        [Sentence("float", tokens) for tokens in (16, 128, 512)],
        lambda draw: [Sentence("float", draw.size(low, 4 * low)) for low in (8, 32, 128)],
        by_default=False,
    ),
    Group(
        "resnet50-layers",
        1.0,
        _resnet50_layers(),
        lambda draw: [replace(layer, batch=draw.size(1, 4)) for layer in draw.sample(_resnet50_layers(), 10)],
        by_default=False,
    ),
    _array_group("casts", 1.0, array_groups.casts),
    _array_group("moves", 1.0, array_groups.moves),
    _array_group("reduce-other", 2.0, array_groups.reductions),
    _array_group("layers", 1.0, array_groups.layers),
    _array_group("sorts", 1.0, array_groups.sorts),
    _array_group("random", 2.0, array_groups.random_numbers),
]
