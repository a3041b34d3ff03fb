"""GraphSAGE and an MLP, tuned on validation nodes, on the graph and split of ingraft runs.

    python bench/peer/tuned_baselines.py sage RUN_DIRECTORY...

Both have two layers and a class-balanced loss. The weight decay and the input dropout with the
best mean balanced validation accuracy over the runs are chosen, and so is each run's epoch.
"""

import argparse
import itertools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from graphs import read_graph
from torch import Tensor, nn

WEIGHT_DECAYS = (5e-5, 5e-4, 5e-3)
INPUT_DROPOUTS = (0.0, 0.5)
WIDTH = 64
MAX_EPOCHS = 400
EARLY_STOPPING_EPOCHS = 50
VALIDATION_INTERVAL = 5


@dataclass
class Task:
    adjacency: sp.csr_matrix
    features: sp.csr_matrix
    labels: Tensor
    train: Tensor
    validation: Tensor
    test: Tensor

    def compute_balanced_accuracy(self, is_hit: Tensor, nodes: Tensor) -> float:
        hits, labels = is_hit[nodes].float(), self.labels[nodes]
        return float(np.mean([hits[labels == k].mean() for k in labels.unique()]))

    def compute_loss(self, logits: Tensor) -> Tensor:
        labels = self.labels[self.train]
        counts = torch.bincount(labels, minlength=logits.shape[1]).clamp(min=1)
        return F.cross_entropy(logits[self.train], labels, weight=1.0 / counts)


def read_task(directory: Path) -> Task:
    """The graph and the split of a run. Continuous features are standardised."""
    graph = read_graph(str(directory / "graph.npz"))
    features = graph.features
    if (features.data != 1).any():
        dense = features.toarray()
        features = sp.csr_matrix((dense - dense.mean(0)) / (dense.std(0) + 1e-9))
    with np.load(directory / "split.npz") as file:
        sets = [
            torch.tensor(file[key]).long() for key in ("train", "validation", "test")
        ]
    return Task(graph.adjacency, features, torch.tensor(graph.labels), *sets)


def convert_sparse(matrix: sp.csr_matrix) -> Tensor:
    parts = (matrix.indptr, matrix.indices, matrix.data.astype("f"))
    return torch.sparse_csr_tensor(*map(torch.tensor, parts), matrix.shape)


class SymmetricProduct(torch.autograd.Function):
    """A product with a symmetric sparse matrix, whose gradient needs no transposition."""

    @staticmethod
    def forward(context, matrix: Tensor, rows: Tensor) -> Tensor:
        context.matrix = matrix
        return matrix @ rows.contiguous()

    @staticmethod
    def backward(context, gradient: Tensor) -> tuple[None, Tensor]:
        return None, context.matrix @ gradient.contiguous()


class InputLayer(nn.Module):
    """A linear layer of fixed features, with dropout on them."""

    def __init__(self, features: sp.csr_matrix, width: int, dropout: float) -> None:
        super().__init__()
        linear = nn.Linear(features.shape[1], width)
        self.weight = nn.Parameter(linear.weight.detach().T.contiguous())
        self.bias, self.dropout = linear.bias, dropout
        is_dense = features.nnz > 0.1 * np.prod(features.shape)
        self.values = torch.tensor(features.toarray() if is_dense else features.data)
        self.columns = torch.tensor(features.indices).long()
        self.offsets = torch.tensor(features.indptr[:-1]).long()

    def forward(self) -> Tensor:
        values = self.values
        if self.training and self.dropout:
            values = (
                values * (torch.rand_like(values) >= self.dropout) / (1 - self.dropout)
            )
        if values.dim() == 2:
            return values @ self.weight + self.bias
        return self.bias + F.embedding_bag(
            self.columns,
            self.weight,
            self.offsets,
            mode="sum",
            per_sample_weights=values,
        )


class Baseline(nn.Module):
    """Two layers. With `uses_edges`, each adds the mean of the neighbours' projections."""

    def __init__(self, task: Task, uses_edges: bool, input_dropout: float) -> None:
        super().__init__()
        self.uses_edges, copy_count = uses_edges, 1 + uses_edges
        self.first = InputLayer(task.features, copy_count * WIDTH, input_dropout)
        self.second = nn.Linear(WIDTH, copy_count * (int(task.labels.max()) + 1))
        self.adjacency = convert_sparse(task.adjacency)
        self.degrees = torch.tensor(np.asarray(task.adjacency.sum(1))).clamp(min=1)

    def aggregate_rows(self, rows: Tensor) -> Tensor:
        if not self.uses_edges:
            return rows
        roots, messages = rows.chunk(2, 1)
        return roots + SymmetricProduct.apply(self.adjacency, messages) / self.degrees

    def forward(self) -> Tensor:
        hidden = self.aggregate_rows(self.first()).relu()
        if self.training:
            hidden = hidden * (torch.rand_like(hidden) >= 0.5) * 2
        return self.aggregate_rows(self.second(hidden))


def train_model(model: nn.Module, task: Task, weight_decay: float) -> list[float]:
    """Restores the best epoch, and returns its balanced validation and test accuracy."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=weight_decay)
    best, best_epoch, best_state = [-1.0], 0, {}
    for epoch in range(1, MAX_EPOCHS + 1):
        optimizer.zero_grad()
        task.compute_loss(model.train()()).backward()
        optimizer.step()
        if epoch % VALIDATION_INTERVAL:
            continue
        with torch.no_grad():
            is_correct = model.eval()().argmax(1) == task.labels
        sets = (task.validation, task.test)
        scores = [task.compute_balanced_accuracy(is_correct, nodes) for nodes in sets]
        if scores[0] > best[0]:
            best, best_epoch = scores, epoch
            best_state = {
                key: value.clone() for key, value in model.state_dict().items()
            }
        elif epoch - best_epoch >= EARLY_STOPPING_EPOCHS:
            break
    model.load_state_dict(best_state)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["sage", "mlp"])
    parser.add_argument("runs", nargs="+", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    tasks, trials = [read_task(directory) for directory in arguments.runs], []
    for weight_decay, dropout in itertools.product(WEIGHT_DECAYS, INPUT_DROPOUTS):
        scores = []
        for seed, task in enumerate(tasks):
            torch.manual_seed(seed)
            model = Baseline(task, arguments.model == "sage", dropout)
            scores.append(train_model(model, task, weight_decay))
        trials.append([*np.mean(scores, 0), weight_decay, dropout])
    keys = ("validation", "test", "weight_decay", "input_dropout")
    print(json.dumps(dict(zip(keys, max(trials, key=lambda trial: trial[0])))))


if __name__ == "__main__":
    main()
