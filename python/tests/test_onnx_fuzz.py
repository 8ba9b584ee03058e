"""Damaged models give a result or an error, never a panic. TREMULA_FUZZ_ROUNDS asks for more."""

import os
import random

import numpy as np
import onnx
from onnx_cases import feed_of, node_cases

import tremula

ROUNDS = int(os.environ.get("TREMULA_FUZZ_ROUNDS", "1500"))
NUMBERS = [0, 0, 1, -1, 2, -2, 3, 5, 64, 2**47, 2**63 - 1, -(2**63)]


def change_an_attribute(rng, model, feed):
    node = rng.choice(model.graph.node)
    if node.attribute:
        attribute = rng.choice(node.attribute)
        attribute.i = rng.choice(NUMBERS)
        attribute.f = rng.choice([0, -1, 1e30, float("nan")])
        if attribute.ints and rng.random() < 0.8:
            attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(NUMBERS)
        else:
            del attribute.ints[-1:]


def drop_a_part(rng, model, feed):
    node = rng.choice(model.graph.node)
    parts = rng.choice([node.attribute, node.input, node.output])
    if parts:
        del parts[rng.randrange(len(parts))]


def change_the_opset(rng, model, feed):
    model.opset_import[0].version = rng.randrange(7, 30)


def change_an_input(rng, model, feed):
    if feed:
        info = rng.choice(model.graph.input)
        old = feed[info.name]
        shape = [rng.choice([size, size, size, 0, 1, size + 1]) for size in old.shape]
        shape = rng.choice([shape, shape, shape, shape[1:], [], [*shape, 2]])
        dtype = np.dtype(rng.choice([old.dtype] * 6 + ["f4", "f2", "i8", "u1", "?"]))
        feed[info.name] = np.resize(old.astype("f4"), shape).astype(dtype)
        info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        info.type.tensor_type.ClearField("shape")


def change_a_value(rng, model, feed):
    names = [name for name, values in feed.items() if 0 < values.size < 9]
    if names:
        name = rng.choice(names)
        feed[name] = feed[name].copy()
        number = np.array(rng.choice(NUMBERS)).astype(feed[name].dtype)
        feed[name].flat[rng.randrange(feed[name].size)] = number


DAMAGE = [change_an_attribute, drop_a_part, change_the_opset, change_an_input, change_an_input, change_a_value]


def has_plain_inputs(case):
    return all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" and x.size < 5000
        for x in case.data_sets[0][0]
    )


def damaged(seed, cases):
    rng = random.Random(seed)
    case = rng.choice(rng.choice(cases))
    model, feed = onnx.ModelProto(), feed_of(case, case.data_sets[0][0])
    model.CopyFrom(case.model)
    with np.errstate(all="ignore"):
        for damage in rng.choices(DAMAGE, k=rng.randrange(1, 4)):
            damage(rng, model, feed)
    data = bytearray(model.SerializeToString())
    if rng.random() < 0.1:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data), feed


def cases_by_operator():
    groups = {}
    for case in node_cases():
        # A loop of 2^63 turns is valid, and slow.
        if has_plain_inputs(case) and "_expanded" not in case.name and "loop" not in case.name:
            groups.setdefault(case.model.graph.node[-1].op_type, []).append(case)
    return [groups[name] for name in sorted(groups)]


def test_damaged_models():
    cases, ran = cases_by_operator(), 0
    for seed in range(ROUNDS):
        data, feed = damaged(seed, cases)
        try:
            tremula.InferenceSession(data, threads=1).run(None, feed)
            ran += 1
        except tremula.Error as error:
            assert "panicked" not in str(error), f"seed {seed}"
        except BaseException as panic:
            raise AssertionError(f"seed {seed}") from panic
    assert ROUNDS / 10 < ran < ROUNDS * 9 / 10
