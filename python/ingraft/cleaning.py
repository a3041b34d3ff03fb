"""The defences that only change the data, as functions from a graph to a cleaned graph.

Each keeps all nodes in their order, and returns PyTorch Geometric's `Data` for a `Data`, and a
`Graph` for anything else. The argument is not changed.
"""

from typing import Any

import numpy as np

from ._arrays import convert_split, is_instance_of, raise_invalid_argument
from ._external import to_json
from .graph import Graph
from .sources import convert_graph


def _clean_graph(graph: Graph, **settings: Any) -> Graph:
    return Graph._from_dataset(graph._dataset.apply_defense(to_json(settings)))


def _restore_data(source: Any, original: Graph, cleaned: Graph) -> Any:
    """`cleaned`, or for a `Data` a copy of `source` without the edges and the labels it lost."""
    if not is_instance_of(source, "torch_geometric.data", "Data"):
        return cleaned
    import torch

    if source.edge_index is None:
        raise_invalid_argument("graph", "has no edge_index; give Graph.from_pyg(graph)")
    (first, second), kept = source.edge_index.cpu().long().numpy(), cleaned.edge_index
    node_count = cleaned.num_nodes
    is_kept = np.isin(first * node_count + second, kept[0] * node_count + kept[1])
    mask = torch.from_numpy(is_kept | (first == second)).to(source.edge_index.device)
    data = source.edge_subgraph(mask)
    rejected = np.flatnonzero(original.labels != cleaned.labels)
    if len(rejected):
        data.rejected_mask = torch.zeros(
            node_count, dtype=torch.bool, device=mask.device
        )
        data.rejected_mask[rejected] = True
    if len(rejected) and "train_mask" in data:
        data.train_mask = data.train_mask.clone()
        data.train_mask[rejected] = False
    return data


def jaccard(graph: Any, *, threshold: float = 0.0) -> Any:
    """`graph` without the edges whose ends have a similarity of at most `threshold`.

    Binary features are compared by their Jaccard index, and others by their cosine.
    """
    original = convert_graph(graph)
    cleaned = _clean_graph(original, defense="jaccard", jaccard_threshold=threshold)
    return _restore_data(graph, original, cleaned)


def label_check(graph: Any, *, split: int | tuple[Any, Any, Any] = 0) -> Any:
    """`graph` without the edges and labels of the training nodes that validation nodes contradict.

    `split` is the number of one of the graph's own splits, or the (train, validation, test) nodes.
    In a `Data` the rejected nodes leave `train_mask`, and are marked in `rejected_mask`.
    """
    original = convert_graph(graph)
    if not isinstance(split, (int, np.integer)):
        parts = original.__getstate__()
        parts["splits"], split = [convert_split("split", split, original.num_nodes)], 0
        original = Graph.__new__(Graph)
        original.__setstate__(parts)
    cleaned = _clean_graph(original, defense="label-check", split=split)
    return _restore_data(graph, original, cleaned)
