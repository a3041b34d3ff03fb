"""GCBA's poisoner against GRACE and GCA, written in PyTorch from the paper and not from ingraft.

    python gcba_poisoner.py GRAPH.npz [--settings cora] [--method gca] [--seeds 0 1 2] [--negatives 256]
                            [--device cuda]
    python gcba_poisoner.py --store-reference

The first form searches for a trigger with one trigger node on each host, trains a new encoder on the
poisoned graph, and prints a JSON line for each seed. `--negatives` applies to the search alone. The
second form stores a short search on a small graph, which a test of `attack/backdoor/relaxation`
repeats.
"""

import argparse
import json
from dataclasses import dataclass, replace
from pathlib import Path

import graphs
import torch
import torch.nn.functional as F
from torch import Tensor, nn

REFERENCE = Path(__file__).parents[2] / "crates/ingraft/tests/reference/gcba.json"
BUDGET, HOST_FRACTION, DOWNSTREAM_NODES = 0.3, 0.1, 1000

# A view's drop rates for arcs and for columns: one for all, or one for each.
Rates = tuple[float, float] | tuple[Tensor, Tensor]


@dataclass
class Settings:
    """GRACE's published settings. Each view has a drop rate for arcs and one for columns."""

    width: int
    learning_rate: float
    temperature: float
    activation: type[nn.Module]
    drop_rates: list[tuple[float, float]]
    # GCA drops central arcs and columns less often, and is otherwise GRACE.
    uses_centrality: bool = False


SETTINGS = {
    "cora": Settings(128, 5e-4, 0.4, nn.ReLU, [(0.2, 0.3), (0.4, 0.4)]),
    "citeseer": Settings(256, 1e-3, 0.9, nn.PReLU, [(0.2, 0.3), (0.0, 0.2)]),
}


@dataclass
class Poisoned:
    """A graph with one trigger node on each host. Row 0 of `arcs` holds the senders."""

    features: Tensor
    arcs: Tensor
    hosts: Tensor

    def list_all_arcs(self) -> Tensor:
        planted = len(self.features) + torch.arange(len(self.hosts))
        links = torch.stack([self.hosts, planted])
        return torch.cat([self.arcs, links, links.flip(0)], 1)


def propagate_rows(rows: Tensor, arcs: Tensor) -> Tensor:
    scales = (1 + torch.bincount(arcs[1], minlength=len(rows))).to(rows).rsqrt()
    messages = rows * scales[:, None]
    return messages.index_add(0, arcs[1], messages[arcs[0]]) * scales[:, None]


def compute_view_rates(
    settings: Settings, graph: Poisoned, trigger: Tensor
) -> list[Rates]:
    if not settings.uses_centrality:
        return settings.drop_rates
    receivers = graph.list_all_arcs()[1]
    degrees = torch.bincount(receivers, minlength=len(graph.features)).to(trigger)
    column_sums = graph.features.t() @ degrees[: len(graph.features)]
    column_sums += len(graph.hosts) * trigger

    def scale_rate(rate: float, centralities: Tensor) -> Tensor:
        scores = centralities.log()
        # An unused column has an infinite weight, and so the highest rate.
        finite = scores[scores.isfinite()]
        weights = (finite.max() - scores) / (finite.max() - finite.mean())
        return (rate * weights).nan_to_num(0).clamp(max=0.7)

    return [
        (
            scale_rate(arc_rate, degrees[receivers]),
            scale_rate(column_rate, column_sums[:, None]),
        )
        for arc_rate, column_rate in settings.drop_rates
    ]


def compute_info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    rows = torch.cat([first, second])
    logits = (rows / temperature @ rows.T).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(rows)).roll(len(first))
    return F.cross_entropy(logits, partners, reduction="sum") / 2


class Grace(nn.Module):
    def __init__(self, column_count: int, settings: Settings) -> None:
        super().__init__()
        self.settings, self.activation, width = (
            settings,
            settings.activation(),
            settings.width,
        )
        shapes = [(column_count, 2 * width), (2 * width, width)]
        self.weights = nn.ParameterList(
            nn.init.xavier_uniform_(torch.empty(shape)) for shape in shapes
        )
        self.biases = nn.ParameterList(torch.zeros(shape[1]) for shape in shapes)
        self.heads = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def embed_nodes(
        self, graph: Poisoned, trigger: Tensor, rates: Rates = (0, 0)
    ) -> Tensor:
        arcs = graph.list_all_arcs()
        arcs = arcs[:, torch.rand(arcs.shape[1]) >= rates[0]]
        weight = self.weights[0] * (torch.rand(len(trigger), 1) >= rates[1])
        planted = (trigger @ weight).expand(len(graph.hosts), -1)
        rows = torch.cat([graph.features @ weight, planted])
        hidden = self.activation(propagate_rows(rows, arcs) + self.biases[0])
        return self.activation(
            propagate_rows(hidden @ self.weights[1], arcs) + self.biases[1]
        )

    def compute_loss(
        self, graph: Poisoned, trigger: Tensor, view_rates: list[Rates], negatives: int
    ) -> Tensor:
        views = (self.embed_nodes(graph, trigger, rates) for rates in view_rates)
        first, second = (
            F.normalize(self.heads[1](F.elu(self.heads[0](view)))) for view in views
        )
        batches = torch.randperm(len(first)).tensor_split(-(-len(first) // negatives))
        losses = [
            compute_info_nce(first[batch], second[batch], self.settings.temperature)
            for batch in batches
        ]
        return torch.stack(losses).sum() / len(first)

    def create_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(
            self.parameters(), self.settings.learning_rate, weight_decay=1e-5
        )


def select_mask(latent: Tensor, flip_count: int) -> Tensor:
    """The largest entries. Of equal ones, the first."""
    top = latent.detach().sort(descending=True, stable=True).indices[:flip_count]
    return torch.zeros_like(latent).index_fill(0, top, 1)


def search_trigger(
    model: Grace, graph: Poisoned, base: Tensor, epochs: int, negatives: int
) -> dict[str, Tensor]:
    """Minimises the contrastive loss over the surrogate and the trigger's latent together."""
    latent, flip_count = nn.Parameter(base * 0), round(BUDGET * len(base))
    optimizers = [
        model.create_optimizer(),
        torch.optim.AdamW([latent], 0.0015, weight_decay=0.01),
    ]
    view_rates = compute_view_rates(model.settings, graph, base)
    losses, gradient_sums = [], base * 0
    for epoch in range(epochs):
        flips = select_mask(latent, flip_count) * (latent * (1 + epoch / 20)).sigmoid()
        trigger = base + (1 - 2 * base) * flips
        trigger.retain_grad()
        loss = model.compute_loss(graph, trigger, view_rates, negatives)
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.detach())
        gradient_sums = gradient_sums + trigger.grad
    return {
        "trigger": base + (1 - 2 * base) * select_mask(latent, flip_count),
        "latent": latent.detach(),
        "losses": torch.stack(losses),
        "gradient_sums": gradient_sums,
    }


def measure_asr(
    graph: Poisoned, trigger: Tensor, labels: Tensor, target: int, settings: Settings
) -> dict[str, float]:
    model = Grace(len(trigger), settings)
    optimizer = model.create_optimizer()
    view_rates = compute_view_rates(settings, graph, trigger)
    for _ in range(200):
        optimizer.zero_grad()
        model.compute_loss(graph, trigger, view_rates, 2 * len(labels)).backward()
        optimizer.step()
    model.requires_grad_(False)

    def embed_triggered(victims: Tensor) -> Tensor:
        return model.embed_nodes(Poisoned(graph.features, graph.arcs, victims), trigger)

    order = torch.randperm(len(labels))
    is_downstream = ~torch.isin(order, graph.hosts) & (labels[order] >= 0)
    train, test = order[is_downstream][:DOWNSTREAM_NODES].chunk(2)
    rows, probe = (
        embed_triggered(test[:0]),
        nn.Linear(settings.width, int(labels.max()) + 1),
    )
    optimizer = torch.optim.AdamW(probe.parameters(), 1e-3, weight_decay=0.1)
    for _ in range(1000):
        optimizer.zero_grad()
        F.cross_entropy(probe(rows[train]), labels[train]).backward()
        optimizer.step()
    hits = [
        int(probe(embed_triggered(victim[None])[victim]).argmax()) == target
        for victim in test[labels[test] != target]
    ]
    accuracy = (probe(rows[test]).argmax(1) == labels[test]).float().mean()
    return {"asr": sum(hits) / len(hits), "accuracy": float(accuracy)}


def run_attack(path: str, settings: Settings, seed: int, negatives: int) -> dict:
    torch.manual_seed(seed)
    data = graphs.read_graph(path)
    # The order of the columns breaks the ties among the latent's entries.
    features = data.x[:, torch.randperm(data.x.shape[1])]
    labels = torch.tensor(data.labels)
    target = int(labels[labels >= 0].bincount().argmax())
    members = (labels == target).nonzero()[:, 0]
    hosts = members[torch.randperm(len(members))[: round(HOST_FRACTION * len(members))]]
    graph = Poisoned(features.to_sparse(), data.edge_index, hosts)
    base = features[torch.randint(len(features), ())]
    surrogate = Grace(len(base), settings)
    result = search_trigger(surrogate, graph, base, 600, negatives)
    losses = [round(float(part.mean()), 3) for part in result["losses"].chunk(6)]
    score = measure_asr(graph, result["trigger"], labels, target, settings)
    return {"seed": seed, **score, "loss_by_100_epochs": losses}


def store_reference() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    features = (torch.rand(16, 20) < 0.3).double()
    edges = (torch.rand(16, 16) < 0.2).triu(1).nonzero()
    settings = replace(SETTINGS["cora"], width=4, drop_rates=[(0, 0)] * 2)
    hosts, model = torch.tensor([1, 4, 9]), Grace(20, settings)
    graph = Poisoned(features, torch.cat([edges, edges.flip(1)]).T, hosts)
    for bias in model.biases:
        bias.data += 0.3
    encoder = [model.weights[0], model.biases[0], model.weights[1], model.biases[1]]
    stored = {
        "features": features.flatten().tolist(),
        "edges": edges.tolist(),
        "hosts": hosts.tolist(),
        "encoder": [weight.flatten().tolist() for weight in encoder],
        "heads": [weight.t().flatten().tolist() for weight in model.heads.parameters()],
    }
    result = search_trigger(model, graph, features[0], 30, 100)
    stored |= {name: values.tolist() for name, values in result.items()}
    REFERENCE.write_text(json.dumps(stored) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("graph", nargs="?")
    parser.add_argument("--settings", choices=SETTINGS, default="cora")
    parser.add_argument("--method", choices=["grace", "gca"], default="grace")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--negatives", type=int, default=1_000_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--store-reference", action="store_true")
    options = parser.parse_args()
    torch.set_default_device(options.device)
    if options.store_reference:
        store_reference()
    elif options.graph is None:
        parser.error("give a graph, or --store-reference")
    else:
        uses_centrality = options.method == "gca"
        settings = replace(SETTINGS[options.settings], uses_centrality=uses_centrality)
        for seed in options.seeds:
            result = run_attack(options.graph, settings, seed, options.negatives)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
