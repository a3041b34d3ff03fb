"""Writes one small graph in every format that ingraft reads, as NumPy and SciPy save it.

    python make.py    # with python/tests/requirements.txt installed

The graph is the one that tests/all/formats.rs builds by hand.
"""

import gzip
import os
import pickle
import shutil
import zipfile
from collections import defaultdict
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

HERE = Path(__file__).parent
EDGES = np.array([(0, 1), (1, 2), (2, 0), (2, 3), (3, 4)])
FEATURES = np.array(
    [[1, 0, 0], [0, 2, 0], [1, 0, 3], [0, 0, 0], [0, 1, 1], [5, 0, 0]], "f"
)
LABELS = np.array([0, 0, 1, 1, 2, 2])
IDS = ["Zoë", "=1+1", "007", "7", "a,b", "-x"]
SETS = np.array(["train", "test", "val", "test", "train", "test"])


class Hostile:
    def __reduce__(self):
        return os.system, ("true",)


def adjacency(edges, weights=1.0):
    return sp.csr_matrix((np.ones(len(edges)) * weights, edges.T), (6, 6))


def parts(name, matrix, index="<i4", value="<f4"):
    return {
        f"{name}_data": matrix.data.astype(value),
        f"{name}_indices": matrix.indices.astype(index),
        f"{name}_indptr": matrix.indptr.astype(index),
        f"{name}_shape": matrix.shape,
    }


def write_tables(both, sparse):
    for name in ("parquet", "scipy", "ogb/raw", "ogb/split/time"):
        (HERE / name).mkdir(parents=True, exist_ok=True)
    ends = np.array(IDS)[EDGES]
    pd.DataFrame(ends, columns=["src", "dst"]).to_parquet(
        HERE / "parquet/edges.parquet", compression="zstd"
    )
    columns = {"x": list(FEATURES), "label": LABELS * 1.0, "split": SETS}
    pd.DataFrame(columns, index=IDS).to_parquet(HERE / "parquet/nodes.parquet")

    sp.save_npz(HERE / "scipy/edges.npz", both.tocoo())
    sp.save_npz(HERE / "scipy/features.npz", sparse.tocsc())
    pd.DataFrame({"class": LABELS}).to_csv(HERE / "scipy/labels.csv")

    graph = nx.Graph()
    for name, row, label in zip(IDS, FEATURES.tolist(), LABELS.tolist()):
        graph.add_node(name, a=row[0], b=row[1], c=row[2], label=label, note="x & y")
    graph.add_edges_from(ends.tolist(), weight=1.0)
    nx.write_graphml(graph, HERE / "graph.graphml")

    for name, rows in {
        "raw/edge": EDGES,
        "raw/num-node-list": [6],
        "raw/node-feat": FEATURES,
        "raw/node-label": LABELS,
        "split/time/train": np.flatnonzero(SETS == "train"),
        "split/time/valid": np.flatnonzero(SETS == "val"),
        "split/time/test": np.flatnonzero(SETS == "test"),
    }.items():
        text = pd.DataFrame(rows).to_csv(header=False, index=False).encode()
        (HERE / f"ogb/{name}.csv.gz").write_bytes(gzip.compress(text, mtime=0))


def write_other_formats(both, sparse, masks):
    graph = nx.Graph(name="tiny")
    for name, row, label in zip(IDS, FEATURES.tolist(), LABELS.tolist()):
        graph.add_node(name, x=row, value=label, graphics={"x": 0.5, "fill": "#fff"})
    graph.add_edges_from(np.array(IDS)[EDGES].tolist(), weight=1e-5)
    nx.write_gml(graph, HERE / "graph.gml")

    scipy.io.mmwrite(
        HERE / "symmetric.mtx", both, field="pattern", symmetry="symmetric"
    )
    scipy.io.mmwrite(HERE / "general.mtx", adjacency(EDGES, 0.5), symmetry="general")
    scipy.io.mmwrite(HERE / "dense.mtx", both.toarray(), symmetry="symmetric")

    tensors = {"x": torch.tensor(FEATURES.T).T, "y": torch.tensor(LABELS)}
    tensors |= {name: torch.tensor(mask) for name, mask in masks.items()}
    data = Data(edge_index=torch.tensor(EDGES).T, name="tiny", **tensors)
    torch.save(data, HERE / "data.pt")
    adj_t = torch.tensor(both.toarray()).to_sparse_csr()
    x = torch.tensor(FEATURES).bfloat16().to_sparse()
    torch.save(
        ({"adj_t": adj_t, "x": x, "y": tensors["y"]}, None, Data), HERE / "sparse.pt"
    )

    group = sp.csc_matrix(np.eye(3)[LABELS])
    variables = {"homo": both.astype(bool), "net_rur": both, "feat": sparse}
    scipy.io.savemat(
        HERE / "renamed.mat", variables | {"group": group, "about": "text"}
    )

    nodes = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).assign(label=LABELS)
    nodes = nodes.rename_axis("id").assign(joined=pd.Timestamp("2025-05-15"))
    with pd.ExcelWriter(HERE / "graph.xlsx") as book:
        nodes.to_excel(book, sheet_name="Nodes", startrow=2, startcol=1)
        pd.DataFrame(EDGES, columns=["from", "to"]).to_excel(book, sheet_name="Edges")


def main():
    both, sparse = adjacency(np.r_[EDGES, EDGES[:, ::-1]]), sp.csr_matrix(FEATURES)
    plain = parts("adj", both) | parts("attr", sparse) | {"labels": LABELS}
    messy = adjacency(np.r_[EDGES, [(4, 4), (1, 0)]], 2)
    masks = {f"{name}_mask": SETS == name for name in ("train", "val", "test")}
    one_hot = np.eye(3, dtype="i")[LABELS]
    for name, arrays in {
        "plain": plain,
        "messy": parts("adj", messy, ">u2", ">f8")
        | {"attr_matrix": np.asfortranarray(FEATURES, "f2"), "labels": one_hot}
        | {"metadata": np.array({"ignored": True})},
        "negative_weight": plain | parts("adj", adjacency(EDGES, [1, 1, 1, -1, 1])),
        "nan_feature": plain | {"attr_data": np.r_[sparse.data[:-1], np.nan]},
        "short_labels": plain | {"labels": LABELS[:5]},
        "far_index": plain | {"adj_indices": both.indices + 2},
        "huge_shape": plain | {"adj_shape": (2**40, 2**40)},
        "hostile": plain | {"labels": np.array([Hostile()])},
        "pickled": {"adj_matrix": both, "node_attr": sparse, "node_label": LABELS},
        "geometric": {"edge_index": EDGES.T, "x": FEATURES, "y": LABELS} | masks,
        "named": plain
        | {"node_ids": IDS, "class_names": np.array(["ant", "bee", "cat"], object)}
        | {f"{name}s": mask[None] for name, mask in masks.items()},
    }.items():
        np.savez_compressed(HERE / name, **arrays)
    np.savez_compressed(
        HERE / "split", train=[4, 0], validation=np.arange(6) == 2, test=[1, 3, 5]
    )

    write_tables(both, sparse)
    write_other_formats(both, sparse, masks)

    variables = {"Network": both, "Attributes": sparse, "Label": LABELS[:, None] + 1.0}
    scipy.io.savemat(HERE / "compressed.mat", variables, do_compression=True)
    scipy.io.savemat(HERE / "dense.mat", variables | {"Attributes": FEATURES})

    test, lists = [5, 3, 4], defaultdict(list)
    for u, v in zip(*both.nonzero()):
        lists[int(u)].append(int(v))
    (directory := HERE / "planetoid").mkdir(exist_ok=True)
    (directory / "ind.tiny.test.index").write_text(
        "".join(f"{node}\n" for node in test)
    )
    objects = {"allx": sparse[:3], "ally": one_hot[:3], "graph": lists}
    for part, value in (objects | {"tx": sparse[test], "ty": one_hot[test]}).items():
        (directory / f"ind.tiny.{part}").write_bytes(pickle.dumps(value, 4))

    shutil.rmtree(directory := HERE / "reddit", ignore_errors=True)
    directory.mkdir()
    sp.save_npz(directory / "reddit_graph.npz", both.tocoo())
    np.savez(
        directory / "reddit_data.npz",
        feature=FEATURES.astype("d"),
        label=LABELS,
        node_types=[1, 1, 2, 2, 3, 3],
    )
    with zipfile.ZipFile(HERE / "reddit.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in directory.iterdir():
            archive.write(path, path.name)


if __name__ == "__main__":
    main()
