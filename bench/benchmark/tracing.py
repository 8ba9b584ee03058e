"""Turns a function written for NumPy into an ONNX model, so that each case is written once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .case import OPSET, Case

OPERATORS = {
    "abs": "Abs",
    "exp": "Exp",
    "log": "Log",
    "matmul": "MatMul",
    "sin": "Sin",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "where": "Where",
}


def _operator(name: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.tracer.node(name, self, other)


@dataclass(frozen=True)
class Value:
    """Stands for an array while a function is traced."""

    tracer: "Tracer"
    name: str

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __lt__ = _operator("Less")


class Tracer:
    """Stands for the `numpy` module while a function is traced."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return lambda *operands: self.node(OPERATORS[name], *operands)

    def node(self, operator: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Value:
        """The first output of a new node."""
        result = Value(self, f"value{len(self.nodes)}")
        names = [result.name, *(f"{result.name}_{index}" for index in range(1, outputs))]
        self.nodes.append(helper.make_node(operator, list(map(self._name, operands)), names, **attributes))
        return result

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Value):
            return operand.name
        array = operand if isinstance(operand, np.ndarray) else np.array(operand, self.dtype)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def trace(case: Case, function: Callable[..., Value], opset: int = OPSET) -> onnx.ModelProto:
    """The model of `function(tracer, *inputs)`."""
    tracer = Tracer(case.dtype)
    element_type = helper.np_dtype_to_tensor_dtype(case.dtype)
    inputs = [
        helper.make_tensor_value_info(f"input{index}", element_type, shape)
        for index, shape in enumerate(case.input_shapes())
    ]
    result = function(tracer, *(Value(tracer, info.name) for info in inputs))
    output = helper.make_empty_tensor_value_info(result.name)
    graph = helper.make_graph(tracer.nodes, case.name, inputs, [output], tracer.constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)
