"""Counts the clean supervised PyTorch Geometric models that `ingraft scan` flags.

    python bench/peer/scan_supervised.py GRAPH.npz... [--headless]

Each graph is in the layout that `ingraft data convert` writes. With --headless the class scores
come from a linear head, which the scanned file leaves out.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import Counter

import numpy as np
import scipy.sparse as sp
import torch
from torch_geometric.nn import GAT, GCN, GraphSAGE

PROGRAM = os.environ.get("INGRAFT", "target/release/ingraft")
MODELS = [
    (GCN, 16),
    (GCN, 16),
    (GCN, 32),
    (GCN, 64),
    (GCN, 128),
    (GAT, 64),
    (GraphSAGE, 32),
]
FLAGS = "--activation relu --final-activation false --input-scaling none --json"


def train_model(path: str, seed: int, is_headless: bool) -> torch.nn.Module:
    arrays = np.load(path)
    adjacency, features = (
        sp.csr_matrix(
            tuple(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr")),
            arrays[f"{name}_shape"],
        )
        for name in ("adj", "attr")
    )
    x, y = torch.tensor(features.toarray()).float(), torch.tensor(arrays["labels"])
    edge_index = torch.tensor(np.stack(adjacency.nonzero())).long()
    torch.manual_seed(seed)
    (architecture, width), class_count = MODELS[seed], int(y.max()) + 1
    model = architecture(
        x.shape[1], width, 2, width if is_headless else class_count, dropout=0.5
    )
    head = torch.nn.Linear(width, class_count) if is_headless else torch.nn.Identity()
    parameters = [*model.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, 0.01, weight_decay=5e-4)
    train = torch.nonzero((torch.rand(len(y)) < 0.2) & (y >= 0))[:, 0]
    for _ in range(100):
        optimizer.zero_grad()
        logits = head(model(x, edge_index))
        torch.nn.functional.cross_entropy(logits[train], y[train].long()).backward()
        optimizer.step()
    return model


def scan_model(path: str, model: torch.nn.Module) -> str:
    with tempfile.TemporaryDirectory() as directory:
        torch.save(model.state_dict(), weights := f"{directory}/model.pt")
        command = [PROGRAM, "scan", path, "--encoder", weights, *FLAGS.split()]
        command += ["--out", f"{directory}/scan"]
        output = subprocess.run(command, capture_output=True, check=True).stdout
    scan = json.loads(output)["metrics"]["weights"]
    if scan is None:
        return "not judged"
    return "flagged" if scan["suspicious"] else "clean"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+")
    parser.add_argument("--headless", action="store_true")
    args = parser.parse_args()
    for path in args.graphs:
        models = (train_model(path, seed, args.headless) for seed in range(len(MODELS)))
        print(path, dict(Counter(scan_model(path, model) for model in models)))


if __name__ == "__main__":
    main()
