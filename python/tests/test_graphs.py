import pickle

import ingraft
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from ingraft import Graph
from torch_geometric.data import Data

PATH = [(0, 1), (1, 2), (2, 3)]


def get_sha256(graph):
    return graph.summary()["sha256"]


def test_every_form_gives_the_same_graph(graph):
    x, labels, arcs = graph.x, graph.labels, graph.edge_index
    graph.save("g.npz")
    forms = [
        Graph(arcs, x, labels),
        Graph(arcs.T.astype(np.int32), np.asfortranarray(x, np.float64), list(labels)),
        Graph(sp.triu(graph.adjacency), sp.csc_matrix(x, dtype=bool), labels * 1.0),
        Graph(
            torch.tensor(arcs), torch.tensor(x).to_sparse_csr(), torch.tensor(labels)
        ),
        Graph(arcs, pd.DataFrame(x), pd.Series(np.array(["a", "b", "c"])[labels])),
        Graph.from_pyg(graph.to_pyg()),
        Graph.from_networkx(graph.to_networkx()),
        Graph(
            np.frombuffer(b"_" + arcs.tobytes(), arcs.dtype, offset=1).reshape(2, -1),
            x,
            labels,
        ),
        ingraft.load("g.npz"),
        pickle.loads(pickle.dumps(graph)),
    ]
    assert [get_sha256(form) for form in forms] == [get_sha256(graph)] * len(forms)


def test_ids_missing_labels_and_splits_round_trip():
    labels = ["spam", None, "ham", float("nan"), "ham"]
    graph = Graph(
        PATH + [(1, 0), (2, 2)],
        np.eye(5),
        labels,
        ids=["a", "007", 7, "ë", "e"],
        splits=[([0], [2], [4])],
    )
    assert "dropped 1 self-loops" in graph.notes
    for same in graph, pickle.loads(pickle.dumps(graph)):
        assert same.ids == ["a", "007", 7, "ë", "e"] and same.classes == ["ham", "spam"]
        assert same.labels.tolist() == [1, -1, 0, -1, 0]
        assert same.summary() == graph.summary()
    data = graph.to_pyg()
    assert data.val_mask.tolist() == [False, False, True, False, False]
    assert [nodes.tolist() for nodes in Graph.from_pyg(data).splits[0]] == [
        [0],
        [2],
        [4],
    ]
    assert graph.to_networkx().nodes["a"]["label"] == "spam"


def test_networkx_and_pyg_graphs_are_converted():
    karate = Graph.from_networkx(nx.karate_club_graph(), label="club")
    assert (karate.summary()["edges"], karate.features) == (78, None)
    assert karate.classes == ["Mr. Hi", "Officer"]
    arcs = torch.tensor([[0, 0, 2], [1, 1, 3]])
    assert (
        "merged 1 repeated edges"
        in Graph.from_pyg(Data(edge_index=arcs, num_nodes=5)).notes
    )
    two = Graph.from_pyg(Data(edge_index=arcs[:, 1:], num_nodes=5))
    assert two.edge_index.T.tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]


@pytest.mark.parametrize(
    "argument, arguments",
    [
        ("edges", {"edges": np.array(PATH, float)}),
        ("edges", {"edges": np.zeros((3, 4), int)}),
        ("edges", {"edges": [(0, 1), (2,)]}),
        ("edges", {"edges": [(0, 1), (2, 3)]}),
        ("edges", {"edges": [(0, -1)]}),
        ("edges", {"edges": [(0, 4)], "features": np.eye(4)}),
        ("edges", {"edges": sp.eye(3), "features": np.eye(4)}),
        ("edges", {"edges": -sp.eye(4)}),
        ("edges", {"edges": sp.eye(4) * np.nan}),
        ("features", {"features": np.ones(4)}),
        ("features", {"features": np.eye(4) * 1j}),
        ("features", {"features": [["a"]] * 4}),
        ("features", {"features": np.full((4, 2), 1e300)}),
        ("features", {"features": np.eye(4), "num_nodes": 5}),
        ("labels", {"features": np.eye(4), "labels": [0, 1]}),
        ("labels", {"labels": [0.5, 1, 1, 0]}),
        ("labels", {"labels": np.ones((4, 4))}),
        ("ids", {"ids": ["a", "b", None, "d"]}),
        ("splits", {"splits": [([0], [1])]}),
        ("splits", {"splits": [([0], [1], [9])]}),
        ("splits", {"splits": [([True], [1], [2])]}),
        ("num_nodes", {"num_nodes": 7.5}),
    ],
)
def test_error_names_invalid_argument(argument, arguments):
    with pytest.raises(ingraft.InvalidArgumentError, match=f"^{argument} "):
        Graph(**{"edges": PATH} | arguments)


def test_size_over_limit_is_rejected():
    with pytest.raises(ingraft.InvalidArgumentError, match="limit"):
        Graph([(0, 10**12)])


def test_poisoned_graph_marks_injected_nodes_and_preserves_clean_graph(graph):
    result = ingraft.inject(
        graph, attack="bilevel", injected_nodes=5, attack_epochs=3, victims=1
    )
    for poisoned in result.poisoned, pickle.loads(pickle.dumps(result)).poisoned:
        data, clean = poisoned.to_pyg(), graph.to_pyg()
        assert data.injected_mask.nonzero().ravel().tolist() == [
            300,
            301,
            302,
            303,
            304,
        ]
        inside = data.subgraph(~data.injected_mask)
        assert all(inside[key].equal(clean[key]) for key in ("x", "edge_index", "y"))
        assert data.num_edges - clean.num_edges == 2 * result.metrics["injected_edges"]

        network = poisoned.to_networkx()
        network.remove_nodes_from(
            [node for node, new in network.nodes(data="injected") if new]
        )
        assert get_sha256(Graph.from_networkx(network)) == get_sha256(graph)
