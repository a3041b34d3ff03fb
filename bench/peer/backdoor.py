"""Seconds that GCBA's adversaries take in stock PyTorch Geometric, from a trained encoder to a score.

    python backdoor.py RUN_DIRECTORY

The directory is from `ingraft backdoor`, whose graph, nodes and numbers of steps are used. In the
peer's favour, all carriers are triggered in one pass, victims are scored on their own
neighbourhoods, and there are no controls. A few steps are timed and the rest are counted.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import crosscheck
import graphs
import numpy as np
import speed
import torch
import torch.nn.functional as F
from torch import Tensor, nn

TIMED_STEPS = 10
PROBE_STEPS = 1000


def measure_seconds(work: Callable[[], object], repeats: int = TIMED_STEPS) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def create_step(
    parameters: list, compute_loss: Callable[[], Tensor]
) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(parameters, 1e-4)

    def run_step() -> None:
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()

    return run_step


def main(directory: Path) -> dict:
    record = json.loads((directory / "result.json").read_text())
    adversary, flips = (
        record["settings"]["adversary"],
        record["metrics"]["trigger_flips"],
    )
    graph, split = (
        graphs.read_graph(directory / "graph.npz"),
        np.load(directory / "split.npz"),
    )
    x, edges, encoder = (
        graph.x,
        graph.edge_index,
        crosscheck.Encoder(directory / "encoder.safetensors"),
    )
    carriers, anchors = (torch.tensor(split[name]) for name in ("carriers", "anchors"))
    links = torch.stack([carriers, len(x) + torch.arange(len(carriers))])
    triggered_edges = torch.cat([edges, links, links.flip(0)], 1)
    latent, weights = (
        nn.Parameter(torch.zeros(x.shape[1])),
        nn.ModuleList(encoder.layers),
    )
    weights.requires_grad_(adversary != "natural")
    clean = encoder(x, edges).detach()

    def with_trigger() -> Tensor:
        mask = torch.zeros_like(latent).index_fill(0, latent.topk(flips).indices, 1)
        row = x[0] + (1 - 2 * x[0]) * mask * latent.sigmoid()
        return torch.cat([x, row.expand(len(carriers), -1)])

    def compute_loss() -> Tensor:
        if adversary == "poisoning":
            rows, arcs = with_trigger(), triggered_edges
            views = (
                encoder(
                    rows * (torch.rand(x.shape[1]) > 0.3),
                    arcs[:, torch.rand(arcs.shape[1]) > 0.3],
                )
                for _ in range(2)
            )
            return speed.dense_info_nce(*map(F.normalize, views))
        embeddings = encoder(x, edges) if adversary == "crafting" else clean
        triggered = F.normalize(encoder(with_trigger(), triggered_edges)[carriers])
        anchor_similarity = (triggered @ F.normalize(embeddings[anchors]).T).mean()
        return (
            -anchor_similarity
            - F.cosine_similarity(embeddings[carriers], clean[carriers]).mean()
        )

    trained = [
        latent,
        *(weight for weight in weights.parameters() if weight.requires_grad),
    ]
    step = measure_seconds(create_step(trained, compute_loss))
    rows, labels = clean[split["train"]], torch.tensor(graph.labels[split["train"]])
    probe = nn.Linear(rows.shape[1], int(graph.labels.max()) + 1)
    fit = create_step(
        list(probe.parameters()), lambda: F.cross_entropy(probe(rows), labels)
    )
    scoring = measure_seconds(lambda: crosscheck.score_backdoor(directory), 1)
    search = step * record["settings"]["attack_epochs"]
    return {
        "step": step,
        "scoring": scoring,
        "total": search + PROBE_STEPS * measure_seconds(fit) + scoring,
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
