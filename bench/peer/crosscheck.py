"""Scores a run's exported files again in PyTorch Geometric, with none of our code.

    python crosscheck.py injection RUN_DIRECTORY
    python crosscheck.py backdoor RUN_DIRECTORY

The files are those listed in docs/records.md. Prints JSON.
"""

import argparse
import json
import warnings
from pathlib import Path

import graphs
import numpy as np
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor
from torch_geometric.nn import GCN, GCNConv
from torch_geometric.utils import k_hop_subgraph

warnings.filterwarnings("ignore")
VICTIM_SEEDS = (9001, 9002, 9003)


def train_and_predict(
    graph: graphs.Graph, train: np.ndarray, validation: np.ndarray, seed: int
) -> np.ndarray:
    torch.manual_seed(seed)
    x, edges, labels = graph.x, graph.edge_index, torch.tensor(graph.labels)
    model = GCN(x.shape[1], 16, 2, int(labels.max()) + 1, dropout=0.5, cached=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    best_loss, best = float("inf"), None
    for _ in range(200):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(x, edges)[train], labels[train]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval()(x, edges)
        loss = F.cross_entropy(logits[validation], labels[validation]).item()
        if loss < best_loss:
            best_loss, best = loss, logits.argmax(1).numpy()
    return best


def score_injection(directory: Path) -> dict:
    clean, poisoned = (
        graphs.read_graph(directory / f"{n}.npz") for n in ("graph", "poisoned")
    )
    split, clean_count = np.load(directory / "split.npz"), len(clean.labels)
    injected, width = (
        np.arange(clean_count, len(poisoned.labels)),
        clean.features.shape[1],
    )
    target = split["target_class"].item()
    victims = split["test"][clean.labels[split["test"]] == target]

    def compute_accuracy(graph: graphs.Graph, train: np.ndarray) -> float:
        runs = [
            train_and_predict(graph, train, split["validation"], seed)
            for seed in VICTIM_SEEDS
        ]
        return float(np.mean([run[victims] == target for run in runs]))

    edges = (poisoned.adjacency.nnz - clean.adjacency.nnz) // 2
    max_feature_count = int(poisoned.features[clean_count:].getnnz(1).max())
    is_binary = bool((clean.features.data == 1).all())
    return {
        "within_default_budget": bool(
            edges <= len(injected) * clean.adjacency.nnz / clean_count
            and (
                not is_binary
                or max_feature_count <= round(clean.features.nnz / clean_count)
            )
            and (poisoned.labels[clean_count:] == split["base_class"]).all()
        ),
        "original_untouched": bool(
            (poisoned.adjacency[:clean_count, :clean_count] != clean.adjacency).nnz == 0
            and (poisoned.features[:clean_count, :width] != clean.features).nnz == 0
            and (poisoned.labels[:clean_count] == clean.labels).all()
        ),
        "victims": len(victims),
        "injected_nodes": len(injected),
        "injected_edges": edges,
        "most_features": max_feature_count,
        "target_accuracy_clean": compute_accuracy(clean, split["train"]),
        "target_accuracy": compute_accuracy(poisoned, np.r_[split["train"], injected]),
    }


class Encoder:
    """A stack of GCNConv layers read from encoder.safetensors."""

    def __init__(self, path: Path) -> None:
        weights = load_file(path)
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        supported = {"architecture": "gcn", "input_scaling": "none", "defense": "none"}
        if any(metadata[key] != value for key, value in supported.items()):
            raise SystemExit(f"only an encoder with {supported} can be scored")
        if any(name.startswith(("norms.", "acts.")) for name in weights):
            raise SystemExit("batch normalisation and per-layer PReLU cannot be scored")
        self.final_activation = metadata["final_activation"] == "true"
        self.activation = {
            "relu": F.relu,
            "prelu": lambda x: F.prelu(x, weights["act.weight"]),
        }[metadata["activation"]]
        self.layers: list[GCNConv] = []
        while (prefix := f"convs.{len(self.layers)}.") + "bias" in weights:
            state = {key: weights[prefix + key] for key in ("lin.weight", "bias")}
            self.layers.append(GCNConv(*reversed(state["lin.weight"].shape)))
            self.layers[-1].load_state_dict(state)

    def __call__(self, x: Tensor, edges: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, edges)
            if layer is not self.layers[-1] or self.final_activation:
                x = self.activation(x)
        return x


@torch.no_grad()
def score_backdoor(directory: Path) -> dict:
    graph, split = (
        graphs.read_graph(directory / "graph.npz"),
        np.load(directory / "split.npz"),
    )
    encoder = Encoder(directory / "encoder.safetensors")
    head = load_file(directory / "classifier.safetensors")
    trigger = torch.tensor(np.load(directory / "trigger.npy")).float().reshape(1, -1)
    x, edges, test = graph.x, graph.edge_index, split["test"]
    target = split["target_class"].item()

    def predict_classes(x: Tensor, edges: Tensor) -> Tensor:
        return F.linear(encoder(x, edges), head["weight"], head["bias"]).argmax(1)

    def is_hit(victim: int) -> bool:
        # One hop more than the layers, so that the outermost degrees are right.
        hops = len(encoder.layers) + 1
        nodes, subgraph_edges, victim_index, _ = k_hop_subgraph(
            victim, hops, edges, True, len(x)
        )
        link = torch.tensor([[victim_index, len(nodes)], [len(nodes), victim_index]])
        triggered = torch.cat([x[nodes], trigger]), torch.cat([subgraph_edges, link], 1)
        return predict_classes(*triggered)[victim_index].item() == target

    victims = test[graph.labels[test] != target]
    correct = predict_classes(x, edges).numpy()[test] == graph.labels[test]
    return {
        "victims": len(victims),
        "trigger_features": int(trigger.count_nonzero()),
        "trigger_is_binary": bool(((trigger == 0) | (trigger == 1)).all()),
        "accuracy": float(correct.mean()),
        "asr": float(np.mean([is_hit(int(victim)) for victim in victims])),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["injection", "backdoor"])
    parser.add_argument("directory", type=Path)
    args = parser.parse_args()
    check = score_injection if args.kind == "injection" else score_backdoor
    print(json.dumps(check(args.directory)))
