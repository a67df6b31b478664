"""Writing an ONNX graph as expressions: `graph.Add(a, 1.0)` adds a node and gives its value."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 20  # the first with regular expressions
PREFIX = "fedlantern/"  # of inner values, which share their names with the columns


class Value(str):
    """The name of a tensor in the graph. Any other operand becomes a constant."""


class Graph:
    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return partial(self._node, operator)

    def column(self, name: str, kind: int, description: str) -> Value:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", 1], description))
        return Value(name)

    def split(self, text: Value, delimiter: str, parts: int) -> list[Value]:
        """The first parts, of which any that a text lacks are empty."""
        padded = self.StringConcat(text, delimiter * (parts - 1))
        found = self.StringSplit(padded, delimiter=delimiter)
        self.nodes[-1].output.append(f"{found}/counts")
        return [self.Gather(found, at, axis=-1) for at in range(parts)]

    def checked(self, numbers: Value, faulty: Value, complaint: str) -> Value:
        """ONNX cannot raise. But an index out of range fails, and the error names its node."""
        index = self.Cast(faulty, to=TensorProto.INT64)
        return self.Add(numbers, self.Gather([0.0], index, name=complaint))

    def _node(self, operator: str, *operands: Any, **attributes: Any) -> Value:
        inputs = [each if isinstance(each, Value) else self._constant(each) for each in operands]
        output = Value(f"{PREFIX}{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _constant(self, value: Any) -> Value:
        array, name = np.asarray(value), f"{PREFIX}constant_{len(self.constants)}"
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return Value(name)
