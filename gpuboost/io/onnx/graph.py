"""Building an ONNX graph from expressions."""

import itertools
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
_OPERATOR_SETS = {"": 18, ML: 4}  # the second is the first to look up doubles
_IR_VERSION = 9
_MOST_BYTES = 2**31 - 1  # of a protocol buffer


@dataclass(frozen=True)
class Tensor:
    graph: "Graph"
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.apply(operator, self, *others, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", _as_operand(other))

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", _as_operand(other))

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", _as_operand(other))

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", _as_operand(other))

    def __floordiv__(self, other: Any) -> "Tensor":
        return (self / other).apply("Floor")

    def __mod__(self, other: Any) -> "Tensor":
        return self - self // other * other

    def as_doubles(self) -> "Tensor":
        return self.apply("Cast", to=onnx.TensorProto.DOUBLE)

    def take_columns(self, columns: Any) -> "Tensor":
        """A single position gives a vector."""
        return self.apply("Gather", np.array(columns, np.int64), axis=1)

    def look_up(self, keys: np.ndarray, values: Any) -> "Tensor":
        """Doubles, with NaN for any other key."""
        if not len(keys):
            keys, values = np.array([""] if keys.dtype == object else [0], keys.dtype), [np.nan]
        tables = {"keys": keys, "values": np.array(values, np.float64), "default": np.array([np.nan])}
        return self.apply("LabelEncoder", domain=ML, **{f"{name}_tensor": each for name, each in tables.items()})


def _as_operand(value: Any) -> Any:
    return value if isinstance(value, Tensor) else np.array(value, np.float64)


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        prefix = uuid.uuid5(uuid.NAMESPACE_OID, "gpuboost").hex[:8]  # no column is named so
        self._names = (f"{prefix}_{number}" for number in itertools.count())

    def add_input(self, name: str, dtype: Any, *width: int) -> Tensor:
        self._inputs.append(_declare(name, dtype, width))
        return Tensor(self, name)

    def add_output(self, name: str, tensor: Tensor, dtype: Any, *width: int) -> None:
        if any(each.name == name for each in self._inputs):
            raise ValueError(f"X has a column named {name!r}, as an output of the ONNX model is. Rename it, and refit.")
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_declare(name, dtype, width))

    def apply(self, operator: str, *operands: Any, n_outputs: int = 1, **attributes: Any) -> Tensor:
        """Its first output. An operand or attribute that is a numpy array becomes a constant."""
        inputs = [each.name if isinstance(each, Tensor) else self._add_constant(each) for each in operands]
        outputs = list(itertools.islice(self._names, n_outputs))
        for name, value in attributes.items():
            attributes[name] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return Tensor(self, outputs[0])

    def stack_columns(self, vectors: list[Tensor]) -> Tensor:
        return self.apply("Concat", *(each.apply("Unsqueeze", np.array([1])) for each in vectors), axis=1)

    def serialize(self) -> bytes:
        if sum(each.ByteSize() for parts in (self._nodes, self._constants) for each in parts) > _MOST_BYTES:
            raise ValueError("ONNX cannot hold a model of over 2 GiB. Fit fewer or smaller trees.")
        graph = helper.make_graph(self._nodes, "gpuboost", self._inputs, self._outputs, self._constants)
        sets = [helper.make_opsetid(*each) for each in _OPERATOR_SETS.items()]
        model = helper.make_model(graph, opset_imports=sets, ir_version=_IR_VERSION, producer_name="gpuboost")
        return model.SerializeToString()

    def _add_constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name


def _declare(name: str, dtype: Any, width: tuple[int, ...]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["rows", *width])
