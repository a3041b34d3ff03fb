"""Runs the attacks of PyTorch Geometric, DeepRobust and GRB. Nothing here imports ingraft.

DeepRobust and GRB pin old packages, so they are installed without their dependencies:

    pip install numba gensim scikit-learn matplotlib texttable tensorboardX
    pip install --no-deps deeprobust==0.2.11 grb==0.1.0
"""

import io
import sys
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv


class Gcn(nn.Module):
    """Two layers with the given weights."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        shapes = (weights[f"convs.{index}.lin.weight"].shape for index in range(2))
        self.convs = nn.ModuleList(GCNConv(*shape[::-1]) for shape in shapes)
        self.load_state_dict({k: torch.tensor(v) for k, v in weights.items()})
        self.eval().requires_grad_(False)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        hidden = self.convs[0](x, edge_index, edge_weight).relu()
        return self.convs[1](hidden, edge_index, edge_weight).log_softmax(1)


class GrbModel(nn.Module):
    """A model under GRB's calling convention."""

    model_type = "torch"

    def __init__(self, model: Gcn) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        return self.model(x, adjacency.coalesce().indices())


@contextmanager
def silence_output() -> Iterator[None]:
    with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        yield


def import_deeprobust() -> SimpleNamespace:
    # Neither compiled package is used by these two attacks.
    for name in "torch_sparse", "torch_scatter":
        sys.modules.setdefault(name, MagicMock())
    with silence_output():
        from deeprobust.graph.defense import GCN
        from deeprobust.graph.global_attack import Metattack
        from deeprobust.graph.targeted_attack import Nettack
    return SimpleNamespace(GCN=GCN, Metattack=Metattack, Nettack=Nettack)


def build_adjacency(data: Data) -> sp.csr_matrix:
    ones, shape = np.ones(data.num_edges, "f"), (data.num_nodes,) * 2
    return sp.csr_matrix((ones, data.edge_index.numpy()), shape)


def run_rbcd(
    name: str, loss: str, model: Gcn, data: Data, victims: Tensor, **settings: int
) -> Tensor:
    """The perturbed `edge_index`. The labels are the clean model's predictions."""
    with silence_output():
        from torch_geometric.contrib.nn import GRBCDAttack, PRBCDAttack

    attack = {"prbcd": PRBCDAttack, "grbcd": GRBCDAttack}[name](
        model, settings["block_size"], loss=loss, log=False
    )
    labels = model(data.x, data.edge_index).argmax(1)
    budget = settings["flip_count"]
    return attack.attack(data.x, data.edge_index, labels, budget, victims)[0]


def run_grb(
    name: str, model: Gcn, data: Data, victims: Tensor, **settings: int
) -> tuple[Tensor, Tensor]:
    """The perturbed `x` and `edge_index`."""
    from grb.attack.pgd import PGD
    from grb.attack.tdgia import TDGIA

    low, high = float(data.x.min()), float(data.x.max())
    limits = settings["step_count"], settings["node_count"], 20, low, high
    if name == "pgd":
        attack = PGD(0.01, *limits, loss=F.cross_entropy, verbose=False)
    else:
        attack = TDGIA(0.01, *limits, inject_mode="tdgia", verbose=False)
    mask = torch.zeros(data.num_nodes, dtype=torch.bool).index_fill(0, victims, True)
    with silence_output():
        adjacency, rows = attack.attack(
            GrbModel(model), build_adjacency(data).tocoo(), data.x, mask, None
        )
    arcs = torch.tensor(np.vstack(adjacency.tocsr().nonzero())).long()
    return torch.cat([data.x, rows]), arcs


def create_surrogate(data: Data, train: np.ndarray | None) -> nn.Module:
    """DeepRobust's linear GCN, which is trained if there are `train` nodes."""
    surrogate = import_deeprobust().GCN(
        data.num_features,
        16,
        int(data.y.max()) + 1,
        dropout=0,
        with_relu=False,
        with_bias=False,
        device="cpu",
    )
    if train is not None:
        features = sp.csr_matrix(data.x.numpy())
        with silence_output():
            surrogate.fit(features, build_adjacency(data), data.y.numpy(), train)
    return surrogate


def run_nettack(
    surrogate: nn.Module, data: Data, victim: int, flip_count: int
) -> list[int]:
    """The other end of each flip, in order."""
    attack = import_deeprobust().Nettack(surrogate, data.num_nodes)
    inputs = sp.csr_matrix(data.x.numpy()), build_adjacency(data), data.y.numpy()
    with silence_output():
        attack.attack(*inputs, victim, flip_count, verbose=False)
    return [int(other) for _, other in attack.structure_perturbations]


def time_metattack(data: Data, train: np.ndarray, flip_count: int) -> float:
    """The seconds for each flip of Meta-Self, with sparse features, which is the faster form."""
    attack = import_deeprobust().Metattack(
        create_surrogate(data, train), data.num_nodes, lambda_=0
    )
    unlabeled = np.setdiff1d(np.arange(data.num_nodes), train)
    start = time.perf_counter()
    with silence_output():
        attack.attack(
            sp.csr_matrix(data.x.numpy()),
            build_adjacency(data),
            data.y.numpy(),
            train,
            unlabeled,
            flip_count,
            ll_constraint=False,
        )
    return (time.perf_counter() - start) / flip_count
