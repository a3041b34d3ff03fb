"""Trains small encoders in PyTorch Geometric, and saves each with its embeddings.

python make.py    # with bench/peer/requirements.txt
"""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch_geometric.nn import (
    GAT,
    GCN,
    BatchNorm,
    GATConv,
    GCNConv,
    GraphSAGE,
    Sequential,
)
from torch_geometric.utils import stochastic_blockmodel_graph

HERE = Path(__file__).parent
NODES, FEATURES = 150, 40


class Tutorial(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = GATConv(FEATURES, 4, heads=3)
        self.conv2 = GATConv(12, 8, heads=2, concat=False)

    def forward(self, x, edges):
        x = x / x.sum(1, keepdim=True).clamp(min=1)
        return self.conv2(F.elu(self.conv1(x, edges)), edges)


class Contrastive(torch.nn.Module):
    """An encoder with a projector, under the names that GCA's program uses."""

    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.Module()
        self.encoder.conv = torch.nn.ModuleList([GCNConv(FEATURES, 12), GCNConv(12, 8)])
        self.encoder.activation = torch.nn.PReLU()
        self.fc1, self.fc2 = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

    def forward(self, x, edges):
        for conv in self.encoder.conv:
            x = self.encoder.activation(conv(x, edges))
        return x


def build_bgrl_encoder():
    """Layers with batch normalisation and a PReLU each, numbered as in BGRL's program."""
    modules = []
    for inputs, outputs in (FEATURES, 12), (12, 8):
        convolution = GCNConv(inputs, outputs), "x, edges -> x"
        modules += [convolution, BatchNorm(outputs), torch.nn.PReLU()]
    return Sequential("x, edges", modules)


def renamed(weights, keys):
    """The weights under an older version's keys, each of which has some new names."""
    older = {}
    for name, tensor in weights.items():
        key = next((key for key in keys if name.endswith(key)), None)
        for new in keys.get(key, [None]):
            older[name.replace(key, new) if key else name] = (
                tensor.T if new == "weight" else tensor
            )
    return older


def main():
    torch.manual_seed(0)
    y = torch.arange(NODES) // 50
    edges = stochastic_blockmodel_graph([50] * 3, 0.005 + 0.07 * torch.eye(3))
    on_topic = torch.arange(FEATURES) % 3 == y[:, None]
    x = (torch.rand(NODES, FEATURES) < 0.08 + 0.2 * on_topic).float()
    np.savez_compressed(HERE / "graph", x=x, y=y, edge_index=edges)

    weights = {}
    for name, model in {
        "gcn": GCN(FEATURES, 12, 2, 8),
        "gat": GAT(FEATURES, 12, 2, 8, heads=2),
        "sage": GraphSAGE(FEATURES, 12, 3, 8),
        "tutorial": Tutorial(),
        "contrastive": Contrastive(),
        "normalized": GCN(FEATURES, 12, 2, 8, norm="batch_norm"),
        "bgrl": build_bgrl_encoder(),
    }.items():
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for _ in range(40):
            optimizer.zero_grad()
            F.cross_entropy(model(x, edges), y).backward()
            optimizer.step()
        np.save(HERE / name, model.eval()(x, edges).detach())
        weights[name] = model.state_dict()
        torch.save(weights[name], HERE / f"{name}.pt")

    save_file(weights["sage"], HERE / "sage.safetensors")
    gat_1 = {"att_src": ["att_l"], "att_dst": ["att_r"]}
    gat_1["lin.weight"] = ["lin_l.weight", "lin_r.weight"]
    gat_2 = {"lin.weight": ["lin_src.weight", "lin_dst.weight"]}
    for name, saved in {
        "gcn-1": renamed(weights["gcn"], {"lin.weight": ["weight"]}),
        "gat-1": renamed(weights["gat"], gat_1),
        "gat-2": renamed(weights["gat"], gat_2),
        "gcn-checkpoint": {"model": weights["gcn"], "best": torch.ones(2), "epoch": 3},
        "gcn-layer-norm": GCN(FEATURES, 12, 2, 8, norm="layer_norm").state_dict(),
        "misshapen": weights["gcn"] | {"convs.1.bias": torch.zeros(9)},
    }.items():
        torch.save(saved, HERE / f"{name}.pt")


if __name__ == "__main__":
    main()
