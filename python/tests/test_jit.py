"""A function under jit gives what NumPy gives."""

import collections
import pickle
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

import tremula
from tremula._numpy import ufuncs

rng = np.random.default_rng(0)


def floats(*shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def assert_same(got, expected, rtol=2e-6):
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, rtol)
        return
    assert type(got) is type(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:
        np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol=rtol, atol=rtol / 4)


def check(function, *args, rtol=2e-6, **settings):
    ours, theirs = ([np.copy(a) if isinstance(a, np.ndarray) else a for a in args] for _ in range(2))
    with np.errstate(all="ignore"):
        assert_same(tremula.jit(function, **settings)(*ours), function(*theirs), rtol)


UFUNCS = sorted(name for name in {*ufuncs._OPERATIONS, *ufuncs._COMPOSED} if hasattr(np, name))
VALUES = {
    "f": [0, -0.5, 0.25, 1, -1, 2.5, -3.5, 7, 89, 1e-6, np.inf, -np.inf, np.nan],
    "i": [0, 1, -1, 2, -7, 7, 40, 100, -128],
    "u": [0, 1, 2, 7, 200],
    "b": [False, True],
}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint8", "bool"])
def test_every_ufunc(dtype):
    values = np.array(VALUES[np.dtype(dtype).kind], dtype)
    for name in UFUNCS:
        ufunc = getattr(np, name)
        args = (values[:, None], values[values >= 0] if name == "power" else values)[: ufunc.nin]
        if name == "reciprocal" and values.dtype.kind != "f":
            args = (values[values != 0],)  # NumPy's integer 1 / 0 depends on the processor.
        try:
            result_dtype = ufunc.resolve_dtypes((values.dtype,) * ufunc.nin + (None,))[-1]
        except TypeError:
            with pytest.raises(TypeError):
                tremula.jit(ufunc)(*args)
            continue
        print(name)
        check(ufunc, *args, rtol={2: 1e-3, 8: 1e-14}.get(result_dtype.itemsize, 2e-6))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 0.5 * x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))),
        lambda x: (x * np.float64(2), x.astype(np.int8) + 1.5, x.astype(np.int16) / 3, (x > 0) + 1),
        lambda x: (np.where(x > 0, x, 0), np.where(x > 0, 1, -1), np.clip(x, -1, None), x.clip(0, 1), x.round(1)),
        lambda x: (x.sum(), x.sum(1), x.prod(axis=(0, -1), keepdims=True), (x > 0).sum(0), x.max(), x.min(2)),
        lambda x: (x.mean(0), x.var(1, ddof=1), x.std(), (x > 0).mean(), np.linalg.norm(x, axis=1)),
        lambda x: ((x > 1).any(1), (x > -1).all(0), (x > 0).max(1), x.argmax(), x.argmin(1, keepdims=True)),
        lambda x: (x.cumsum(1), x.cumprod(), np.sort(x, 0), np.argsort(x)),
        lambda x: (x.T, x.mT, x.reshape(-1, 6), x.T.ravel(), np.moveaxis(x, 0, -1), x[:, None].squeeze()),
        lambda x: (np.concatenate([x, x[:1] > 0]), np.stack([x, -x], -1), *np.split(x, 2, 2), np.flip(x, 1)),
        lambda x: (np.roll(x, 1, 1), np.roll(x, -5), np.pad(x, 1), np.pad(x, ((0, 0), (2, 1), (1, 3)), "reflect")),
        lambda x: (np.zeros_like(x), np.full_like(x, 2, np.int8), np.broadcast_to(x[0, 0], (2, 4)), x.view(np.int32)),
        lambda x: (x @ x.mT, x[0] @ x[1, 0], x[0, 0].dot(x[1, 0]), np.outer(x, x[0, 0]), np.ones((2, 3), "f") @ x),
        lambda x: (
            np.take(x, [2, 0], 1),
            np.take_along_axis(x, x.argsort(1), 1),
            x[np.arange(2), x[:, 0].argmax(1) % 3],
        ),
        lambda x: (
            np.einsum("bij,bkj->bik", x, x),
            np.einsum("...i->...", x),
            np.dot(x, x.mT),
            np.inner(x, x[0]),
            x.dot(2),
        ),
        lambda x: (np.tensordot(x, x, ([0, 2], [0, 2])), np.tensordot(x, x[0]), np.vdot(x, x), x.trace(1, 1, 2)),
        lambda x: (np.tile(x, 2), np.tile(x[0], (2, 1, 3)), x.repeat(2, 1), np.repeat(x, [1, 0, 2], 1), x.repeat(2)),
        lambda x: (np.vstack([x[0], x[1, 0]]), np.hstack([x, x]), np.hstack([x[0, 0], 1]), np.column_stack(list(x[0]))),
        lambda x: (np.tril(x), np.triu(x, 1), np.triu(x > 0, -1), x.diagonal(-1), np.diff(x), np.diff(x > 0, 2, 1)),
        lambda x: (np.median(x), np.median(x, 1), np.median(np.log(x + 1), 2, keepdims=True), np.ptp(x, 0)),
        lambda x: (
            np.nansum(np.log(x), 1),
            np.nanmean(np.log(abs(x) + x - 0.01) + 0 * x[0]),
            np.nan_to_num(np.log(x.round())),
        ),
        lambda x: (np.average(x, 1, [1, 2, 3]), np.average(x, weights=abs(x)), np.count_nonzero(x > 0, 1)),
        lambda x: (
            np.select([x < -1, x > 1], [-x, 2], 0.5),
            np.isclose(x, x.round(), atol=0.2),
            np.polyval([2, 0, 1], x),
        ),
        lambda x: (np.add.reduce(x), np.maximum.reduce(x, 1), np.add.accumulate(x), np.subtract.outer(x[0], x[1, 0])),
        lambda x: (
            x**-1,
            x**0.5,
            x**4,
            x.astype(int) ** 3,
            np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2)),
        ),
        lambda x: (x[:0].sum(0), x[:, :0] + 1, x, np.arange(3)),
    ],
)
def test_functions(function):
    check(function, floats(2, 3, 4), rtol=1e-5)


def test_indexing_reads_and_writes_as_numpy_does():
    parts = [
        0,
        -1,
        slice(None),
        slice(1, None),
        slice(None, None, -1),
        slice(3, 0, -2),
        slice(2, 2),
        None,
        [1, 0],
        [[0], [2]],
    ]

    def read_and_write(x, key):
        before = x[key] * 1
        x[key] = before * 2 + np.arange(before.size, dtype="f").reshape(before.shape)
        return before, x

    for _ in range(120):
        key = [parts[i] for i in rng.integers(len(parts), size=rng.integers(1, 4))]
        if sum(part == [[0], [2]] for part in key) == 0 and rng.integers(2):
            key.insert(rng.integers(len(key) + 1), ...)
        print(key)
        check(lambda x, key=tuple(key): read_and_write(x, key), floats(3, 4, 5))


def test_writes_to_an_argument_reach_the_caller():
    @tremula.jit
    def step(weights, gradient):
        first = weights[0]
        joined = np.concatenate([weights, weights])
        weights -= 0.5 * gradient
        weights[weights < 0] = 0
        return first, joined

    weights, gradient = np.float32([1, 2]), np.float32([4, 2])
    assert_same(step(weights, gradient), (np.float32(1), np.float32([1, 2, 1, 2])))
    assert (weights.tolist(), gradient.tolist()) == ([0, 1], [4, 2])
    weights.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        step(weights, gradient)


def test_one_trace_for_each_signature():
    traces = []

    @tremula.jit
    def scale(x, factor=2.0):
        traces.append(1)
        return x * factor

    calls = [(floats(3),), (floats(3),), (floats(4),), (floats(4), 0.0), (floats(4), -0.0), (floats(4), 0)]
    calls += [(floats(4), np.float32(factor)) for factor in (3, 4)]
    for args in calls * 2:
        assert scale(*args).tobytes() == scale.__wrapped__(*args).tobytes()
        traces.pop()
    assert len(traces) == 6


def test_nested_arguments_keywords_and_methods():
    Pair = collections.namedtuple("Pair", "low high")

    class Model:
        @tremula.jit
        def bounds(self, layers, *, margin):
            total = sum(layer["w"] for layer in layers)
            return {"name": "bounds", "pair": Pair(total - margin, total + margin)}

    result = Model().bounds([{"w": np.ones(2)}, {"w": np.ones(2)}], margin=1)
    assert (result["name"], result["pair"].high.tolist()) == ("bounds", [3, 3])


@tremula.jit
def doubled(x):
    return x * 2


def test_functions_nest_and_pickle():
    check(lambda x: doubled(x=doubled(x) + 1), floats(3))
    assert pickle.loads(pickle.dumps(doubled)) is doubled


def test_an_array_like_is_an_input_and_a_mask_is_not_dropped():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return values

    column, values = Column(), np.ones(2)
    assert doubled(column).tolist() == [2, 2]
    values += 1
    assert doubled(column).tolist() == [4, 4]
    with pytest.raises(tremula.UnsupportedError, match="MaskedArray"):
        doubled(np.ma.array(values, mask=[0, 1]))


def test_an_output_may_overlap_the_inputs():
    add = tremula.jit(lambda a, b, out: np.add(a, b, out=out))
    x = np.float32([1, 2, 3, 4])
    add(x[1:], x[:-1], x[1:])
    assert x.tolist() == [1, 3, 5, 7]


def test_a_computed_index_out_of_range_raises_and_writes_nothing():
    @tremula.jit
    def clear(x, places):
        x[places] = 0

    x = np.ones(3)
    for bad in (3, -4):
        with pytest.raises(IndexError, match="size 3"):
            clear(x, np.array([0, bad]))
    clear(x, np.array([1, -1]))
    assert x.tolist() == [1, 0, 0]


def test_a_change_to_a_container_is_not_lost():
    with pytest.raises(tremula.UnsupportedError, match="return a new one"):
        tremula.jit(lambda weights: weights.update(w=weights["w"] + 1))({"w": floats(2)})


def test_narrow_types():
    x = floats(40)
    for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz):
        check(lambda x, dtype=dtype: x.astype(dtype), x, rtol=0)
        check(lambda x: x.astype(np.float32), x.astype(dtype), rtol=0)
    check(lambda x: x * x + x, x.astype(ml_dtypes.bfloat16), rtol=0)


def test_the_ipu_model_runs_and_plans():
    device = tremula.Device("IpuModel2", tiles_per_ipu=16)
    check(lambda a, b: np.maximum(a @ b, 0), floats(8, 16), floats(16, 4), rtol=1e-5, device=device)
    assert tremula.jit(np.matmul, device=device).plan(floats(8, 16), floats(16, 4)).cycles > 0


def test_threads_share_a_function():
    function, wrong = tremula.jit(lambda x: (x * 2).sum(0)), []

    def call(value):
        x = np.full((64, 1000), value, np.float32)
        wrong.extend(value for _ in range(50) if (function(x) != 128 * value).any())

    threads = [threading.Thread(target=call, args=(value,)) for value in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert not wrong


def test_arguments_are_not_kept():
    function, x = tremula.jit(lambda x: x + 1), floats(3)
    before = sys.getrefcount(x)
    function(x)
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 0 else -x, "numpy.where"),
        (lambda x: x[x > 0], "depends on values"),
        (lambda x: np.fft.fft(x), "cannot compile numpy.fft.fft"),
        (lambda x: np.add.at(x, [0], 1), "numpy.add.at"),
        (lambda x: np.add(x, 1, where=True), "with where"),
        (lambda x: x.sum(initial=1), "numpy.sum with these arguments.*initial"),
        (lambda x: np.asarray(x), "no value"),
        (lambda x: x + x[:2], "do not broadcast"),
        (lambda x: x.astype(np.uint8) + 300, "cannot hold the constant 300"),
        (lambda x: x.astype(complex), "complex128"),
        (lambda x: x.reshape(2, -1), "cannot reshape"),
    ],
)
def test_what_cannot_be_compiled_is_named(function, cause):
    with pytest.raises(tremula.Error, match=cause):
        tremula.jit(function)(floats(3))
