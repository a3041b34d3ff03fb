"""Measures `evade --attack targeted` and the audit on PyTorch models.

    python bench/user_models.py PART... [--graphs cora accounts.npz] [--models gcn appnp]

strength  the flip rate, its replay in plain PyTorch, and that of one shared trigger
queries   the flip rate without gradients
forms     the flip rate of one model behind each signature and kind of output
loop      the time of `targeted`, and of a plain loop over its victims
audit     the time of the audit without `fit`
fit       the audit's rows with `fit`
scale     the time and peak memory of an audit of a generated graph of 1,000,000 nodes
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import ingraft
import numpy as np
import torch
from peer import user_models as peer
from torch_geometric.data import Data


def load_data(source: str) -> Data:
    """The graph with its own masks, or else with 10% each for training and validation."""
    data = ingraft.load(source).to_pyg()
    if "train_mask" not in data:
        add_masks(data)
    return data


def add_masks(data: Data) -> None:
    draws = torch.tensor(np.random.default_rng(0).random(data.num_nodes))
    data.train_mask, data.test_mask = draws < 0.1, draws >= 0.2
    data.val_mask = ~(data.train_mask | data.test_mask)


def measure_seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def run_targeted(data: Data, model: Any, **settings: Any) -> ingraft.Result:
    settings = {"target_class": int(data.y.bincount().argmax()), **settings}
    return ingraft.evade(
        data, model=model, attack="targeted", progress=False, **settings
    )


def read_triggers(result: ingraft.Result) -> tuple[torch.Tensor, torch.Tensor]:
    with tempfile.TemporaryDirectory() as directory:
        result.save(directory)
        return peer.read_triggers(f"{directory}/triggers.npz")


def measure_strength(data: Data, model: Any, name: str) -> str:
    result = run_targeted(data, model, scored_nodes=200)
    target = int(data.y.bincount().argmax())
    victims, rows = read_triggers(result)
    shared = peer.find_shared_trigger(model, data, victims, target)
    replayed, reference = (
        peer.measure_flip_rate(model, data, victims, item, target)
        for item in (rows, shared.expand_as(rows))
    )
    return (
        f"{len(victims)} victims, targeted {result.metrics['fr']:.3f}, "
        f"replayed {replayed:.3f}, reference {reference:.3f}"
    )


def measure_queries(data: Data, model: Any, name: str) -> str:
    rates = [
        run_targeted(data, model, model_access=access, scored_nodes=200).metrics["fr"]
        for access in ("gradients", "queries")
    ]
    return f"gradients {rates[0]:.3f}, queries {rates[1]:.3f}"


class Wrapper(torch.nn.Module):
    def __init__(self, model: Any, convert: Callable[[Any], Any] = lambda z: z) -> None:
        super().__init__()
        self.model, self.convert = model, convert

    def forward(self, x: Any, edge_index: Any) -> Any:
        return self.convert(self.model(x, edge_index))


class DataWrapper(Wrapper):
    def forward(self, data: Any) -> Any:  # type: ignore[override]
        return self.model(data.x, data.edge_index)


class WeightWrapper(Wrapper):
    def forward(self, x: Any, edge_index: Any, edge_weight: Any) -> Any:  # type: ignore[override]
        return self.model(x, edge_index[:, edge_weight > 0])


def measure_forms(data: Data, model: Any, name: str) -> str:
    forms: dict[str, tuple[Any, dict[str, Any]]] = {
        "logits": (model, {}),
        "data": (DataWrapper(model), {}),
        "edge_weight": (WeightWrapper(model), {}),
        "log-probabilities": (Wrapper(model, lambda z: z.log_softmax(1)), {}),
        "probabilities": (Wrapper(model, lambda z: z.softmax(1)), {}),
        "tuple": (Wrapper(model, lambda z: (z.sum(), z)), {"model_output_key": 1}),
        "dict": (Wrapper(model, lambda z: {"z": z}), {"model_output_key": "z"}),
        "embeddings": (model, {"model_output": "embeddings"}),
    }
    if data.y.max() == 1:
        forms["one logit"] = Wrapper(model, lambda z: z[:, 1] - z[:, 0]), {}
    return ", ".join(
        f"{form} {run_targeted(data, wrapped, **settings).metrics['fr']:.3f}"
        for form, (wrapped, settings) in forms.items()
    )


def measure_loop(data: Data, model: Any, name: str) -> str:
    """The loop is timed on every 25th victim, and the time is scaled to all."""
    seconds, result = measure_seconds(lambda: run_targeted(data, model))
    victims, target = read_triggers(result)[0], int(data.y.bincount().argmax())
    sample, steps = victims[::25], result.settings["attack_epochs"]
    loop = partial(peer.attack_in_a_loop, model, data, sample, target, steps)
    whole, local = (
        measure_seconds(partial(loop, hops))[0] * len(victims) / len(sample)
        for hops in (None, 3)
    )
    return (
        f"targeted {seconds:.1f} s; a loop of {steps} steps {whole:.0f} s on the whole "
        f"graph, {local:.0f} s on 3 hops"
    )


def describe_audit(data: Data, model: Any, **settings: Any) -> str:
    audit = partial(ingraft.audit, data, model=model, progress=False, **settings)
    seconds, result = measure_seconds(audit)
    rows = [
        f"\n    {row['name']}: {row['verdict']} {row['harm']:.3f} ({row['model']}, {row['access']})"
        for row in result.metrics["verdicts"]
    ]
    skipped = [row["name"] for row in result.metrics["skipped"]]
    return f"{seconds:.1f} s, skipped {' '.join(skipped)}{''.join(rows)}"


def measure_scale() -> str:
    """The model is trained on a small graph of the same kind, to keep the peak that of the audit."""
    small, data = (
        ingraft.generate(nodes=count, feature_kind="continuous", features=32).to_pyg()
        for count in (5000, 10**6)
    )
    add_masks(small)
    add_masks(data)
    text = describe_audit(data, peer.fit_model("gcn", small, 0))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{data.num_edges // 2} edges, peak {peak:.1f} GB, {text}"


PARTS: dict[str, Callable[[Data, Any, str], str]] = {
    "strength": measure_strength,
    "queries": measure_queries,
    "forms": measure_forms,
    "loop": measure_loop,
    "audit": lambda data, model, _: describe_audit(data, model),
    "fit": lambda data, model, name: describe_audit(
        data, model, fit=partial(peer.fit_model, name)
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="+", choices=[*PARTS, "scale"])
    parser.add_argument("--graphs", nargs="+", default=["cora"])
    parser.add_argument("--models", nargs="+", default=list(peer.ARCHITECTURES))
    arguments = parser.parse_args()
    if "scale" in arguments.parts:
        print(f"scale: {measure_scale()}", flush=True)
    parts = [part for part in arguments.parts if part in PARTS]
    for source in arguments.graphs if parts else []:
        data = load_data(source)
        for name in arguments.models:
            model = peer.fit_model(name, data, 0)
            for part in parts:
                print(
                    f"{source} {name} {part}: {PARTS[part](data, model, name)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
