"""ONNX's own node tests, and small models written as text."""

import functools
import warnings

import numpy as np
import onnx
import onnx.parser
from onnx.backend.test.case.node import collect_testcases


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value)


def feed_of(case, inputs):
    return {info.name: array(value) for info, value in zip(case.model.graph.input, inputs, strict=False)}


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> {text}')


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")
