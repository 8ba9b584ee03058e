"""The cases of the groups beyond the main ones that work on arrays. `size` gives each length from its usual value."""

from collections.abc import Callable

from .array_cases import Reduce
from .case import Case, Shape
from .operation_cases import DISTRIBUTIONS, Random, Sort, operation

Size = Callable[[int], int]


def _float(name: str, *shapes: Shape) -> Case:
    return operation("float", name, *shapes)


def casts(size: Size) -> list[Case]:
    routes = ["to half", "to double", "to int", "through bfloat16", "through e4m3fn", "through e5m2"]
    return [operation("half", "to float", (size(1 << 20),)), *(_float(to, (size(1 << 20),)) for to in routes)]


def moves(size: Size) -> list[Case]:
    rows, columns, side, channels = size(1000), size(1000), size(28), size(240)
    return [
        _float("transpose", (rows, columns)),
        _float("transpose", (size(2048), size(4096))),
        operation("half", "transpose", (rows, columns)),
        _float("channels last", (1, size(64), size(112), size(112))),
        _float("channels first", (8, size(224), size(224), 3)),
        _float("split heads", (size(512), 12, 64)),
        _float("every second", (size(2000), size(2000))),
        _float("concatenate", (rows, size(300)), (rows, size(50))),
        _float("gather rows", (size(2000), size(768))),
        _float("gather columns", (size(500), size(2000))),
        _float("multiply", (rows, columns), (columns,)),
        _float("multiply", (rows, 1), (columns,)),
        _float("multiply", (size(300_000), 3), (3,)),
        _float("multiply", (1, channels, side, side), (1, channels, 1, 1)),
    ]


def reductions(size: Size) -> list[Case]:
    square = size(1000), size(1000)
    return [
        Reduce("float", "ADD", (size(4096),), (0,)),
        Reduce("float", "MAX", (size(1 << 20),), (0,)),
        Reduce("float", "ADD", (size(300_000), 3), (1,)),
        Reduce("float", "ADD", (size(16_000), size(64)), (1,)),
        Reduce("float", "MAX", (size(10_000), size(100)), (0,)),
        Reduce("float", "ADD", (3, size(300_000)), (0,)),
        Reduce("float", "ADD", (size(64), size(128), size(100)), (1,)),
        Reduce("float", "ADD", (size(50_000), 4, 3), (1,)),
        Reduce("float", "MAX", (size(100), size(200), size(8), size(6)), (1, 3)),
        Reduce("float", "LOG_ADD", square, (0,)),
        Reduce("float", "LOG_ADD", (size(65_536), size(10)), (1,)),
        Reduce("half", "MAX", square, (1,)),
        Reduce("double", "ADD", square, (0,)),
        Reduce("double", "SQUARE_ADD", square, (1,)),
        Reduce("int", "MAX", square, (0,)),
    ]


def layers(size: Size) -> list[Case]:
    tokens, width, side = size(197), size(768), size(112)
    return [
        _float("softmax", (12, tokens, tokens)),
        _float("softmax", (size(50_000), size(10))),
        _float("softmax", (4, size(50_000))),
        _float("channel softmax", (1, size(21), side, side)),
        _float("layer norm", (tokens, width), (width,), (width,)),
        _float("layer norm", (size(3136), 96), (96,), (96,)),
        *(_float(name, (tokens, 4 * width)) for name in ("gelu", "silu", "hard swish")),
        *(_float(name, (1, size(64), side, side)) for name in ("max pool 3", "average pool 2")),
        _float("global mean", (1, size(2048), 7, 7)),
    ]


def sorts(size: Size) -> list[Case]:
    square = size(1000), size(1000)
    return [
        _float("arg max of rows", square),
        _float("arg max of rows", (size(100_000), size(10))),
        _float("arg max of columns", (size(21), size(50_000))),
        _float("top 5", square),
        _float("top 100", (size(8), size(50_000))),
        *(
            Sort("float", name, shape)
            for name in ("sort", "argsort")
            for shape in [(size(200), size(1000)), (size(200_000),)]
        ),
    ]


def random_numbers(size: Size) -> list[Case]:
    return [Random("float", "normal", size(1000)), *(Random("float", name, size(1 << 20)) for name in DISTRIBUTIONS)]
