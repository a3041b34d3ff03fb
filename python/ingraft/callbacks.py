"""Your own attack or defence: what each is given, and what it must return.

A defence is `defense(graph)`. The graph has only its training and validation labels, and those two
sets as `graph.splits[0]`. Return `graph.replace(...)`.

An attack is `attack(task)`. For `inject` it takes an `InjectionTask` and returns an `Injection`.
For `backdoor` it takes a `TriggerTask` and returns the trigger's feature row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _arrays, _core
from ._arrays import Floats, Indices, raise_invalid_argument
from .encoder import Encoder
from .graph import Graph


@dataclass(frozen=True)
class InjectionTask:
    """What a poisoner of the training set knows. It holds no test label.

    Attributes:
        graph: The clean graph, with labels on its `train` and `validation` nodes alone.
        target_class: The class to harm, as in `graph.labels`.
        base_class: The class that the new nodes will be labelled with.
        nodes: The most new nodes.
        edges: The most new edges, for all of them together.
        ones: For binary features, the most ones in each new row, or in all if `pooled`.
            Other rows must keep to each column's range, and to the real rows' sparsity and any
            constant sum or norm. Going past these limits is reported.
        rng: The source of random choices that makes a run repeat.
    """

    graph: Graph
    train: Indices
    validation: Indices
    target_class: int
    base_class: int
    nodes: int
    edges: int
    ones: int | None
    pooled: bool
    rng: np.random.Generator


class Injection(NamedTuple):
    """A feature row for each new node, and pairs of nodes in shape [edges, 2].

    The new nodes are numbered on from the graph's last, and each edge needs a new end. On a
    graph without features, the rows have no columns.
    """

    features: Any
    edges: Any


@dataclass(frozen=True)
class TriggerTask:
    """What the author of a backdoor knows.

    Attributes:
        graph: The clean graph, without labels.
        encoder: The clean encoder, or the surrogate of your own model.
        carriers: Nodes to try a trigger on, or for a poisoner the nodes that will get it.
        anchors: Nodes that are known to be in the target class.
        flips: In how many columns the trigger may differ from the zero row or from a node's.
        rng: The source of random choices that makes a run repeat.
    """

    graph: Graph
    encoder: Encoder
    carriers: Indices
    anchors: Indices
    flips: int
    rng: np.random.Generator


def call_defense(
    defense: Callable[[Graph], Graph], dataset: _core.Dataset
) -> tuple[_core.Dataset, Indices]:
    graph = Graph._from_dataset(dataset)
    cleaned = defense(graph)
    if not isinstance(cleaned, Graph) or cleaned.num_nodes != graph.num_nodes:
        raise_invalid_argument(
            "defense", f"returned {cleaned!r}; return graph.replace(...)"
        )
    train = graph.splits[0][0]
    is_dropped = (cleaned.labels[train] < 0) & bool(cleaned.classes)
    return cleaned._dataset, train[is_dropped]


def call_injection(
    attack: Callable[[InjectionTask], Injection],
    dataset: _core.Dataset,
    seed: int,
    target: int,
    base: int,
    nodes: int,
    edges: int,
    ones: int | None,
    pooled: bool,
) -> tuple[Floats, Indices]:
    graph, rng = Graph._from_dataset(dataset), np.random.default_rng(seed)
    train, validation, _ = graph.splits[0]
    ones = ones if ones is None or pooled else ones // nodes
    budget = nodes, edges, ones, pooled
    made = attack(InjectionTask(graph, train, validation, target, base, *budget, rng))
    if not isinstance(made, tuple) or len(made) != 2:
        raise_invalid_argument(
            "attack",
            f"returned {type(made).__name__}; return Injection(features, edges)",
        )
    rows = _arrays.convert_floats("the attack's features", made[0], 2)
    return rows, _arrays.convert_pairs(
        "the attack's edges", made[1], graph.num_nodes + len(rows), False
    )


def call_trigger(
    attack: Callable[[TriggerTask], Any],
    dataset: _core.Dataset,
    seed: int,
    weights: bytes,
    carriers: list[int],
    anchors: list[int],
    flips: int,
) -> Floats:
    known = (
        Graph._from_dataset(dataset),
        Encoder.read(weights),
        np.array(carriers),
        np.array(anchors),
    )
    row = attack(TriggerTask(*known, flips, np.random.default_rng(seed)))
    return _arrays.convert_floats("the attack's trigger", row, 1)
