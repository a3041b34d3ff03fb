"""Node-aware bi-smoothing (Lai, Zhu, Pan and Zhou, IEEE S&P 2024) against evasion.

    python bench/peer/bi_smoothing.py RUN_DIRECTORY...

Each edge is deleted with probability p_e, and all edges of each node with probability p_n. A
two-layer GraphSAGE is trained under this noise, and predicts by majority over the samples. New nodes
with E edges in all are isolated with probability at least p = (1 - (1 - p_e) (1 - p_n)^2)^E, which
is that of E nodes with one edge each. A node is certified if p (p_A - p_B + 1) > 1, with
Clopper-Pearson bounds on the probabilities of its top two classes.

For each E the noise with the best certified balanced accuracy on validation nodes is reported. The
times are CPU seconds for that one noise level.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from scipy import stats
from torch import Tensor, nn
from tuned_baselines import WIDTH, InputLayer, Task, read_task, train_model

# (p_e, p_n). The last is the paper's default, and the others keep more of the graph.
NOISE_LEVELS = ((0.0, 0.5), (0.5, 0.5), (0.5, 0.7), (0.8, 0.9))
EDGE_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)
ALPHA = 0.01
WEIGHT_DECAY = 5e-3
INPUT_DROPOUT = 0.5


class SmoothedSage(nn.Module):
    """GraphSAGE, since its root weight classifies the many nodes that the noise isolates."""

    def __init__(self, task: Task, noise: tuple[float, float]) -> None:
        super().__init__()
        self.first = InputLayer(task.features, 2 * WIDTH, INPUT_DROPOUT)
        self.second = nn.Linear(WIDTH, 2 * (int(task.labels.max()) + 1))
        self.edges = torch.tensor(np.vstack(sp.triu(task.adjacency).nonzero())).long()
        self.noise, self.node_count = noise, len(task.labels)

    def draw_arcs(self) -> Tensor:
        is_present = torch.rand(self.node_count) >= self.noise[1]
        edges = self.edges[:, torch.rand(self.edges.shape[1]) >= self.noise[0]]
        edges = edges[:, is_present[edges].all(0)]
        return torch.cat([edges, edges.flip(0)], 1)

    def classify_rows(self, projections: Tensor, arcs: Tensor) -> Tensor:
        """The logits of the nodes whose first-layer `projections` are given."""
        degrees = torch.bincount(arcs[0], minlength=len(projections))[arcs[0], None]

        def aggregate_rows(rows: Tensor) -> Tensor:
            roots, messages = rows.chunk(2, 1)
            return roots.index_add(0, arcs[0], messages[arcs[1]] / degrees)

        hidden = aggregate_rows(projections).relu()
        if self.training:
            hidden = hidden * (torch.rand_like(hidden) >= 0.5) * 2
        return aggregate_rows(self.second(hidden))

    def forward(self) -> Tensor:
        return self.classify_rows(self.first(), self.draw_arcs())

    @torch.no_grad()
    def count_votes(self, sample_count: int) -> np.ndarray:
        """Each node's votes. A sample evaluates only the nodes that keep an edge."""
        projections = self.eval().first()
        isolated = self.classify_rows(projections, self.edges[:, :0])
        votes = np.zeros(isolated.shape, np.int64)
        for _ in range(sample_count):
            nodes, arcs = self.draw_arcs().unique(return_inverse=True)
            votes[nodes, self.classify_rows(projections[nodes], arcs).argmax(1)] += 1
        votes[np.arange(len(votes)), isolated.argmax(1)] += sample_count - votes.sum(1)
        return votes


def compute_vote_gaps(votes: np.ndarray) -> np.ndarray:
    """A lower bound on p_A - p_B for each node, or -1 where the classifier abstains."""
    second, first = np.sort(votes)[:, -2:].T
    sample_count, level = votes[0].sum(), ALPHA / votes.shape[1]
    lower = stats.beta.ppf(level, first, sample_count - first + 1)
    upper = stats.beta.ppf(1 - level, second + 1, sample_count - second)
    is_decided = 2 * stats.binom.cdf(second, first + second, 0.5) <= ALPHA
    return np.where(is_decided, lower - upper, -1.0)


def measure_noise(
    task: Task, noise: tuple[float, float], sample_count: int
) -> list[list[float]]:
    """For each edge count: the validation and test figure, and the two times."""
    start, model = time.process_time(), SmoothedSage(task, noise)
    train_model(model, task, WEIGHT_DECAY)
    trained = time.process_time()
    votes = model.count_votes(sample_count)
    gaps, times = (
        compute_vote_gaps(votes),
        [trained - start, time.process_time() - trained],
    )
    is_correct = torch.tensor(votes.argmax(1)) == task.labels
    isolation_probability = 1 - (1 - noise[0]) * (1 - noise[1]) ** 2
    rows = []
    for edge_count in EDGE_COUNTS:
        is_hit = is_correct & torch.tensor(
            isolation_probability**edge_count * (gaps + 1) > 1
        )
        sets = (task.validation, task.test)
        rows.append(
            [task.compute_balanced_accuracy(is_hit, nodes) for nodes in sets] + times
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--samples", type=int, default=10_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    tasks = [read_task(directory) for directory in arguments.runs]
    figures = np.array(
        [
            np.mean(
                [measure_noise(task, noise, arguments.samples) for task in tasks], 0
            )
            for noise in NOISE_LEVELS
        ]
    )
    keys = ("validation", "test", "training_seconds", "certifying_seconds")
    for index, edge_count in enumerate(EDGE_COUNTS):
        best = figures[:, index, 0].argmax()
        row = dict(zip(keys, figures[best, index].round(4).tolist()))
        print(json.dumps({"edges": edge_count, "noise": NOISE_LEVELS[best], **row}))


if __name__ == "__main__":
    main()
