"""The figures of `bounded-logits` in docs/certified.md, as means over seeds 0 to 2.

    python bench/certified.py GRAPH --out DIRECTORY [--new-nodes] [--settings JSON]

It saves each run as DIRECTORY/SEED, for the scripts in bench/peer. With --new-nodes a quarter of
the test nodes is absent from training, and the saved model is scored on those alone.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import ingraft
import numpy as np

SEEDS = (0, 1, 2)
RADII = (0, 1, 3, 5)
EDGE_COUNTS = (1, 2, 3, 4, 5, 10, 20, 50)


def compute_balanced_accuracy(is_hit: Any, labels: Any) -> float:
    return float(
        np.mean([is_hit[labels == label].mean() for label in np.unique(labels)])
    )


def certify_graph(graph: Any, seed: int, **settings: Any) -> ingraft.Result:
    return ingraft.certify(
        graph,
        defense="bounded-logits",
        seed=seed,
        threads=1,
        progress=False,
        **settings,
    )


def remove_nodes(graph: ingraft.Graph, split: Any, removed: Any) -> ingraft.Graph:
    kept = np.setdiff1d(np.arange(graph.num_nodes), removed)
    sets = [
        np.setdiff1d(split[key], removed) for key in ("train", "validation", "test")
    ]
    return ingraft.Graph(
        graph.adjacency[kept][:, kept],
        graph.features[kept],
        graph.labels[kept],
        splits=[[np.searchsorted(kept, nodes) for nodes in sets]],
    )


def measure_seed(arguments: argparse.Namespace, seed: int) -> dict[str, float]:
    start = time.process_time()
    result = certify_graph(arguments.graph, seed, **arguments.settings)
    figures = {"run_seconds": time.process_time() - start}
    plain = result.metrics["balanced_accuracy_by_radius"][0]
    figures["validation_radius_0"] = plain["validation"]
    result.save(arguments.out / str(seed))
    graph, split = result.graph, result.split
    assert graph is not None and split is not None
    nodes = split["test"][:: 4 if arguments.new_nodes else 1]
    if arguments.new_nodes:
        result = certify_graph(
            remove_nodes(graph, split, nodes), seed, **arguments.settings
        )
    assert result.certified_model is not None
    labels = graph.labels[nodes]
    for edge_count in EDGE_COUNTS:
        start = time.process_time()
        predictions = result.certified_model.predict(graph, edges=edge_count, threads=1)
        if edge_count == 5:
            figures["certifying_seconds"] = time.process_time() - start
        is_correct = predictions.predicted[nodes] == labels
        is_hit = is_correct & predictions.certified_any_edge[nodes]
        figures[f"edges_{edge_count}"] = compute_balanced_accuracy(is_hit, labels)
    for radius in RADII:
        is_hit = is_correct & (predictions.radius[nodes] >= radius)
        figures[f"radius_{radius}"] = compute_balanced_accuracy(is_hit, labels)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--new-nodes", action="store_true")
    parser.add_argument("--settings", type=json.loads, default={})
    arguments = parser.parse_args()
    runs = [measure_seed(arguments, seed) for seed in SEEDS]
    means = {
        key: round(float(np.mean([run[key] for run in runs])), 4) for key in runs[0]
    }
    print(json.dumps(means))


if __name__ == "__main__":
    main()
