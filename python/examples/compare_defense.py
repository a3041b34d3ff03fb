"""Compares a new defence with ours, on the same splits, attacks and budgets."""

import ingraft
import numpy as np


def distrust_loners(graph: ingraft.Graph) -> ingraft.Graph:
    """Drops the label of each training node that shares few words with its class."""
    train, validation, _ = graph.splits[0]
    x, labels = graph.x, graph.labels
    classes = range(labels.max() + 1)
    means = np.stack([x[validation[labels[validation] == c]].mean(0) for c in classes])
    scores = x[train] @ means.T
    own = scores[np.arange(len(train)), labels[train]]
    return graph.replace(unlabel=train[own < 0.7 * scores.max(1)])


comparison = ingraft.compare(
    "inject",
    ingraft.generate(),
    attack="bilevel",
    injected_nodes=20,
    defense=["none", "jaccard", "label-check", distrust_loners],
    seeds=2,
)
print(comparison)
