"""Attacks on the whole graph, through a user's PyTorch model and training function."""

import ingraft
import pytest
import torch
from test_models import Wrapper, data, fit_model  # noqa: F401
from torch_geometric.nn import SAGEConv

# ruff: noqa: F811
BRIEF = {"edge_budget": 0.1, "attack_epochs": 10, "progress": False}


class DataModel(Wrapper):
    def forward(self, data):
        return self.model(data.x, data.edge_index, data.edge_weight)


class CountsEveryArc(Wrapper):
    """Takes weights, but an arc of weight 0 still changes its output."""

    def __init__(self, model):
        super().__init__(model)
        self.mean = SAGEConv(60, 2)

    def forward(self, x, edge_index, edge_weight=None):
        return self.model(x, edge_index, edge_weight) + self.mean(x, edge_index)


@pytest.fixture(scope="module")
def model(data):
    return fit_model(data, 0).eval()


@pytest.mark.parametrize(
    ("attack", "wrap", "access"),
    [
        ("prbcd", lambda model: model, "gradients"),
        ("grbcd", DataModel, "gradients"),
        ("prbcd", Wrapper, "transfer"),
        ("grbcd", CountsEveryArc, "transfer"),
        ("nettack", Wrapper, "transfer"),
        ("pgd", Wrapper, "gradients"),
        ("tdgia", DataModel, "gradients"),
    ],
)
def test_the_perturbed_graph_replays_in_pytorch(data, model, attack, wrap, access):
    settings = BRIEF | ({"attack_epochs": None} if attack == "nettack" else {})
    wrapped = wrap(model).eval()
    result = ingraft.evade(data, model=wrapped, attack=attack, **settings)

    @torch.no_grad()
    def mark_correct(graph):
        inputs = (graph,) if wrap is DataModel else (graph.x, graph.edge_index)
        return (wrapped(*inputs).argmax(1)[: data.num_nodes] == data.y)[data.test_mask]

    before, after = mark_correct(data), mark_correct(result.perturbed.to_pyg())
    metrics = result.metrics
    assert metrics["accuracy"] == pytest.approx(after.double().mean().item())
    # The attack changes predictions, which corrects some wrong ones too.
    assert metrics["harm"] == pytest.approx((~after[before]).double().mean().item())
    assert metrics["harm"] > 0.05
    assert metrics["access"] == access


def test_poison_retrains_the_users_model(data):
    result = ingraft.poison(data, fit=fit_model, victims=2, **BRIEF)
    assert result.metrics["accuracy"] < result.metrics["accuracy_clean"]
    assert result.poisoned.edge_index.shape != result.graph.edge_index.shape


def test_the_gate_fails_on_perturbations(data, model):
    settings = {"threats": ["perturbation"], "max_perturbation_drop": 0.02, **BRIEF}
    metrics = ingraft.audit(data, model=model, **settings).metrics
    rows = [(row["name"], row["model"], row["gated"]) for row in metrics["verdicts"]]
    assert rows == [("evade-prbcd", "user", True), ("evade-tdgia", "user", True)]
    assert metrics["gate"] == "failed"
