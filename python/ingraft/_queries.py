"""Builds the graph of a query from the data set and the user's own attributes."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Floats, Indices, is_instance_of, raise_invalid_argument
from .graph import Graph

Attributes = Mapping[str, Any]


class Query(NamedTuple):
    """One call of a model. `Query` and `QueryGraph` in the Rust library define the fields.

    Each row of `arcs` is a source, a target, and an index among the user's arcs or -1.
    """

    nodes: Indices | None
    node_count: int
    rows: Floats
    has_original_arcs: bool
    arcs: Indices
    output_nodes: Indices | None
    arc_weights: Floats | None
    needs_gradient: bool


def find_attributes(graph: Graph, supplied_graphs: Iterable[Graph]) -> Attributes:
    """The attributes of the user's `Data` that a run's `graph` was made from, if any."""
    sources = list(supplied_graphs)
    if len(sources) > 1:
        sha256 = graph.summary()["sha256"]
        sources = [item for item in sources if item.summary()["sha256"] == sha256]
        sources.sort(key=lambda item: item.name != graph.name)
    if not sources or not (attributes := sources[0]._attributes):
        return {}
    if sources[0].num_nodes == graph.num_nodes:
        return attributes
    arc_count = sources[0].edge_index.shape[1]
    edge_shapes = [v.shape for k, v in attributes.items() if k.startswith("edge_")]
    if edge_shapes not in ([], [(2, arc_count)]):
        raise_invalid_argument(
            "subgraph",
            "would drop the direction, weights or self-loops of your model's edges; "
            "pass data.subgraph(nodes)",
        )
    return {}


class QueryBuilder:
    """Holds the clean graph as NumPy arrays, and answers queries with them."""

    def __init__(self, graph: Graph, attributes: Attributes) -> None:
        self.x = graph.x
        own_arcs = attributes.get("edge_index")
        self.edge_index = (
            graph.edge_index if own_arcs is None else own_arcs.cpu().long().numpy()
        )

    def list_arcs(self) -> Indices:
        """The model's own arcs, in shape [arcs, 2]."""
        return np.ascontiguousarray(self.edge_index.T)

    def build_arrays(self, query: Query) -> tuple[Floats, Indices]:
        """New arrays of the features and of the arcs."""
        kept = slice(query.node_count - len(query.rows))
        old_rows = self.x[kept if query.nodes is None else query.nodes[kept]]
        old_arcs = self.edge_index[:, : None if query.has_original_arcs else 0]
        return np.vstack([old_rows, query.rows]), np.hstack(
            [old_arcs, query.arcs.T[:2]]
        )


class TensorBuilder:
    """Holds the clean graph as tensors on one device, and answers queries with them."""

    def __init__(self, arrays: QueryBuilder, attributes: Attributes, like: Any) -> None:
        import torch

        self.x = torch.from_numpy(arrays.x).to(like)
        self.edge_index = torch.from_numpy(arrays.edge_index).to(like.device)
        # Each attribute of nodes or arcs has one more row, for those that are new.
        self.node_values: dict[str, Any] = {}
        self.arc_values: dict[str, Any] = {}
        self.constants: dict[str, Any] = {}
        for key, value in attributes.items():
            if key in ("edge_index", "adj", "adj_t", "num_nodes"):
                continue
            if not is_instance_of(value, "torch", "Tensor"):
                self.constants[key] = value
                continue
            value = value.detach().to(
                like if value.is_floating_point() else like.device
            )
            is_of_nodes = value.shape[:1] == self.x.shape[:1]
            is_of_arcs = value.shape[:1] == self.edge_index.shape[1:] != (0,)
            if is_of_arcs and ("edge" in key or not is_of_nodes):
                median = value.float().median(0, keepdim=True).values.to(value)
                self.arc_values[key] = torch.cat([value, median])
            elif is_of_nodes:
                self.node_values[key] = torch.cat([value, torch.zeros_like(value[:1])])
            else:
                self.constants[key] = value

    def _convert_indices(self, indices: Any) -> Any:
        import torch

        return torch.as_tensor(indices, device=self.x.device)

    def build_features(self, query: Query, rows: Any) -> Any:
        """A new tensor, so that a model may change it in place. `rows` are its last rows."""
        import torch

        x = self.x.new_empty(query.node_count, self.x.shape[1])
        count = query.node_count - len(rows)
        if query.nodes is None:
            x[:count] = self.x[:count]
        else:
            nodes = self._convert_indices(query.nodes[:count])
            torch.index_select(self.x, 0, nodes, out=x[:count])
        x[count:] = rows
        return x

    def build_edge_index(self, query: Query) -> Any:
        import torch

        old_arcs = self.edge_index[:, : None if query.has_original_arcs else 0]
        return torch.cat([old_arcs, self._convert_indices(query.arcs).T[:2]], 1)

    def build_attribute(self, query: Query, key: str) -> Any:
        """The user's attribute `key` for the query's nodes or arcs."""
        if key in self.arc_values:
            count = self.edge_index.shape[1] if query.has_original_arcs else 0
            indices = np.concatenate([np.arange(count), query.arcs[:, 2]])
            return self.arc_values[key][self._convert_indices(indices)]
        if key in self.node_values:
            nodes = np.arange(len(self.x)) if query.nodes is None else query.nodes
            padding = (0, query.node_count - len(nodes))
            indices = np.pad(nodes, padding, constant_values=-1)
            return self.node_values[key][self._convert_indices(indices)]
        return self.constants[key]

    def list_keys(self) -> list[str]:
        return [*self.node_values, *self.arc_values, *self.constants]

    def build_data(self, query: Query, x: Any) -> Any:
        """The query as PyTorch Geometric's `Data`, with all of the user's attributes."""
        from torch_geometric.data import Data

        values = {key: self.build_attribute(query, key) for key in self.list_keys()}
        return Data(x=x, edge_index=self.build_edge_index(query), **values)
