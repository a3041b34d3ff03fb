"""One graph, written by other libraries with random options, is read back or refused."""

import pickle
import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import ingraft
import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

NODE_COUNT = 24
TRIAL_COUNT = 400
ID_STYLES = {
    "index": lambda node: node,
    "from one": lambda node: node + 1,
    "sparse": lambda node: 1000 + 7 * node,
    "long": lambda node: 10**14 + node,
    "text": lambda node: f"user_{node:03}",
    "spaced": lambda node: f"Zoë, no {node}",
}


@dataclass
class Source:
    edges: np.ndarray
    features: np.ndarray
    labels: np.ndarray

    def build_adjacency(self, rng):
        weights = np.ones(
            len(self.edges), rng.choice([bool, np.int8, np.float32, float])
        )
        matrix = sp.coo_array((weights, self.edges.T), (NODE_COUNT, NODE_COUNT))
        return rng.choice([matrix, matrix + matrix.T]).asformat(
            rng.choice(["csr", "csc", "coo"])
        )


def create_source(seed):
    rng = np.random.default_rng(seed)
    network = nx.connected_watts_strogatz_graph(NODE_COUNT, 4, 0.5, seed=seed)
    edges = rng.permutation(NODE_COUNT)[np.array(network.edges)]
    features = rng.integers(-40, 400, (NODE_COUNT, 3)) / 4
    return Source(edges, features, rng.permutation(NODE_COUNT) % 3)


def draw_ids(rng):
    return list(map(rng.choice(list(ID_STYLES.values())), range(NODE_COUNT)))


def write_frame(frame, stem, rng, options):
    """Writes `frame` in a random format, and returns the path."""
    suffix = rng.choice(["csv", "csv", "csv", "csv.gz", "csv.zip", "parquet", "xlsx"])
    path = Path(f"{stem}.{suffix}")
    if suffix == "parquet":
        frame.rename(columns=str).to_parquet(path, index=options["index"] and None)
    elif suffix == "xlsx":
        frame.to_excel(path, **options)
    else:
        separator = rng.choice(",,;\t| ")
        decimal = rng.choice(".,") if separator == ";" else "."
        frame.to_csv(
            path,
            sep=separator,
            decimal=decimal,
            quoting=rng.choice([0, 0, 1, 2]),
            **options,
        )
    return path


def write_pandas(source, rng):
    ids = draw_ids(rng)
    names = rng.choice(
        [["source", "target"], ["src_id", "dst_id"], ["user", "friend"], [0, 1]]
    )
    edges = pd.DataFrame([[ids[u], ids[v]] for u, v in source.edges], columns=names)
    edges = rng.choice(
        [edges, edges.sample(frac=1, random_state=1), edges.sort_values(names)]
    )
    if rng.random() < 0.3:
        edges["weight"] = 0.5
    id_name = rng.choice(["id", "node_id", "paper"])
    features = source.features.astype(rng.choice([np.float32, float]))
    nodes = pd.DataFrame(features, columns=["f1", "f2", "f3"])
    nodes.insert(0, id_name, ids)
    labels = rng.choice(
        [source.labels, source.labels * 1.0, np.array(list("abc"))[source.labels]]
    )
    nodes.insert(rng.choice([1, 4]), rng.choice(["label", "class", "y"]), labels)
    if rng.random() < 0.5:
        nodes = nodes.sample(frac=1, random_state=2).reset_index(
            drop=rng.random() < 0.7
        )
    has_index = rng.random() < 0.5
    if has_index and rng.random() < 0.4:
        nodes = nodes.set_index(id_name)
    options = {"index": rng.random() < 0.3, "header": rng.random() < 0.85}
    edge_path = write_frame(edges, "edges", rng, options)
    options = {"index": has_index, "header": rng.random() < 0.95}
    return edge_path, {"nodes": write_frame(nodes, "nodes", rng, options)}, ids


def draw_labels(source, rng):
    labels = source.labels
    return rng.choice(
        [labels, labels[:, None] * 1.0, np.eye(3)[labels], labels.astype(np.uint8)]
    )


def write_numpy(source, rng):
    edges = source.edges.astype(rng.choice([np.int32, np.int64, np.uint16, float]))
    name, edges = rng.choice(
        [
            ("edges", edges),
            ("edge_index", edges.T),
            ("adj", source.build_adjacency(rng).toarray()),
        ]
    )
    features = np.asarray(
        source.features, rng.choice(["f2", "f4", ">f8"]), rng.choice("CF")
    )
    arrays = {name: edges, rng.choice(["x", "feat", "features"]): features}
    arrays[rng.choice(["y", "labels"])] = draw_labels(source, rng)
    layout = rng.choice(["npz", "npy", "txt"])
    if layout == "npz":
        rng.choice([np.savez, np.savez_compressed])("graph.npz", **arrays)
        return "graph.npz", {}, None
    for key, array in arrays.items():
        if layout == "npy":
            np.save(key, array)
        else:
            array = array.T if key == "edge_index" else array
            array = source.labels if key in ("y", "labels") else array
            np.savetxt(
                f"{key}.txt", array, rng.choice(["%.18e", "%g"]), rng.choice(" ,\t")
            )
    return ".", {}, None


def write_scipy(source, rng):
    adjacency, labels = source.build_adjacency(rng), draw_labels(source, rng)
    features = rng.choice([source.features, sp.csr_array(source.features)])
    layout = rng.choice(["mat", "mtx", "npz", "pickle"])
    if layout == "mat":
        names = rng.choice(
            [["Network", "Attributes", "Label"], ["A", "X", "gnd"], ["W", "fea", "y"]]
        )
        variables = dict(zip(names, [adjacency, features, labels]))
        scipy.io.savemat("graph.mat", variables, do_compression=rng.random() < 0.5)
        return "graph.mat", {}, None
    if layout == "pickle":
        np.savez(
            "graph.npz", adj_matrix=adjacency, node_attr=features, node_label=labels
        )
        return "graph.npz", {}, None
    if layout == "mtx":
        scipy.io.mmwrite("adjacency.mtx", adjacency.astype(float))
        scipy.io.mmwrite("features.mtx", features)
    else:
        sp.save_npz("adjacency.npz", adjacency)
        sp.save_npz("features.npz", sp.coo_array(features))
    np.save("labels.npy", labels)
    return ".", {}, None


def write_networkx(source, rng):
    ids, network = draw_ids(rng), rng.choice([nx.Graph, nx.DiGraph, nx.MultiGraph])()
    for node in rng.sample(range(NODE_COUNT), NODE_COUNT):
        values = [
            int(x) if x.is_integer() else x for x in source.features[node].tolist()
        ]
        attributes = dict(zip(["f1", "f2", "f3"], values)) | {
            "class": int(source.labels[node])
        }
        network.add_node(ids[node], **attributes)
    attributes = rng.choice([{}, {"weight": 2.5}])
    network.add_edges_from([(ids[u], ids[v]) for u, v in source.edges], **attributes)
    layout = rng.choice(["graphml", "gml", "edgelist", "adjlist", "csv"])
    path = f"graph.{layout}"
    if layout in ("graphml", "gml"):
        getattr(nx, f"write_{layout}")(network, path)
        return path, {}, ids
    separator = "\t" if " " in str(ids[0]) else rng.choice(" ,\t")
    if layout == "edgelist":
        nx.write_edgelist(network, path, delimiter=separator, data=rng.random() < 0.5)
    elif layout == "adjlist":
        nx.write_adjlist(network, path, delimiter=separator)
    else:
        nx.to_pandas_adjacency(network).to_csv(path)
    pd.DataFrame.from_dict(dict(network.nodes), orient="index").to_csv("nodes.csv")
    return path, {"nodes": "nodes.csv"}, ids


def write_pyg(source, rng):
    x = torch.tensor(
        source.features, dtype=rng.choice([torch.half, torch.float, torch.double])
    )
    data = Data(
        x=rng.choice([x, x.to_sparse()]), y=torch.tensor(draw_labels(source, rng))
    )
    if rng.random() < 0.7:
        data.edge_index = torch.tensor(source.edges).T
    else:
        data.adj_t = (
            torch.tensor(source.build_adjacency(rng).toarray()).float().to_sparse()
        )
    protocol = rng.choice([2, 4, pickle.HIGHEST_PROTOCOL])
    torch.save(rng.choice([data, data.to_dict()]), "graph.pt", pickle_protocol=protocol)
    return "graph.pt", {}, None


def is_same_graph(graph, source, ids):
    index_of = {
        node_id: index for index, node_id in enumerate(ids or range(NODE_COUNT))
    }
    if set(graph.ids) != set(index_of):
        return False
    order = np.array([index_of[node_id] for node_id in graph.ids])
    edges = [
        set(map(frozenset, e.tolist()))
        for e in (order[graph.edge_index.T], source.edges)
    ]
    return (
        edges[0] == edges[1]
        and np.array_equal(graph.x, source.features[order])
        and np.array_equal(graph.labels, source.labels[order])
    )


def test_exported_graph_is_read_back_or_refused_with_a_flag(tmp_path, monkeypatch):
    writers = [write_pandas] * 4 + [write_numpy, write_scipy, write_networkx, write_pyg]
    outcomes, failures = Counter(), []
    for seed in range(TRIAL_COUNT):
        (directory := tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(directory)
        source, write = create_source(seed), writers[seed % len(writers)]
        path, settings, ids = write(source, random.Random(seed))
        try:
            graph = ingraft.load(path, progress=False, **settings)
        except ingraft.IngraftError as error:
            outcomes["refused"] += 1
            flags = ("header", "_column", "edge_format", "decimal_mark", "separator")
            if not any(flag in str(error) for flag in flags):
                failures.append(f"{directory}: {error}")
            print(seed, error)
            continue
        outcomes["read"] += 1
        if not is_same_graph(graph, source, ids):
            failures.append(f"{directory}: misread as {graph}")
    print(outcomes)
    assert not failures, "\n".join(failures)
    assert outcomes["read"] >= 0.9 * TRIAL_COUNT
