"""Stores reference values for Nettack, Metattack, the soft median and the paper's GNNGuard.

    PYTHONPATH=bench python crates/ingraft/tests/reference/make_attacks.py

Nettack's flips are DeepRobust's, which bench/peer/standard_attacks.py says how to install.
The others are written here with dense matrices, in 64 bits.
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from peer import standard_attacks as peer
from safetensors.torch import save_file
from torch_geometric.data import Data

NODES, FEATURES, CLASSES = 60, 7, 3
# More than twice as many training nodes as features, and fewer: we compute those differently.
TRAIN_COUNTS = 20, 8


def draw_graph():
    """Imbalanced classes, continuous features and uneven degrees, with no isolated node."""
    labels = torch.multinomial(torch.tensor([0.6, 0.3, 0.1]), NODES, replacement=True)
    x = torch.randn(CLASSES, FEATURES)[labels] + torch.randn(NODES, FEATURES)
    popularity = 0.1 + torch.rand(NODES) ** 3
    rates = (
        0.4 * popularity * popularity[:, None] * (1 + 2 * (labels == labels[:, None]))
    )
    upper = torch.bernoulli(rates.clamp(max=1)).triu(1)
    adjacency = upper + upper.T
    for node in (adjacency.sum(1) == 0).nonzero()[:, 0]:
        adjacency[node, node - 1] = adjacency[node - 1, node] = 1
    return adjacency, x, labels


def record_nettack(adjacency, x, labels):
    data = Data(x=x.float(), edge_index=adjacency.nonzero().T, y=labels)
    surrogate = peer.create_surrogate(data, None)
    flips = [peer.run_nettack(surrogate, data, node, 4) for node in range(0, NODES, 3)]
    weights = surrogate.gc1.weight.double() @ surrogate.gc2.weight.double()
    return {"nettack/weights": weights, "nettack/flips": torch.tensor(flips)}


def record_metattack(adjacency, x, labels, train_count):
    initial = [torch.rand(FEATURES, 16) / 2 - 0.25, torch.rand(16, CLASSES) - 0.5]
    changes = torch.zeros(NODES, NODES, requires_grad=True)
    looped = adjacency + changes + changes.T + torch.eye(NODES)
    scales = looped.sum(1).rsqrt()
    normalized = scales * looped * scales[:, None]
    rows = normalized @ normalized @ x
    weights = [weight.clone().requires_grad_() for weight in initial]
    velocities = [0, 0]
    for _ in range(100):
        logits = rows[:train_count] @ weights[0] @ weights[1]
        loss = F.cross_entropy(logits, labels[:train_count])
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        velocities = [0.9 * old + new for old, new in zip(velocities, gradients)]
        weights = [weight - 0.1 * step for weight, step in zip(weights, velocities)]
    logits = rows[train_count:] @ weights[0] @ weights[1]
    entropies = F.cross_entropy(logits, labels[train_count:], reduction="none")
    # The first case has the paper's loss, and the second our default.
    losses = entropies if train_count == TRAIN_COUNTS[0] else -(-entropies).exp()
    losses.mean().backward()
    values = {"first": initial[0], "second": initial[1], "gradient": changes.grad}
    return {f"metattack-{train_count}/{key}": value for key, value in values.items()}


def record_soft_median(adjacency):
    weights = (adjacency + torch.eye(NODES)) * torch.rand(NODES, NODES)
    messages = torch.randn(NODES, 19, requires_grad=True)
    values, order = messages.sort(0)
    reached = weights[:, order].cumsum(1) >= weights.sum(1)[:, None, None] / 2
    medians = values.gather(0, reached.int().argmax(1))
    distances = (messages - medians[:, None]).norm(dim=2)
    soft = weights * (-distances / 2).exp()
    output = soft * (weights.sum(1) / soft.sum(1))[:, None] @ messages
    (output**2).sum().backward()
    values = {"weights": weights, "messages": messages, "output": output}
    values["gradient"] = messages.grad
    return {f"soft-median/{key}": value for key, value in values.items()}


def record_gnnguard(adjacency, x):
    """With the gate w = (1, −0.9), β = sigmoid(0.4) and no biases."""

    def weigh_edges(rows):
        unit = F.normalize(rows)
        similarities = (unit @ unit.T).relu() * adjacency
        counts = (similarities > 0).sum(1, keepdim=True)
        weights = F.normalize(similarities, p=1) * counts / (counts + 1)
        return weights * (weights - 0.9 * weights.T > 0) + torch.eye(NODES) / (
            counts + 1
        )

    first, second = torch.randn(FEATURES, 5), torch.randn(5, CLASSES)
    hidden = (weigh_edges(x) @ x @ first).relu()
    memory = torch.tensor(0.4).sigmoid()
    weights = memory * weigh_edges(x) + (1 - memory) * weigh_edges(hidden)
    values = {"first": first, "second": second, "output": weights @ hidden @ second}
    return {f"gnnguard-paper/{key}": value for key, value in values.items()}


def main():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    adjacency, x, labels = draw_graph()
    stored = {"graph/adjacency": adjacency, "graph/x": x, "graph/labels": labels[None]}
    for train_count in TRAIN_COUNTS:
        stored |= record_metattack(adjacency, x, labels, train_count)
    stored |= record_soft_median(adjacency) | record_gnnguard(adjacency, x)
    stored |= record_nettack(adjacency, x, labels)
    values = {name: v.detach().float().contiguous() for name, v in stored.items()}
    save_file(values, Path(__file__).with_name("attacks.safetensors"))


if __name__ == "__main__":
    main()
