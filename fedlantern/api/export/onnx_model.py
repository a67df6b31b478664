"""One ONNX graph: the columns' encoding, the network as PyTorch exports it, and the decision."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, compose, helper
from onnxscript import opset20 as op

from common.errors import UserError
from common.learning.classifier import Classifier
from common.modalities.schema import Decision, Schema
from common.progress import silenced
from common.study import Study
from fedlantern.api.export.onnx_columns import encode_columns
from fedlantern.api.export.onnx_graph import OPSET, PREFIX, Graph, Value
from fedlantern.api.label_types import sorted_classes, typed_classes


def write(model: Classifier, study: Study, schema: Schema, out: Path) -> None:
    graph, network = Graph(), _network(model, schema)
    inputs = encode_columns(graph, study, schema)
    graph.nodes += [helper.make_node("Identity", [inputs], [network.graph.input[0].name])]
    graph.nodes += network.graph.node
    graph.constants += network.graph.initializer
    probabilities = graph.Softmax(Value(network.graph.output[0].name), axis=1)

    labels, classes = np.array(typed_classes(schema).tolist()), sorted_classes(schema)
    label = graph.Gather(labels, _decided(graph, probabilities, schema.decision))
    label_type = graph.constants[-1].data_type
    in_order = graph.Gather(probabilities, classes.index.to_numpy(), axis=1)
    outputs = [
        _output(graph, "label", label, label_type, ["rows"]),
        _output(graph, "probabilities", in_order, TensorProto.FLOAT, ["rows", len(classes)]),
    ]
    whole = helper.make_model(
        helper.make_graph(graph.nodes, schema.label, graph.inputs, outputs, graph.constants),
        producer_name="fedlantern",
        ir_version=network.ir_version,
        opset_imports=network.opset_import,
    )
    about: dict[str, object] = {"classes": classes.tolist()}
    if schema.threshold is not None:
        about |= {"positive": labels[schema.positive_class].item(), "threshold": schema.threshold}
    helper.set_model_props(whole, {key: json.dumps(value) for key, value in about.items()})
    onnx.checker.check_model(whole, full_check=True)
    onnx.save(whole, out)


def _network(model: Classifier, schema: Schema) -> onnx.ModelProto:
    example = torch.zeros(3, schema.column_inputs)
    model(example)  # or what a layer caches on its first call would be the tracer's stand-ins
    try:
        # The exporter warns of its own insides, and of libraries that this model does not use.
        with silenced("torch.onnx", logging.ERROR), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                model,
                (example,),
                dynamic_shapes=[{0: torch.export.Dim("rows")}],
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.index_add.default: _index_add},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).splitlines()[0]
        raise UserError(f"ONNX cannot hold this network ({reason}). Use --format mlflow.") from None
    assert program
    network: onnx.ModelProto = program.model_proto
    for node in network.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return compose.add_prefix(network, f"{PREFIX}network/")


def _index_add(self: Any, dim: int, index: Any, source: Any, alpha: float = 1) -> Any:
    """PyTorch would give ScatterND, whose threads in onnxruntime lose sums at a repeated index."""
    along = [-1 if axis == dim % len(self.shape) else 1 for axis in range(len(self.shape))]
    places = op.Expand(op.Reshape(index, op.Constant(value_ints=along)), op.Shape(source))
    scaled = op.Mul(source, op.CastLike(alpha, source))
    return op.ScatterElements(self, places, scaled, axis=dim, reduction="add")


def _decided(graph: Graph, probabilities: Value, decision: Decision) -> Value:
    if decision.threshold is None or decision.positive is None:
        return graph.ArgMax(probabilities, axis=1, keepdims=0)
    own = graph.Gather(probabilities, decision.positive, axis=1)
    is_positive = graph.GreaterOrEqual(own, np.float32(decision.threshold))
    return graph.Where(is_positive, decision.positive, 1 - decision.positive)


def _output(
    graph: Graph, name: str, value: Value, kind: int, shape: list[str | int]
) -> onnx.ValueInfoProto:
    while name in [column.name for column in graph.inputs]:
        name += "_"
    graph.nodes.append(helper.make_node("Identity", [value], [name]))
    return helper.make_tensor_value_info(name, kind, shape)
