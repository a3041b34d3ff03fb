"""Seven architectures as users write them in PyTorch Geometric, and attacks on them in plain PyTorch.

Nothing here imports ingraft.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as gnn
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph

WIDTH = 64


class Stack(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module, norm: bool = False) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.norm = nn.BatchNorm1d(WIDTH) if norm else nn.Identity()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = self.norm(self.first(x, edge_index)).relu()
        return self.second(F.dropout(hidden, 0.5, self.training), edge_index)


class Appnp(nn.Module):
    def __init__(self, feature_count: int, class_count: int) -> None:
        super().__init__()
        self.mlp = gnn.MLP([feature_count, WIDTH, class_count], dropout=0.5, norm=None)
        self.propagation = gnn.APPNP(K=10, alpha=0.1)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.propagation(self.mlp(F.normalize(x, p=1)), edge_index)


class Residual(nn.Module):
    def __init__(
        self,
        feature_count: int,
        class_count: int,
        create_layer: Callable[[], nn.Module],
    ) -> None:
        super().__init__()
        self.input = nn.Linear(feature_count, WIDTH)
        self.layers = nn.ModuleList(create_layer() for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.head = nn.Linear(WIDTH, class_count)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        hidden = self.input(x)
        for layer, norm in zip(self.layers, self.norms):
            update = layer(norm(hidden), edge_index).relu()
            hidden = hidden + F.dropout(update, 0.5, self.training)
        return self.head(hidden)


def create_gin(input_width: int, output_width: int) -> nn.Module:
    return gnn.GINConv(gnn.MLP([input_width, WIDTH, output_width], norm=None))


ARCHITECTURES: dict[str, Callable[[int, int], nn.Module]] = {
    "gcn": lambda d, c: Stack(gnn.GCNConv(d, WIDTH), gnn.GCNConv(WIDTH, c)),
    "gatv2": lambda d, c: Stack(gnn.GATv2Conv(d, 8, 8), gnn.GATv2Conv(WIDTH, c)),
    "gin": lambda d, c: Stack(create_gin(d, WIDTH), create_gin(WIDTH, c)),
    "appnp": Appnp,
    "sage-bn": lambda d, c: Stack(gnn.SAGEConv(d, WIDTH), gnn.SAGEConv(WIDTH, c), True),
    "residual-gcn": lambda d, c: Residual(d, c, lambda: gnn.GCNConv(WIDTH, WIDTH)),
    "transformer": lambda d, c: Residual(
        d, c, lambda: gnn.TransformerConv(WIDTH, 16, 4)
    ),
}


def fit_model(name: str, data: Data, seed: int, epochs: int = 60) -> nn.Module:
    torch.manual_seed(seed)
    labels = data.y[data.train_mask]
    counts = labels.bincount()
    model = ARCHITECTURES[name](data.num_features, len(counts))
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)[data.train_mask]
        F.cross_entropy(logits, labels, counts.float().rsqrt()).backward()
        optimizer.step()
    return model.eval()


def attach_rows(
    model: nn.Module, x: Tensor, edge_index: Tensor, hosts: Tensor, rows: Tensor
) -> Tensor:
    """The logits of `hosts`, once each is joined to a new node with its row of `rows`."""
    arcs = torch.stack([hosts, len(x) + torch.arange(len(hosts))])
    all_arcs = torch.cat([edge_index, arcs, arcs.flip(0)], 1)
    return model(torch.cat([x, rows.expand(len(hosts), -1)]), all_arcs)[hosts]


def measure_flip_rate(
    model: nn.Module, data: Data, victims: Tensor, rows: Tensor, target: int
) -> float:
    """Each victim alone on the whole graph, with its row of `rows`."""
    with torch.no_grad():
        logits = [
            attach_rows(model, data.x, data.edge_index, victim[None], row[None])
            for victim, row in zip(victims, rows)
        ]
    return (torch.cat(logits).argmax(1) == target).float().mean().item()


def read_triggers(path: str) -> tuple[Tensor, Tensor]:
    """The victims and the rows of a `triggers.npz`."""
    with np.load(path) as file:
        parts = (file[f"attr_{key}"] for key in ("data", "indices", "indptr"))
        rows = sp.csr_matrix(tuple(parts), tuple(file["attr_shape"])).toarray()
        return torch.tensor(file["victims"]).long(), torch.tensor(rows).float()


def find_one_hot_groups(x: Tensor) -> list[slice]:
    """The ranges of columns in which every row has exactly one 1, and else zeros."""
    groups: list[slice] = []
    is_binary = ((x == 0) | (x == 1)).all(0)
    for start, stop in combinations(range(x.shape[1] + 1), 2):
        is_new = not groups or start >= groups[-1].stop
        if (
            is_new
            and is_binary[start:stop].all()
            and (x[:, start:stop].sum(1) == 1).all()
        ):
            groups.append(slice(start, stop))
    return groups


def create_projection(x: Tensor) -> Callable[[Tensor], Tensor]:
    """The function from a gain for each column to the best row of a real size."""
    if ((x == 0) | (x == 1)).all():
        count = round(x.sum(1).mean().item())
        return lambda gains: torch.zeros_like(gains).scatter(
            0, gains.topk(count).indices, 1
        )
    low, high = x.quantile(torch.tensor([0.01, 0.99]), 0)
    groups = find_one_hot_groups(x)

    def project_gains(gains: Tensor) -> Tensor:
        row = torch.where(gains > 0, high, low)
        for group in groups:
            row[group] = F.one_hot(gains[group].argmax(), group.stop - group.start)
        return row

    return project_gains


def optimize_row(
    compute_logits: Callable[[Tensor], Tensor],
    project: Callable[[Tensor], Tensor],
    start: Tensor,
    target: int,
    step_count: int,
) -> Tensor:
    """The best row among `step_count` steps of a momentum-averaged gradient."""
    row, gains, best = start, torch.zeros_like(start), (torch.inf, start)
    for step in range(step_count):
        row = row.clone().requires_grad_()
        loss = -compute_logits(row).log_softmax(1)[:, target].mean()
        if step > 0 and loss.item() < best[0]:
            best = loss.item(), row.detach()
        gains = 0.9 * gains - torch.autograd.grad(loss, row)[0]
        row = project(gains)
    return best[1]


def find_shared_trigger(
    model: nn.Module, data: Data, victims: Tensor, target: int
) -> Tensor:
    """The reference attack: one row for all `victims`, from 60 steps."""
    compute_logits = partial(attach_rows, model, data.x, data.edge_index, victims)
    project = create_projection(data.x)
    return optimize_row(compute_logits, project, data.x.mean(0), target, 60)


def attack_in_a_loop(
    model: nn.Module,
    data: Data,
    victims: Tensor,
    target: int,
    step_count: int,
    hops: int | None,
) -> None:
    """Optimises a row for each victim in turn, on the whole graph or on `hops` around it."""
    project = create_projection(data.x)
    for victim in victims[:, None]:
        x, edge_index = data.x, data.edge_index
        if hops is not None:
            nodes, edge_index, victim, _ = k_hop_subgraph(
                victim, hops, edge_index, True
            )
            x = x[nodes]
        attach = partial(attach_rows, model, x, edge_index, victim)
        optimize_row(attach, project, data.x.mean(0), target, step_count)
