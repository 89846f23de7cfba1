"""Building an ONNX graph from expressions."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML, ONNXRUNTIME = "ai.onnx.ml", "com.microsoft"
_OPERATOR_SETS = {"": 20, ML: 4, ONNXRUNTIME: 1}  # 20 is needed to join strings, and 4 to look up doubles
_IR_VERSION = 9
_MOST_BYTES = 2**31 - 1  # the largest size of a protocol buffer


@dataclass(frozen=True)
class Tensor:
    """A value in the graph. Its methods add nodes, and its arithmetic operators work on doubles."""

    graph: "Graph"
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.apply(operator, self, *others, **attributes)

    def _apply_to_doubles(self, operator: str, other: Any) -> "Tensor":
        return self.apply(operator, other if isinstance(other, Tensor) else np.array(other, np.float64))

    __add__ = partialmethod(_apply_to_doubles, "Add")
    __sub__ = partialmethod(_apply_to_doubles, "Sub")
    __mul__ = partialmethod(_apply_to_doubles, "Mul")
    __truediv__ = partialmethod(_apply_to_doubles, "Div")
    __lt__ = partialmethod(_apply_to_doubles, "Less")
    __gt__ = partialmethod(_apply_to_doubles, "Greater")

    def __floordiv__(self, other: Any) -> "Tensor":
        return (self / other).apply("Floor")

    def __mod__(self, other: Any) -> "Tensor":
        return self - self // other * other

    def where(self, if_true: Any, if_false: Any) -> "Tensor":
        return self.apply("Where", if_true, if_false)

    def cast(self, dtype: Any) -> "Tensor":
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *sizes: int) -> "Tensor":
        """Return the tensor in another shape. A size of 0 keeps the size that the axis has."""
        return self.apply("Reshape", list(sizes))

    def size(self, axis: int) -> "Tensor":
        """Return the size of an axis, as a vector of one integer."""
        return self.apply("Shape", start=axis, end=axis + 1)

    def take(self, positions: Any, axis: int = 0) -> "Tensor":
        """Return the entries at these positions of an axis. A single position drops the axis."""
        return self.apply("Gather", positions, axis=axis)

    def look_up(self, keys: np.ndarray, values: Any, default: float | str = np.nan) -> "Tensor":
        """Replace each entry by the value of its key. The result is text if `default` is, and otherwise doubles."""
        if not len(keys):
            keys, values = np.array([""] if keys.dtype == object else [0], keys.dtype), [default]
        dtype = object if isinstance(default, str) else np.float64
        tables = {"keys": keys, "values": np.array(values, dtype), "default": np.array([default], dtype)}
        return self.apply("LabelEncoder", domain=ML, **{f"{name}_tensor": each for name, each in tables.items()})


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._outputs: list[onnx.ValueInfoProto] = []
        self._domains: set[str] = set()
        prefix = uuid.uuid5(uuid.NAMESPACE_OID, "gpuboost").hex[:8]  # so that no name clashes with a column's
        self._names = (f"{prefix}_{number}" for number in itertools.count())

    def add_input(self, name: str, dtype: Any, *width: int) -> Tensor:
        self._check_free(name)
        self._inputs[name] = _declare(name, dtype, ["rows", *width])
        return Tensor(self, name)

    def add_optional_input(self, name: str, default: np.ndarray) -> Tensor:
        """Declare an input that the caller may leave out. `default` has one row."""
        self._constants.append(numpy_helper.from_array(default, name))
        return self.add_input(name, default.dtype, *default.shape[1:])

    def add_output(self, name: str, tensor: Tensor, dtype: Any, *width: int) -> None:
        self._check_free(name)
        self._nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_declare(name, dtype, ["rows", *width]))

    def apply(self, operator: str, *operands: Any, n_outputs: int = 1, output: int = 0, **attributes: Any) -> Tensor:
        """Add a node, and return one of its outputs. A plain operand becomes a constant, and None is left out."""
        inputs = ["" if each is None else self._name_operand(each) for each in operands]
        outputs = list(itertools.islice(self._names, n_outputs))
        for name, value in attributes.items():
            attributes[name] = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        self._nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        self._domains.add(attributes.get("domain", ""))
        return Tensor(self, outputs[output])

    def make_body(
        self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[tuple[Any, int]], outputs: Sequence[Any]
    ) -> onnx.GraphProto:
        """Return the subgraph of an If, a Loop or a Scan. An input is a dtype and a rank, and an output a dtype."""
        outer = self._nodes, self._constants
        self._nodes, self._constants = [], []
        given = [_declare(next(self._names), dtype, [None] * rank) for dtype, rank in inputs]
        # A subgraph must compute each of its outputs itself, even one that only passes a tensor on.
        results = [each.apply("Identity") for each in function(*(Tensor(self, each.name) for each in given))]
        returned = [_declare(each.name, dtype, None) for each, dtype in zip(results, outputs, strict=True)]
        self._check_size()
        body = helper.make_graph(self._nodes, next(self._names), given, returned, self._constants)
        self._nodes, self._constants = outer
        return body

    def map_blocks(self, function: Callable[..., Tensor], tensors: Sequence[Tensor], most_rows: Tensor | int) -> Tensor:
        """Apply a function to the tensors' rows a block at a time, which bounds the memory that it takes.

        The function must return doubles as [row][column].
        """
        n_rows = tensors[0].size(0)
        n_blocks = n_rows.apply("Div", most_rows).apply("Add", 1)
        block_rows = n_rows.apply("Add", n_blocks).apply("Sub", 1).apply("Div", n_blocks)
        # All blocks must have one size, so the last is filled up with copies of the last row.
        rows = self.apply("Range", 0, n_blocks.apply("Mul", block_rows).take(0), 1).apply("Min", n_rows.apply("Sub", 1))
        blocks = rows.apply("Reshape", n_blocks.apply("Concat", block_rows, axis=0), allowzero=1)
        body = self.make_body(
            lambda block: [function(*(each.take(block) for each in tensors))], [(np.int64, 1)], [np.float64]
        )
        return blocks.apply("Scan", body=body, num_scan_inputs=1).apply("Flatten", axis=2).apply("Slice", [0], n_rows)

    def serialize(self) -> bytes:
        self._check_size()
        graph = helper.make_graph(self._nodes, "gpuboost", list(self._inputs.values()), self._outputs, self._constants)
        sets = [helper.make_opsetid(domain, _OPERATOR_SETS[domain]) for domain in sorted(self._domains)]
        model = helper.make_model(graph, opset_imports=sets, ir_version=_IR_VERSION, producer_name="gpuboost")
        return model.SerializeToString()

    def _check_free(self, name: str) -> None:
        if name in self._inputs:
            raise ValueError(f"X has a column named {name!r}, a name that the ONNX model needs. Rename it, and refit.")

    def _check_size(self) -> None:
        check_bytes(sum(each.ByteSize() for parts in (self._nodes, self._constants) for each in parts))

    def _name_operand(self, operand: Any) -> str:
        if isinstance(operand, Tensor):
            return operand.name
        array = np.asarray(operand, object if isinstance(operand, str) else None)
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name


def check_bytes(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise ValueError("ONNX cannot hold a model of over 2 GiB. Fit fewer or smaller trees.")


def _declare(name: str, dtype: Any, shape: list[Any] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
