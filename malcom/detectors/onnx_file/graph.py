"""ONNX graphs as nested calls: `g.Add(g.Mul(x, 2.0), y)` adds two nodes to the graph `g`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 18
FLOAT, DOUBLE, UINT8, INT32, INT64 = (
    getattr(TensorProto, name) for name in ("FLOAT", "DOUBLE", "UINT8", "INT32", "INT64")
)

Typed = tuple[Any, int]
"""A value, and the type of its elements."""


class Graph:
    """A list of nodes. A value is a name, or else a constant: an int is int64 (1,), and a float float32."""

    def __init__(self, numbers: Iterator[int] | None = None):
        self.nodes: list[onnx.NodeProto] = []
        self._numbers = numbers or count()

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._node, operator)

    def side(self, value: str, axis: int) -> str:
        """Return the length (1,) of `value` along `axis`."""
        return self.Shape(value, start=axis, end=axis + 1)

    def joined(self, *parts: Any) -> str:
        """Return the vectors `parts` end to end."""
        return self.Concat(*parts, axis=0)

    def rounded_up(self, length: Any, divisor: int) -> str:
        """Return `length` / `divisor`, rounded up."""
        return self.Div(self.Add(length, divisor - 1), divisor)

    def span(self, start: Any, stop: Any, step: int = 1) -> str:
        """Return `range(start, stop, step)` as a vector."""
        return self.Range(self.Squeeze(start), self.Squeeze(stop), np.array(step))

    def loop(
        self,
        times: Any,
        body: Callable[..., Sequence[Any]],
        carried: Sequence[Typed],
        stacked: Sequence[int] = (),
    ) -> list[str]:
        """Run `body(graph, turn, *carried)` so many `times`, and return what it last gave.

        It returns the next `carried` values, and then those of the types `stacked`, which are gathered.
        """
        inner, types = Graph(self._numbers), [kind for _, kind in carried]
        turn, going, *given = (self._name() for _ in range(2 + len(carried)))
        results = [inner.Identity(it) for it in (going, *body(inner, inner.Unsqueeze(turn, 0), *given))]
        flag = TensorProto.BOOL
        inputs = [
            helper.make_tensor_value_info(turn, INT64, []),
            helper.make_tensor_value_info(going, flag, []),
        ]
        inputs += _described(given, types)
        graph = helper.make_graph(
            inner.nodes, self._name(), inputs, _described(results, [flag, *types, *stacked])
        )
        starts = (value for value, _ in carried)
        return self.Loop(self.Squeeze(times), np.array(True), *starts, body=graph, outputs=len(results) - 1)

    def inline(self, graph: onnx.GraphProto, value: str) -> str:
        """Return what another `graph`, of one input and one output, makes of `value`."""
        graph = onnx.compose.add_prefix_graph(graph, f"{self._name()}/")
        # As nodes, the weights lie beside the convolutions in a loop, where a runtime can prepare them.
        self.nodes += [helper.make_node("Constant", [], [it.name], value=it) for it in graph.initializer]
        self.nodes += [helper.make_node("Identity", [value], [graph.input[0].name]), *graph.node]
        return graph.output[0].name

    def _node(self, operator: str, *inputs: Any, outputs: int | None = None, **attributes: Any) -> Any:
        given, names = list(map(self._value, inputs)), [self._name() for _ in range(outputs or 1)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names if outputs else names[0]

    def _value(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if not isinstance(value, np.ndarray):
            value = (
                np.array(value, np.float32)
                if isinstance(value, float)
                else np.array(value, np.int64, ndmin=1)
            )
        return self._node("Constant", value=numpy_helper.from_array(value))

    def _name(self) -> str:
        return f"v{next(self._numbers)}"


def _described(names: Sequence[str], types: Sequence[int]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, types, strict=True)]
