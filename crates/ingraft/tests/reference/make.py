"""Stores what PyTorch Geometric computes on a small graph, for the two reference.rs.

    python make.py    # with bench/peer/requirements.txt

Each case is an encoder with a loss, and holds the weights, the output, the loss, each
weight's gradient, and the weights after three optimiser steps. DGI and BGRL have the
loss of each of five steps, and number their heads and gradients in ingraft's order.
"""

import copy
import math
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch_geometric.nn import BatchNorm, DeepGraphInfomax, GATConv, GCNConv, SAGEConv

NODES, FEATURES, WIDTHS, HEADS = 14, 9, (8, 6), 2
# The order in which ingraft's DGI shuffles 14 nodes in a step whose seed is 0.
PERMUTATION = [13, 9, 6, 4, 5, 3, 0, 8, 2, 11, 12, 10, 7, 1]
STEPS, SCHEDULE_STEPS, WARMUP_STEPS = 5, 10, 2


def guard(x, edges):
    """GNNGuard's surviving arcs, then those arcs with the loops, and their weights."""
    similarity = F.cosine_similarity(x[edges[0]], x[edges[1]])
    edges, similarity = edges[:, similarity >= 0.1], similarity[similarity >= 0.1]
    totals = x.new_zeros(NODES).index_add(0, edges[0], similarity)
    own = 1 / (1 + torch.bincount(edges[0], minlength=NODES))
    looped = torch.cat([edges, torch.arange(NODES).repeat(2, 1)], 1)
    return edges, looped, torch.cat([similarity / totals[edges[0]], own]).exp()


class Encoder(nn.Module):
    def __init__(self, kind):
        super().__init__()
        layer = {
            "gcn": GCNConv,
            "gnnguard": GCNConv,
            "gat": lambda inputs, outputs: GATConv(inputs, outputs // HEADS, HEADS),
            "sage": SAGEConv,
        }[kind]
        self.convs = nn.ModuleList([layer(FEATURES, WIDTHS[0]), layer(*WIDTHS)])
        self.act, self.guarded = nn.PReLU(), kind == "gnnguard"

    def forward(self, x, edges):
        for conv in self.convs:
            arguments = [edges]
            if self.guarded:
                edges, *arguments = guard(x.detach(), edges)
            x = self.act(conv(x, *arguments))
        return x


def info_nce(z):
    a, b = F.normalize(z).chunk(2)

    def one_side(anchor, other):
        within, across = (anchor @ anchor.T / 0.4).exp(), (anchor @ other.T / 0.4).exp()
        return -(across.diag() / (within.sum(1) - within.diag() + across.sum(1))).log()

    return (one_side(a, b) + one_side(b, a)).mean() / 2


def cca(z):
    a, b = ((view - view.mean(0)) / view.std(0) for view in z.chunk(2))
    excess = (view.T @ view / len(a) - torch.eye(WIDTHS[1]) for view in (a, b))
    return -(a.T @ b).trace() / len(a) + 0.05 * sum(c.square().sum() for c in excess)


def cross_entropy(z):
    return F.cross_entropy(z, torch.arange(NODES) % WIDTHS[1])


class DgiEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs, self.act = nn.ModuleList([GCNConv(FEATURES, WIDTHS[1])]), nn.PReLU()

    def forward(self, x, edges):
        return self.act(self.convs[0](x, edges))


class BgrlEncoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([GCNConv(FEATURES, WIDTHS[0]), GCNConv(*WIDTHS)])
        self.norms = nn.ModuleList(BatchNorm(width, momentum=0.99) for width in WIDTHS)
        self.acts = nn.ModuleList(nn.PReLU() for _ in WIDTHS)
        for conv in self.convs:
            conv.bias.requires_grad_(False)

    def forward(self, x, edges):
        for conv, norm, act in zip(self.convs, self.norms, self.acts):
            x = act(norm(conv(x, edges)))
        return x


def perturb_weights(module):
    for weight in module.double().parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return module


def record_training(case, encoder, heads, adam, compute_loss, finish_step):
    """Trains for STEPS steps. Numbered matrices are transposed, as ingraft holds them."""

    def copy_state(prefix):
        state = encoder.state_dict().items()
        return {f"{prefix}/{k}": v.clone() for k, v in state if v.is_floating_point()}

    def number_tensors(prefix, tensors):
        matrices = (torch.atleast_2d(tensor.t()).clone() for tensor in tensors)
        return {f"{prefix}/{index}": matrix for index, matrix in enumerate(matrices)}

    state = [weight for weight in encoder.parameters() if weight.requires_grad]
    if case == "dgi":
        state[:2] = encoder.convs[0].lin.weight, encoder.convs[0].bias
    stored = copy_state(f"{case}/weight") | number_tensors(f"{case}/head", heads)
    optimizer = adam(state + heads)
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = stored[f"{case}/loss/{step}"] = compute_loss(optimizer, step)
        loss.backward()
        if step == 0:
            gradients = (weight.grad for weight in state + heads)
            stored |= number_tensors(f"{case}/gradient", gradients)
        optimizer.step()
        finish_step(step)
    return stored | copy_state(f"{case}/stepped")


def record_dgi(x, edges):
    encoder = perturb_weights(DgiEncoder())
    discriminator = perturb_weights(nn.Linear(WIDTHS[1], WIDTHS[1], bias=False))
    bias = nn.Parameter(x.new_zeros(1))
    oracle = DeepGraphInfomax(WIDTHS[1], encoder, None, None)
    oracle.weight.data = discriminator.weight.data.T

    def compute_loss(_optimizer, step):
        real, corrupted = encoder(x, edges), encoder(x[PERMUTATION], edges)
        summary = real.mean(0).sigmoid()
        scores = discriminator(torch.cat([real, corrupted])) @ summary + bias
        labels = (torch.arange(2 * NODES) < NODES).double()
        loss = F.binary_cross_entropy_with_logits(scores, labels)
        # PyTorch Geometric has no bias, and sums the two means.
        assert step > 0 or torch.isclose(
            2 * loss, oracle.loss(real, corrupted, summary)
        )
        return loss

    adam = partial(torch.optim.Adam, lr=0.01)
    heads = [discriminator.weight, bias]
    return record_training("dgi", encoder, heads, adam, compute_loss, lambda _: None)


def record_bgrl(x, edges):
    encoder, views = perturb_weights(BgrlEncoder()), (edges, edges.flip(0))
    target = copy.deepcopy(encoder).requires_grad_(False)
    hidden, act, output = nn.Linear(WIDTHS[1], 7), nn.PReLU(), nn.Linear(7, WIDTHS[1])
    predictor = perturb_weights(nn.Sequential(hidden, act, output))

    def compute_decay(step, steps):
        return (1 + math.cos(math.pi * step / steps)) / 2

    def compute_loss(optimizer, step):
        cosine = compute_decay(step - WARMUP_STEPS, SCHEDULE_STEPS - WARMUP_STEPS)
        factor = step / WARMUP_STEPS if step < WARMUP_STEPS else cosine
        optimizer.param_groups[0]["lr"] = 0.01 * factor
        q1, q2 = (predictor(encoder(x, view)) for view in views)
        y1, y2 = (target(x, view) for view in views)
        return 2 - (F.cosine_similarity(q1, y2) + F.cosine_similarity(q2, y1)).mean()

    def update_target(step):
        momentum = 1 - 0.5 * compute_decay(step, SCHEDULE_STEPS)
        for old, new in zip(target.parameters(), encoder.parameters()):
            old.data = momentum * old.data + (1 - momentum) * new.data

    adam = partial(torch.optim.AdamW, weight_decay=0.1)
    heads = [*hidden.parameters(), *output.parameters(), act.weight]
    return record_training("bgrl", encoder, heads, adam, compute_loss, update_target)


def main():
    torch.manual_seed(0)
    x = (torch.rand(NODES, FEATURES) < 0.35) * torch.rand(NODES, FEATURES)
    # One-way arcs, as in an augmented view, and a last node that receives none.
    arcs = (torch.rand(NODES, NODES) < 0.3).fill_diagonal_(False)
    arcs[-1] = False
    edges, x = arcs.nonzero().T.flip(0), x.double()
    stored = {"features": x, "arcs": arcs.float()}
    for kind in "gcn", "gat", "sage", "gnnguard":
        for loss in info_nce, cca, cross_entropy:
            case, encoder = f"{kind}/{loss.__name__}", Encoder(kind).double()
            for weight in encoder.parameters():
                weight.data += 0.2 * torch.randn_like(weight)
            adam = torch.optim.AdamW if loss is cross_entropy else torch.optim.Adam
            optimizer = adam(encoder.parameters(), 0.01, weight_decay=0.1)
            for step in range(3):
                optimizer.zero_grad()
                output = encoder(x, edges)
                value = loss(output)
                value.backward()
                if step == 0:
                    stored |= {f"{case}/output": output, f"{case}/loss": value}
                    for name, weight in encoder.named_parameters():
                        stored[f"{case}/weight/{name}"] = weight.clone()
                        stored[f"{case}/gradient/{name}"] = weight.grad.clone()
                optimizer.step()
            for name, weight in encoder.named_parameters():
                stored[f"{case}/stepped/{name}"] = weight
    stored |= record_dgi(x, edges) | record_bgrl(x, edges)
    values = {name: v.detach().float().contiguous() for name, v in stored.items()}
    save_file(values, Path(__file__).with_name("pytorch.safetensors"))


if __name__ == "__main__":
    main()
