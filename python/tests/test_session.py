"""InferenceSession as a drop-in for ONNX Runtime's, and how it treats the caller's process."""

import collections
import gc
import os
import signal
import threading
import time

import ml_dtypes
import numpy as np
import pytest
from onnx_cases import parse

import tremula


def model(text):
    return parse(text).SerializeToString()


PAIR = model(
    "g (float[N, M] a, float[1] b) => (float[N, M] sum, float[N, M] product) { sum = Add(a, b) product = Mul(a, b) }"
)
TWO = np.float32([2])


def double(session, a):
    return session.run(["product"], {"a": a, "b": TWO})[0]


def test_it_describes_and_runs_a_model_from_a_path_or_bytes(tmp_path):
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(PAIR)
    for source in (path, str(path), PAIR):
        session = tremula.InferenceSession(source, providers=["CPUExecutionProvider"])
        described = [(node.name, node.type, node.shape) for node in session.get_inputs()]
        assert described == [("a", "tensor(float)", ["N", "M"]), ("b", "tensor(float)", [1])]
        assert [node.name for node in session.get_outputs()] == ["sum", "product"]
        feed = {"b": [2], "a": np.float32([[1, 3]])}
        for names in (None, []):
            assert [result.tolist() for result in session.run(names, feed)] == [[[3, 5]], [[2, 6]]]
        results = session.run(output_names=["product", "sum", "sum"], input_feed=feed)
        assert [result.tolist() for result in results] == [[[2, 6]], [[3, 5]], [[3, 5]]]
        assert not np.shares_memory(*results[1:])


class Foreign:
    """Offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


def test_every_layout_gives_the_same_result():
    session, a = tremula.InferenceSession(PAIR), np.float32([[1, 2, 3], [4, 5, 6]])
    unaligned = np.frombuffer(b"." + a.tobytes(), np.float32, offset=1).reshape(2, 3)
    for layout in (a.T, a[::-1], a[:, ::2], np.broadcast_to(a[0], (2, 3)), a.astype(">f4"), unaligned, a[:0]):
        np.testing.assert_array_equal(double(session, layout), layout * 2)
        np.testing.assert_array_equal(tremula.jit(lambda x: x * 2)(layout), layout * 2)
    for layout in (a, a.T, a[:, 1:]):
        np.testing.assert_array_equal(double(session, Foreign(layout)), layout * 2)


def test_bools_and_narrow_floats():
    session = tremula.InferenceSession(model("g (bool[3] x) => (bfloat16[3] y) { y = Cast<to = 16>(x) }"))
    (y,) = session.run(None, {"x": np.uint8([0, 1, 2]).view(bool)})
    assert (y.dtype, y.tolist()) == (ml_dtypes.bfloat16, [0, 1, 1])


@pytest.mark.parametrize("columns", [3, 300_000])
def test_a_result_belongs_to_the_caller(columns):
    session, ones = tremula.InferenceSession(PAIR), np.ones((1, columns), np.float32)
    kept = double(session, ones)[0]
    for value in range(3):
        double(session, ones * value)
    del session
    gc.collect()
    kept += 1
    assert (kept == 3).all()


def test_threads_share_a_session():
    session, wrong = tremula.InferenceSession(PAIR), []

    def call(value):
        a = np.full((value % 2 + 1, 100_000), value, np.float32)
        wrong.extend(value for _ in range(30) if (double(session, a) != 2 * value).any())

    threads = [threading.Thread(target=call, args=(value,)) for value in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert not wrong


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_on():
    session, a = tremula.InferenceSession(PAIR, threads=2), np.ones((1000, 1000), np.float32)
    double(session, a)
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        os._exit(int((double(session, a) != 2).any()))
    assert os.waitpid(child, 0)[1] == 0


def test_another_thread_runs_meanwhile_and_ctrl_c_ends_the_run():
    graph = tremula.Graph()
    x = graph.zeros(1000)
    with graph.repeat(2**62):
        x += 1
    graph.output("x", x)
    engine = graph.compile()

    def interrupt():
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        engine.run()
    signal.signal(signal.SIGINT, previous)
    assert engine.read("x")[0] > 0


def test_a_large_result_is_aligned_and_its_memory_is_used_again():
    session, a = tremula.InferenceSession(PAIR), np.ones((1, 123_456), np.float32)
    addresses = {result.ctypes.data for _ in range(9) for result in session.run(None, {"a": a, "b": TWO})}
    assert len(addresses) <= 4 and all(address % 64 == 0 for address in addresses)


def test_plans_profiles_and_options():
    square = model("g (float[N, N] x) => (float[N, N] y) { y = MatMul(x, x) }")
    small, large = ({"x": np.ones((size, size), np.float32)} for size in (16, 1024))
    session = tremula.InferenceSession(square)
    for runs in (3, 2):
        assert [step.executions for step in session.profile(small, runs).steps] == [runs]
    chip = tremula.Device("IpuModel2", tiles_per_ipu=4)
    session = tremula.InferenceSession(square, chip, available_memory_proportion=0.2)
    assert session.plan(small).cycles > 0 and not session.plan(large).fits
    assert (session.run(None, collections.UserDict(small))[0] == 16).all()
    with pytest.raises(MemoryError, match="tile"):
        session.run(None, large)


def test_mistakes_are_named(tmp_path):
    session, a = tremula.InferenceSession(PAIR), np.ones((1, 1), np.float32)
    counter = tremula.InferenceSession(model("g (int64 n) => (int64 y) { y = Neg(n) }"))
    for mistake, cause in [
        (lambda: tremula.InferenceSession(tmp_path / "absent.onnx"), "absent.onnx"),
        (lambda: tremula.InferenceSession(PAIR[:40]), "model"),
        (lambda: tremula.InferenceSession(PAIR, device="Gpu"), "Gpu"),
        (lambda: session.run(None, {"a": a}), "b"),
        (lambda: session.run(None, {"a": a, "b": TWO, "c": a}), 'no input "c"'),
        (lambda: session.run(["total"], {"a": a, "b": TWO}), 'no output "total"'),
        (lambda: session.run(None, {"a": a.astype(float), "b": TWO}), "double"),
        (lambda: session.run(None, {"a": a[0], "b": TWO}), r"\[1\]"),
        (lambda: session.run(None, {"a": np.array([["text"]]), "b": TWO}), 'input "a".*dtype'),
        (lambda: session.run(None, {"a": [[1], [2, 3]], "b": TWO}), 'input "a"'),
        (lambda: session.run(None, {"a": [[None]], "b": TWO}), "not all numbers"),
        (lambda: counter.run(None, {"n": 1.5}), "int64 cannot hold"),
        (lambda: session.run(None, [a, TWO]), "dictionary"),
        (lambda: session.run("sum", {"a": a, "b": TWO}), "must be a list"),
        (lambda: tremula.InferenceSession(PAIR, partial_type="half"), "partialsType"),
    ]:
        with pytest.raises(tremula.Error, match=cause):
            mistake()
