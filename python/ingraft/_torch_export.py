"""The `bounded-logits` classifier as a traced module, whose pickle names nothing of ingraft."""

from collections.abc import Mapping
from typing import Any

import torch

from ._arrays import Floats


class _DenseLayer(torch.nn.Module):
    """nonlinearity((x - center) W + b)"""

    def __init__(
        self, arrays: Mapping[str, Floats], name: str, nonlinearity: Any = None
    ) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(arrays[f"{name}.weight"]), False)
        self.bias = torch.nn.Parameter(torch.tensor(arrays[f"{name}.bias"]), False)
        center = arrays.get(f"{name}.center")
        self.register_buffer("center", None if center is None else torch.tensor(center))
        self.nonlinearity = nonlinearity

    def forward(self, rows: Any) -> Any:
        if self.center is not None:
            rows = rows - self.center
        rows = torch.nn.functional.linear(rows, self.weight, self.bias)
        if self.nonlinearity is None:
            return rows
        if self.nonlinearity == "elu":
            return torch.nn.functional.elu(rows)
        slope = float(self.nonlinearity["negative-slope"])
        return torch.nn.functional.leaky_relu(rows, slope) if slope else rows.relu()


def _list_transitions(edge_index: Any, nodes: Any, node_count: Any) -> tuple[Any, Any]:
    """The distinct arcs of A + I. A repeated edge would give a neighbour more than its weight."""
    # Indexing rejects a node that is out of range.
    first = nodes.index_select(0, edge_index[0])
    second = nodes.index_select(0, edge_index[1])
    keys = torch.cat([first, second, nodes]) * node_count
    keys = torch.unique(keys + torch.cat([second, first, nodes]))
    return torch.div(keys, node_count, rounding_mode="floor"), keys % node_count


class _BoundedLogits(torch.nn.Module):
    """f(X) + P (w1 T + w2 P T), where T = tanh g(X) and P is the row-normalised A + I."""

    def __init__(
        self, arrays: Mapping[str, Floats], description: Mapping[str, Any]
    ) -> None:
        super().__init__()
        layers = enumerate(description["nonlinearities"])
        self.trunk = torch.nn.Sequential(
            *(_DenseLayer(arrays, f"trunk.{index}", kind) for index, kind in layers)
        )
        self.self_head = _DenseLayer(arrays, "self_head")
        self.message_head = _DenseLayer(arrays, "message_head")
        self.step_weights = torch.nn.Parameter(
            torch.tensor(arrays["step_weights"]), False
        )
        self.divides_rows = description["input_scaling"] == "row-sum"

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        rows = x.to_dense().to(self.step_weights.dtype)
        if self.divides_rows:
            rows = rows / rows.abs().sum(1, keepdim=True).clamp(min=1.0)
        hidden, node_count = self.trunk(rows), x.size(0)
        # Features near the largest float can overflow, and a NaN must not reach a neighbour.
        messages = self.message_head(hidden).tanh().nan_to_num(0.0)
        nodes = torch.arange(node_count, device=x.device)
        receivers, senders = _list_transitions(edge_index, nodes, node_count)
        sizes = torch.bincount(receivers).unsqueeze(1)

        def average_neighbours(values: Any) -> Any:
            zeros = torch.zeros_like(values)
            return (
                zeros.index_add(0, receivers, values.index_select(0, senders)) / sizes
            )

        means = average_neighbours(messages).clamp(-1.0, 1.0)
        relayed = self.step_weights[0] * messages + self.step_weights[1] * means
        return self.self_head(hidden) + average_neighbours(relayed)


def build_module(arrays: Mapping[str, Floats], description: Mapping[str, Any]) -> Any:
    """`arrays` and `description` are the tensors and the metadata of `certified.safetensors`."""
    network = _BoundedLogits(arrays, description)
    module = torch.fx.GraphModule(
        network, torch.fx.Tracer().trace(network), "BoundedLogits"
    )
    module.classes = list(description["classes"])
    return module.eval()
