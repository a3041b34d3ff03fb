"""Objects and files of other libraries that a reader could misread."""

import gzip
import pickle
import zipfile
from pathlib import Path

import dask.dataframe as dd
import ingraft
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import torch
import torch_geometric.transforms as T
from ingraft import Graph
from torch_geometric.data import Data

EDGES = np.array([(1, 0), (1, 2), (2, 3), (3, 4), (0, 5)])
X = np.array([[1, 0], [0, 2], [3, 0.5], [0, 0], [-4, 1], [5, 0]], np.float32)
Y = np.array([0, 1, 2, 0, 1, 2])
SHUFFLED = [4, 2, 0, 5, 1, 3]
EDGE_FRAME = pd.DataFrame(EDGES, columns=["source", "target"])
NODE_FRAME = pd.DataFrame({"id": range(6), "a": X[:, 0], "b": X[:, 1], "label": Y})


def assert_expected_graph(graph, labels=Y):
    ids = np.array(graph.ids)
    edges = {frozenset(edge) for edge in ids[graph.edge_index.T].tolist()}
    assert edges == set(map(frozenset, EDGES.tolist()))
    assert np.array_equal(graph.x, X[ids]) and np.array_equal(graph.labels, labels[ids])


def create_data(**attributes):
    tensors = {"x": X, "y": Y, "edge_index": EDGES.T} | attributes
    return Data(**{k: torch.as_tensor(v) for k, v in tensors.items() if v is not None})


def test_minus_100_is_unlabelled():
    known = np.arange(6) < 4
    labels = np.where(known, Y, -100)
    np.savez("g.npz", edges=EDGES, x=X, y=labels)
    for graph in Graph(EDGES, X, labels), ingraft.load("g.npz"):
        assert_expected_graph(graph, np.where(known, Y, -1))
    assert Graph(EDGES, X, labels, missing_labels=[]).classes == ["-100", "0", "1", "2"]


def test_missing_labels_may_be_one_word():
    labels = ["a", "b", "unknown"] * 2
    with pytest.raises(ingraft.InvalidArgumentError, match="missing_labels"):
        Graph(EDGES, X, labels)
    assert Graph(EDGES, X, labels, missing_labels="unknown").classes == ["a", "b"]


def test_frames_are_joined_by_id():
    frame = NODE_FRAME.iloc[SHUFFLED]
    indexed, renumbered = frame.set_index("id"), frame.reset_index(drop=True)
    for graph in [
        Graph(EDGE_FRAME, frame[["a", "b"]], frame.label, ids=frame.id),
        Graph(EDGE_FRAME, X[SHUFFLED], Y[SHUFFLED], ids=renumbered.id),
        Graph(
            EDGE_FRAME.assign(weight=2).iloc[:, ::-1],
            indexed[["a", "b"]],
            indexed.label[::-1],
        ),
        Graph(EDGES, X[SHUFFLED], Y[SHUFFLED], ids=SHUFFLED, edges_by="id"),
        Graph.from_pandas(EDGE_FRAME, frame),
        Graph.from_pandas(EDGE_FRAME, indexed.assign(age=pd.Timedelta(days=3))),
        Graph.from_pandas(
            EDGE_FRAME, pd.DataFrame({"id": range(6), "x": list(X), "y": Y})
        ),
    ]:
        assert_expected_graph(graph)
    with pytest.raises(ingraft.InvalidArgumentError, match="edges_by"):
        Graph(EDGES, X[SHUFFLED], ids=SHUFFLED)
    with pytest.raises(ingraft.InvalidArgumentError, match="holds 5, which is no node"):
        Graph(EDGE_FRAME, X, ids=[0, 1, 2, 3, 4, 9])
    assert Graph([("a", "b"), ("b", "c"), ("c", "d")]).ids == ["a", "b", "c", "d"]


def test_frame_dtypes_and_one_hot_labels_are_read():
    arrow = NODE_FRAME.convert_dtypes(dtype_backend="pyarrow")
    edges = EDGE_FRAME.convert_dtypes(dtype_backend="pyarrow")
    assert_expected_graph(Graph(edges, arrow[["a", "b"]], arrow.label))
    assert_expected_graph(Graph(EDGES, X, np.eye(3)[Y]))
    colors = pd.Series(["red", "blue", "red"] * 2)
    dummies = pd.get_dummies(pd.DataFrame({"a": X[:, 0], "color": colors}))
    graph = Graph(EDGES, dummies, pd.get_dummies(colors))
    assert graph.x[4].tolist() == [-4, 1, 0] and graph.classes == ["blue", "red"]
    assert graph.summary()["feature_names"] == ["a", "color_blue", "color_red"]
    assert pickle.loads(pickle.dumps(graph)).summary() == graph.summary()


def test_data_variants_are_read():
    adj_t = torch.tensor(Graph(EDGES).adjacency.toarray()).to_sparse()
    assert_expected_graph(Graph.from_pyg(create_data(edge_index=None, adj_t=adj_t)))
    assert_expected_graph(Graph.from_pyg(create_data(y=np.eye(3)[Y])))
    for masks in [
        {"train_mask": [0, 1], "val_mask": [2, 3], "test_mask": [4, 5]},
        {"train_mask": np.arange(6) < 2, "test_mask": np.arange(6) > 3},
    ]:
        [sets] = Graph.from_pyg(create_data(**masks)).splits
        assert [nodes.tolist() for nodes in sets] == [[0, 1], [2, 3], [4, 5]]
    [sets] = Graph.from_pyg(create_data(train_idx=[0, 1, 2, 3], test_idx=[4, 5])).splits
    assert list(map(len, sets)) == [3, 1, 2] and sorted(np.concatenate(sets)) == [
        *range(6)
    ]


def test_unused_array_that_fits_a_role_is_an_error():
    for flag, arrays, name in [
        ("features", {"bow": X, "y": Y}, "bow"),
        ("labels", {"x": X, "community": Y}, "community"),
    ]:
        np.savez("g.npz", edges=EDGES, **arrays)
        with pytest.raises(ingraft.FileError, match=f"{name} is unused.*with {flag}"):
            ingraft.load("g.npz")
        assert_expected_graph(ingraft.load("g.npz", **{flag: name}))
        assert (
            f"ignored array {name} of g.npz"
            in ingraft.load("g.npz", ignore=[name]).notes
        )
    data = create_data(fit=np.arange(6) < 2, holdout=np.arange(6) > 3)
    with pytest.raises(ingraft.InvalidArgumentError, match="masks"):
        Graph.from_pyg(data)
    assert Graph.from_pyg(data, masks=["fit", "none", "holdout"]).splits[0][
        2
    ].tolist() == [4, 5]


@pytest.mark.parametrize(
    "nodes",
    [
        NODE_FRAME.set_index("id"),
        NODE_FRAME.iloc[SHUFFLED].set_index("id"),
        NODE_FRAME.iloc[SHUFFLED]
        .reset_index(drop=True)
        .rename(columns={"id": "paper"})
        .sort_values("a"),
        pd.DataFrame({"id": range(6), "x": list(X), "y": Y}),
    ],
)
def test_parquet_is_read_with_pandas_metadata(nodes):
    times = {"seen": np.datetime64("2025-05-15", "ns"), "age": pd.Timedelta(days=3)}
    nodes.assign(**times).to_parquet("nodes.parquet")
    pd.concat(
        [EDGE_FRAME[:1], EDGE_FRAME], ignore_index=True
    ).drop_duplicates().to_parquet("edges.parquet")
    assert_expected_graph(graph := ingraft.load("."))
    assert any("seen / age" in note and "dates" in note for note in graph.notes)


def test_dask_directories_are_read():
    dd.from_pandas(EDGE_FRAME, npartitions=3).to_parquet("edges")
    dd.from_pandas(NODE_FRAME, npartitions=2).to_parquet("nodes.parquet")
    assert_expected_graph(ingraft.load("."))
    assert_expected_graph(ingraft.load("edges", nodes="nodes.parquet"))


def test_graphml_with_mixed_types_and_drawing_attributes():
    network = nx.Graph(EDGES.tolist())
    for node, (a, b) in enumerate(X.tolist()):
        drawing = dict.fromkeys(["r", "g", "b", "x", "y", "size"], int(Y[node]))
        values = {"f1": a, "f2": int(b) if b.is_integer() else b, "role": int(Y[node])}
        network.add_node(node, label=f"Node {node}", **values, **drawing)
    nx.write_graphml(network, "g.graphml")
    assert_expected_graph(ingraft.load("g.graphml", label_column="role"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_planetoid_pickles_of_each_protocol(protocol):
    neighbours = {
        np.int64(node): list(EDGES[EDGES[:, 0] == node, 1]) for node in range(6)
    }
    one_hot = np.eye(3)[Y]
    parts = {
        "allx": sp.csr_array(X[:4]),
        "tx": sp.csr_matrix(X[4:]),
        "graph": neighbours,
    }
    parts |= {
        "ally": one_hot[:4],
        "ty": np.asfortranarray(one_hot[4:]),
        "y": one_hot[:3],
    }
    for part, value in parts.items():
        Path(f"ind.g.{part}").write_bytes(pickle.dumps(value, protocol))
    Path("ind.g.test.index").write_text("4\n5\n")
    assert_expected_graph(graph := ingraft.load("."))
    assert [nodes.tolist() for nodes in graph.splits[0]] == [[0, 1, 2], [3], [4, 5]]


@pytest.mark.parametrize("marker", ["", '""', "nan"])
def test_ogb_labels_may_be_missing(marker):
    tables = {"edge": EDGES, "node-feat": X, "num-node-list": [6]}
    texts = {
        k: pd.DataFrame(v).to_csv(header=False, index=False) for k, v in tables.items()
    }
    texts["node-label"] = f"0.0\n{marker}\n2.0\n0.0\n1.0\n{marker}\n"
    for name, text in texts.items():
        Path(f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    assert_expected_graph(ingraft.load("."), np.array([0, -1, 2, 0, 1, -1]))


def test_matlab_logical_sparse_matrix():
    adjacency = Graph(EDGES).adjacency.astype(bool)
    scipy.io.savemat("g.mat", {"A": adjacency, "X": X, "y": Y})
    # MATLAB tags the 10 bytes as doubles, where SciPy tags them as bytes.
    content, data = Path("g.mat").read_bytes(), b"\0\0\0\x0a\0\0\0" + b"\1" * 10
    assert content.count(b"\2" + data) == 1
    Path("g.mat").write_bytes(content.replace(b"\2" + data, b"\x09" + data))
    assert_expected_graph(ingraft.load("g.mat"))


def test_shifted_features_match_normalize_features():
    np.savez("g.npz", edges=EDGES, x=X, y=Y)
    shifted = ingraft.load("g.npz", shift_features=True).x
    row_sums = np.abs(shifted).sum(axis=1, keepdims=True).clip(min=1)
    assert np.allclose(shifted / row_sums, T.NormalizeFeatures()(create_data()).x)
    result = ingraft.train(
        Graph(EDGES, X), shift_features=True, epochs=1, progress=False
    )
    assert np.array_equal(result.graph.x, shifted)


def test_archives_workbooks_and_dotted_names():
    EDGE_FRAME.to_csv("edges.csv.zip", index=False)
    NODE_FRAME.to_excel("nodes.xlsx", index=False)
    assert_expected_graph(ingraft.load("edges.csv.zip", nodes="nodes.xlsx"))
    with zipfile.ZipFile("adj_0.05.zip", "w") as archive:
        archive.writestr("export/edges.csv", EDGE_FRAME.to_csv())
        archive.writestr("export/nodes.csv", NODE_FRAME.to_csv())
    assert_expected_graph(graph := ingraft.load("adj_0.05.zip"))
    sp.save_npz("adj_0.05.npz", graph.adjacency)
    assert graph.name == ingraft.load("adj_0.05.npz").name == "adj_0.05"
