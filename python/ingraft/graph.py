"""A graph with its labels, and its forms in other libraries."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from . import _arrays, _core, _frames, _pyg
from ._arrays import Indices, raise_invalid_argument

if TYPE_CHECKING:
    from .settings import GraphSettings

MASKS = ("train_mask", "val_mask", "test_mask")


def _convert_features(features: Any) -> tuple[Any, int | None]:
    """The features as the library takes them, and their number of rows."""
    features = _arrays.convert_torch_tensor(features)
    if features is None:
        return None, None
    if not _arrays.is_sparse(features):
        dense = _arrays.convert_floats("features", features, 2)
        return dense, len(dense)
    rows = _arrays.convert_sparse("features", features)
    cells = (part.astype(np.int64) for part in (rows.indptr, rows.indices))
    return (*cells, rows.data, rows.shape[1]), rows.shape[0]


def _convert_settings(settings: GraphSettings) -> dict[str, Any]:
    # Imported here because that module imports this one.
    from ._external import to_json

    return json.loads(to_json(settings))


def _resolve_endpoints(
    edges: Any, ids: Any, index: Any, edges_by: _frames.EdgesBy | None, has_rows: bool
) -> tuple[Any, Any, bool]:
    """`edges` with node indices in place of any ids, the ids, and whether there were weights.

    `index` is the pandas index of the other arguments, and `has_rows` whether there are any.
    """
    if edges_by not in (None, "id", "index"):
        raise_invalid_argument("edges_by", f'is {edges_by!r}; give "id" or "index"')
    edges, is_weighted = _arrays.convert_torch_tensor(edges), False
    if _arrays.is_sparse(edges):
        return edges, ids, False
    if is_frame := _frames.is_frame(edges):
        edges, is_weighted = _frames.extract_endpoints(edges)
    endpoints = _arrays.convert_array("edges", edges, "biufOUT", "node indices or ids")
    if endpoints.shape[:1] == endpoints.shape[1:] > (2,):
        return endpoints, ids, False
    is_text = endpoints.dtype.kind in "OUT"
    keys = (
        _frames.get_index_keys(index) if ids is None else list(np.ravel(ids).tolist())
    )
    if keys is None and is_text and not has_rows:
        keys = np.unique(endpoints.astype(str)).tolist()
    joined = _frames.join_endpoints(endpoints, keys, edges_by, is_frame or is_text)
    if joined is None:
        return endpoints, ids, is_weighted
    if is_frame and joined.shape == (2, 2):
        # A frame has a row for each edge. Repeating one makes the shape unambiguous.
        joined = joined[[0, 1, 1]]
    return joined, keys if ids is None else ids, is_weighted


def _convert_edges(edges: Any, nodes: int | None) -> tuple[Indices, int | None, bool]:
    """The pairs, the number of nodes if it is known, and whether there were weights."""
    if not _arrays.is_sparse(edges) and edges.shape[:1] == edges.shape[1:] > (2,):
        from scipy.sparse import csr_array

        edges = csr_array(_arrays.convert_floats("edges", edges, 2))
    if not _arrays.is_sparse(edges):
        return _arrays.convert_pairs("edges", edges, nodes, None), nodes, False
    arcs = _arrays.convert_sparse("edges", edges).tocoo()
    nodes = arcs.shape[0] if nodes is None else nodes
    if arcs.shape != (nodes, nodes):
        raise_invalid_argument(
            "edges", f"has shape {arcs.shape}; {nodes} nodes need ({nodes}, {nodes})"
        )
    if (arcs.data < 0).any():
        raise_invalid_argument(
            "edges", f"has a negative weight in row {arcs.row[arcs.data.argmin()]}"
        )
    kept = arcs.data > 0
    ends = np.column_stack([arcs.row[kept], arcs.col[kept]]).astype(np.int64)
    return ends, nodes, bool((arcs.data[kept] != 1).any())


class Graph:
    """An undirected graph whose nodes may have features and classes. It is immutable.

    Args:
        edges: A sparse or dense adjacency matrix, node indices of shape [2, edges] or
            [edges, 2], or a data frame of endpoints, which are ids. Direction, duplicates,
            self-loops and weights are dropped, and `notes` says so.
        features: A dense or sparse matrix, or a data frame, with a row for each node.
        labels: Each node's class, as integers, text or one-hot rows. None, NaN, -1 and -100
            mean no label.
        ids: What results call the nodes. By default, their indices.
        edges_by: Whether `edges` holds each node's "id" or its "index". Needed only where
            both are possible and give different graphs.
        missing_labels: The labels that mean no label, in place of the default ones.
        splits: Any (train, validation, test) sets of nodes, for `split=0` and so on.
        name: What records call the graph.
        num_nodes: Needed only if no other argument shows isolated nodes at the end.

    Attributes:
        injected: In a poisoned graph, the nodes that the attack added. They come last.
    """

    _dataset: _core.Dataset
    # The attributes of the user's `Data` besides `x`, which their model is given.
    _attributes: Mapping[str, Any] = MappingProxyType({})
    injected: Indices

    def __init__(
        self,
        edges: Any,
        features: Any = None,
        labels: Any = None,
        *,
        ids: Any = None,
        edges_by: _frames.EdgesBy | None = None,
        missing_labels: Sequence[str | int] | None = None,
        splits: Iterable[Sequence[Any]] = (),
        name: str = "graph",
        num_nodes: int | None = None,
    ) -> None:
        indexes = map(_frames.get_index, (features, labels, ids))
        index = next((index for index in indexes if index is not None), None)
        labels = _frames.align_rows("labels", labels, index)
        ids = _frames.align_rows("ids", ids, index)
        schema = {"feature_names": _frames.get_feature_names(features)}
        has_rows = features is not None or labels is not None
        edges, ids, has_weights = _resolve_endpoints(
            edges, ids, index, edges_by, has_rows
        )
        rows, nodes = _convert_features(features)
        if num_nodes is not None and nodes not in (None, num_nodes):
            raise_invalid_argument(
                "features", f"has {nodes} rows, but num_nodes is {num_nodes}"
            )
        ends, nodes, weighted = _convert_edges(
            edges, num_nodes if nodes is None else nodes
        )
        if nodes is None:
            sized = (len(item) for item in (labels, ids) if hasattr(item, "__len__"))
            nodes = next(sized, int(ends.max(initial=-1)) + 1)
            _arrays.convert_indices("edges", ends, nodes)
        if not isinstance(nodes, (int, np.integer)) or nodes < 0:
            raise_invalid_argument("num_nodes", f"is {nodes!r}; give a count")
        ids = None if ids is None else _arrays.convert_names("ids", ids, nodes)
        if isinstance(ids, list) and None in ids:
            raise_invalid_argument("ids", f"has none for node {ids.index(None)}")
        parts = {
            "name": str(name),
            "nodes": nodes,
            "edges": ends,
            "weighted": weighted or has_weights,
            "schema": json.dumps(schema),
            "missing_labels": None
            if missing_labels is None
            else list(map(str, np.ravel(missing_labels))),
            "features": rows,
            "labels": None if labels is None else _arrays.convert_labels(labels, nodes),
            "ids": ids,
            "splits": [_arrays.convert_split("splits", sets, nodes) for sets in splits],
            "normalized": None,
        }
        self.__setstate__(parts | {"injected": np.arange(0)})

    @classmethod
    def _from_dataset(cls, dataset: _core.Dataset, injected: int = 0) -> Self:
        graph = cls.__new__(cls)
        graph._dataset = dataset
        graph.injected = np.arange(graph.num_nodes - injected, graph.num_nodes)
        return graph

    def __getstate__(self) -> dict[str, Any]:
        name, nodes, classes, notes = self._dataset.get_metadata()
        arcs, ids = self.edge_index.T, self._dataset.get_ids()
        return {
            "name": name,
            "nodes": nodes,
            "edges": np.ascontiguousarray(arcs[arcs[:, 0] < arcs[:, 1]]),
            "weighted": False,
            "schema": self._dataset.get_schema(),
            "features": self._dataset.get_features(),
            "labels": self.labels,
            "ids": ids and [str(item) for item in ids],
            "splits": self._dataset.get_splits(),
            "normalized": (classes, notes),
            "injected": self.injected,
            "attributes": dict(self._attributes),
        }

    def __setstate__(self, parts: dict[str, Any]) -> None:
        # A pickle from an earlier version lacks these keys, or has "tidied" for "normalized".
        defaults = {
            "schema": "{}",
            "missing_labels": None,
            "normalized": parts.get("tidied"),
        }
        self._attributes = parts.pop("attributes", {})
        self._dataset = _core.Dataset(_arrays.align_arrays(defaults | parts))
        self.injected = parts["injected"]

    def __repr__(self) -> str:
        counts = ("nodes", "edges", "features", "classes")
        summary = self.summary()
        return f"<Graph {self.name}: {', '.join(f'{summary[k]} {k}' for k in counts)}>"

    @property
    def name(self) -> str:
        """Its name in records."""
        return self._dataset.get_metadata()[0]

    @property
    def num_nodes(self) -> int:
        """The number of nodes."""
        return self._dataset.get_metadata()[1]

    @property
    def classes(self) -> list[str]:
        """The name of each class, in sorted order."""
        return self._dataset.get_metadata()[2]

    @property
    def notes(self) -> list[str]:
        """What loading merged or dropped."""
        return self._dataset.get_metadata()[3]

    @property
    def edge_index(self) -> Indices:
        """Each edge both ways, in shape [2, arcs]."""
        starts, columns = self._dataset.get_adjacency()
        return np.stack(
            [np.repeat(np.arange(self.num_nodes), np.diff(starts)), columns]
        )

    @property
    def adjacency(self) -> Any:
        """The symmetric adjacency matrix, as a SciPy CSR array."""
        from scipy.sparse import csr_array

        starts, columns = self._dataset.get_adjacency()
        ones = np.ones(len(columns), np.float32)
        return csr_array((ones, columns, starts), (self.num_nodes,) * 2)

    @property
    def features(self) -> Any:
        """A SciPy CSR array if they are mostly zeros, else a NumPy array; or None."""
        rows = self._dataset.get_features()
        if not isinstance(rows, tuple):
            return rows
        from scipy.sparse import csr_array

        starts, columns, values, width = rows
        return csr_array((values, columns, starts), (self.num_nodes, width))

    @property
    def x(self) -> Any:
        """The features as a NumPy array in any case, or None."""
        rows = self.features
        return rows.toarray() if _arrays.is_sparse(rows) else rows

    @property
    def labels(self) -> Indices:
        """Each node's index in `classes`, or -1 if it has no label."""
        return self._dataset.get_labels()

    @property
    def ids(self) -> list[int | str]:
        """The id of each node in results."""
        return self._dataset.get_ids() or list(range(self.num_nodes))

    @property
    def splits(self) -> list[tuple[Indices, ...]]:
        """The (train, validation, test) nodes of each split that came with it."""
        return [tuple(sets) for sets in self._dataset.get_splits()]

    def summary(self) -> dict[str, Any]:
        """Its counts and its hash, as `ingraft data info` gives them."""
        return json.loads(self._dataset.compute_summary())

    def replace(
        self, *, edge_index: Any = None, features: Any = None, unlabel: Any = None
    ) -> Self:
        """The same nodes with other edges or features, or without the labels of some."""
        parts, nodes = self.__getstate__(), self.num_nodes
        del parts["attributes"]
        if edge_index is not None:
            parts["edges"] = _arrays.convert_pairs(
                "edge_index", edge_index, nodes, True
            )
        if features is not None:
            parts["features"], rows = _convert_features(features)
            if np.shape(features)[1:] != np.shape(self.features)[1:]:
                parts["schema"] = "{}"
            if rows != nodes:
                raise_invalid_argument(
                    "features", f"has {rows} rows, but there are {nodes} nodes"
                )
        if unlabel is not None:
            parts["labels"][_arrays.convert_node_set("unlabel", unlabel, nodes)] = -1
        graph = type(self).__new__(type(self))
        graph.__setstate__(parts)
        return graph

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a .npz file or a directory of tables. It never replaces other content."""
        self._dataset.save_to(path)

    @classmethod
    def from_pyg(
        cls, data: Any, name: str = "graph", **settings: Unpack[GraphSettings]
    ) -> Self:
        """From PyTorch Geometric's `Data`: its `edge_index` or `adj_t`, `x`, `y` and any masks.

        `features`, `labels`, `adjacency`, `masks` and `ignore` select attributes by name, as
        they select the arrays of a `.npz` file.
        """
        graph = cls._from_dataset(
            _pyg.read_data(data, name, _convert_settings(settings))
        )
        attributes = data.to_dict().items()
        graph._attributes = {k: v for k, v in attributes if k != "x" and v is not None}
        return graph

    @classmethod
    def from_pandas(
        cls,
        edge_frame: Any,
        node_frame: Any = None,
        name: str = "graph",
        **settings: Unpack[GraphSettings],
    ) -> Self:
        """From data frames of edges and of nodes, joined by id. The rules and the keywords are
        those for tables in files."""
        converted = _convert_settings(settings)
        return cls._from_dataset(
            _frames.read_frames(name, edge_frame, node_frame, converted)
        )

    def to_pyg(self) -> Any:
        """As PyTorch Geometric's `Data`, with `y` as in `labels`, and an `injected_mask`."""
        import torch
        from torch_geometric.data import Data

        def create_mask(members: Indices) -> Any:
            return np.isin(np.arange(self.num_nodes), members)

        arrays = {"x": self.x, "edge_index": self.edge_index, "y": self.labels}
        arrays["injected_mask"] = create_mask(self.injected)
        for key, sets in zip(MASKS, zip(*self.splits)):
            masks = np.stack([create_mask(members) for members in sets], axis=1)
            arrays[key] = masks[:, 0] if len(sets) == 1 else masks
        tensors = {k: torch.from_numpy(v) for k, v in arrays.items() if v is not None}
        return Data(**tensors, num_nodes=self.num_nodes)

    @classmethod
    def from_networkx(
        cls,
        graph: Any,
        features: str | None = "x",
        label: str | None = "label",
        missing_labels: Sequence[str | int] | None = None,
    ) -> Self:
        """From NetworkX, with each node's row and class in the attributes of these names.

        Only the default names may be absent from every node.
        """

        def collect_attribute(
            argument: str, key: str | None, default: str
        ) -> list[Any] | None:
            values = [attributes.get(key) for attributes in graph.nodes.values()]
            if any(value is not None for value in values):
                return values
            if key not in (None, default):
                raise_invalid_argument(
                    argument, f"is {key!r}, but no node has that attribute"
                )
            return None

        rows, labels = (
            collect_attribute("features", features, "x"),
            collect_attribute("label", label, "label"),
        )
        for node, row in zip(graph, rows or ()):
            if row is None:
                raise_invalid_argument(
                    "features", f"is {features!r}, which node {node!r} lacks"
                )
        import networkx

        return cls(
            networkx.to_scipy_sparse_array(graph, weight=None),
            rows and _arrays.convert_floats("features", rows).reshape(len(rows), -1),
            labels,
            ids=[str(node) for node in graph],
            missing_labels=missing_labels,
            name=graph.name or "graph",
        )

    def to_networkx(self) -> Any:
        """As a NetworkX graph by `ids`, with the attributes `x`, `label` and `injected`."""
        import networkx

        graph, ids, rows = networkx.Graph(name=self.name), self.ids, self.x
        first_injected, classes = self.num_nodes - len(self.injected), self.classes
        for node, label in enumerate(self.labels):
            known = {} if rows is None else {"x": rows[node]}
            known |= {} if label < 0 else {"label": classes[label]}
            graph.add_node(ids[node], **known, injected=node >= first_injected)
        graph.add_edges_from((ids[u], ids[v]) for u, v in self.edge_index.T.tolist())
        return graph
