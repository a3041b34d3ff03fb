"""Compares the field's standard attacks with their reference code, on the same model and cores.

    python bench/standard_attacks.py PART... [--graph cora] [--seeds 3]

rbcd       accuracy and time of PRBCD and GRBCD, beside PyTorch Geometric's
injection  accuracy under PGD and TDGIA, beside GRB's
nettack    the time of a flip, beside DeepRobust's
metattack  the same

Our times are of whole runs, with training and scoring. A peer's are of its attack alone.
peer/standard_attacks.py says how to install the peers.
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ingraft
import numpy as np
import torch
from peer import standard_attacks as peer
from torch_geometric.data import Data
from user_models import measure_seconds

Rows = Iterator[dict[str, Any]]
# PRBCD's default loss in PyTorch Geometric, and that of its paper.
PEER_LOSSES = {"prbcd": ("prob_margin", "tanh_margin"), "grbcd": ("masked",)}


def unpack_run(result: Any) -> tuple[peer.Gcn, Data, torch.Tensor]:
    """A run's model in PyTorch Geometric, its clean graph and its victims."""
    victims = torch.tensor(result.split["victims"]).long()
    return peer.Gcn(result.encoder.arrays), result.graph.to_pyg(), victims


def measure_accuracy(logits: torch.Tensor, data: Data, victims: torch.Tensor) -> float:
    return (logits.argmax(1)[victims] == data.y[victims]).float().mean().item()


def compare_rbcd(graph: str, run: Callable[..., Any]) -> Rows:
    for attack in "prbcd", "grbcd":
        for budget in 0.05, 0.25:
            evade = partial(run, ingraft.evade, attack=attack, edge_budget=budget)
            seconds, result = measure_seconds(partial(evade, graph))
            model, data, victims = unpack_run(result)
            size = result.settings["block_size"]
            # The same attack, with PyTorch Geometric's module as the user's model.
            split = [result.split[name] for name in ("train", "validation", "test")]
            own = evade(data, model=model, split=split, block_size=size)
            row = {"attack": attack, "budget": budget, "seconds": seconds}
            row["clean"] = result.metrics["accuracy_clean"]
            for name, ours in ("built_in", result), ("as_module", own):
                logits = model(data.x, ours.perturbed.to_pyg().edge_index)
                row[name] = measure_accuracy(logits, data, victims)
            limits = {"block_size": size}
            limits["flip_count"] = result.metrics["budget"]["edge_flips"]
            for loss in PEER_LOSSES[attack]:
                row[f"{loss}_seconds"], edge_index = measure_seconds(
                    partial(peer.run_rbcd, attack, loss, model, data, victims, **limits)
                )
                row[loss] = measure_accuracy(model(data.x, edge_index), data, victims)
            yield row


def compare_injection(graph: str, run: Callable[..., Any]) -> Rows:
    data = ingraft.load(graph).to_pyg()
    # GRB's features are dense, standardised, and mapped to (−1, 1) by the arctangent.
    columns = data.x @ torch.pca_lowrank(data.x, 302)[2]
    columns -= columns.mean(0)
    data.x = 2 / torch.pi * (columns / columns.std()).atan()
    for attack in "pgd", "tdgia":
        settings = {"attack": attack, "protocol": "paper", "injected_nodes": 60}
        result = run(ingraft.evade, data, split="random", **settings)
        model, clean, victims = unpack_run(result)
        perturbed = result.perturbed.to_pyg()
        limits = {"step_count": 500, "node_count": 60}
        outputs = {
            "clean": (clean.x, clean.edge_index),
            "ingraft": (perturbed.x, perturbed.edge_index),
            "grb": peer.run_grb(attack, model, clean, victims, **limits),
        }
        yield {"attack": attack} | {
            name: measure_accuracy(model(*inputs), clean, victims)
            for name, inputs in outputs.items()
        }


def compare_nettack(graph: str, run: Callable[..., Any]) -> Rows:
    seconds, result = measure_seconds(
        partial(run, ingraft.evade, graph, attack="nettack", largest_component=True)
    )
    _, data, victims = unpack_run(result)
    surrogate = peer.create_surrogate(data, result.split["train"])
    # The first call compiles its kernel.
    peer.run_nettack(surrogate, data, int(victims[0]), 1)
    start = time.perf_counter()
    flips = [peer.run_nettack(surrogate, data, int(node), 3) for node in victims[:3]]
    yield {
        "seconds": seconds / result.metrics["edge_flips"],
        "peer_seconds": (time.perf_counter() - start) / sum(map(len, flips)),
    }


def compare_metattack(graph: str, run: Callable[..., Any]) -> Rows:
    seconds, result = measure_seconds(
        partial(run, ingraft.poison, graph, victims=1, largest_component=True)
    )
    data, train = result.graph.to_pyg(), result.split["train"]
    yield {
        "seconds": seconds / result.metrics["edge_flips"],
        "peer_seconds": peer.time_metattack(data, train, 3),
    }


PARTS = {
    "rbcd": compare_rbcd,
    "injection": compare_injection,
    "nettack": compare_nettack,
    "metattack": compare_metattack,
}


def run_command(seed: int, command: Any, graph: Any, **settings: Any) -> Any:
    return command(graph, seed=seed, progress=False, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART")
    parser.add_argument("--graph", default="cora")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for seed in range(args.seeds):
        for part in args.parts:
            for set_seed in torch.manual_seed, np.random.seed, random.seed:
                set_seed(seed)
            for row in PARTS[part](args.graph, partial(run_command, seed)):
                print(part, json.dumps({"seed": seed, **row}), flush=True)


if __name__ == "__main__":
    main()
