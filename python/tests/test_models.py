"""Attacks through a user's PyTorch model and training function."""

import copy
import re

import ingraft
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import APPNP, GCNConv

NATURAL = {
    "adversary": "natural",
    "attack": "greedy",
    "attack_epochs": 5,
    "budget": 0.02,
}


class Net(torch.nn.Module):
    def __init__(self, is_local=True):
        super().__init__()
        self.first, self.second = GCNConv(60, 16), GCNConv(16, 2)
        self.norm = torch.nn.BatchNorm1d(16)
        self.propagation = APPNP(K=0 if is_local else 10, alpha=0.2)
        self.register_buffer("call_count", torch.zeros(()))

    def forward(self, x, edge_index, edge_weight=None):
        self.call_count += 1
        hidden = self.norm(self.first(x, edge_index, edge_weight)).relu()
        logits = self.second(
            F.dropout(hidden, 0.5, self.training), edge_index, edge_weight
        )
        return self.propagation(logits, edge_index)


class Wrapper(torch.nn.Module):
    def __init__(self, model, convert=lambda logits: logits):
        super().__init__()
        self.model, self.convert = model, convert

    def forward(self, x, edge_index):
        return self.convert(self.model(x, edge_index))


class DataWrapper(Wrapper):
    def forward(self, data):
        return self.model(data.x, data.edge_index)


class WeightWrapper(Wrapper):
    def forward(self, x, edge_index, edge_weight):
        return self.model(x, edge_index, edge_weight)


def fit_model(data, seed, is_local=True):
    torch.manual_seed(seed)
    model, train = Net(is_local), data.train_mask
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(20):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index, data.edge_weight)
        F.cross_entropy(logits[train], data.y[train]).backward()
        optimizer.step()
    return model


@pytest.fixture(scope="module")
def data():
    data = ingraft.generate(
        nodes=400, classes=2, features=60, words=6, degree=3
    ).to_pyg()
    sets = torch.arange(400) % 4
    data.train_mask, data.val_mask, data.test_mask = sets == 0, sets == 1, sets > 1
    return data


@pytest.fixture(scope="module")
def model(data):
    return fit_model(data, 0)


def list_flipped_nodes(result, data, model):
    """Replays the trigger on the whole graph, for each victim alone."""
    model, target = copy.deepcopy(model).eval(), result.split["target_class"]
    x = torch.cat([data.x, torch.tensor(result.trigger)[None]])
    weights = data.edge_weight
    clean = model(data.x, data.edge_index, weights).argmax(1)
    if weights is not None:
        weights = torch.cat([weights, weights.median().repeat(2)])
    flipped = []
    for victim in result.split["test"]:
        arcs = torch.cat(
            [data.edge_index, torch.tensor([[victim, 400], [400, victim]])], 1
        )
        if target not in (data.y[victim], clean[victim]):
            flipped += (
                [victim] if model(x, arcs, weights)[victim].argmax() == target else []
            )
    return flipped


@pytest.mark.parametrize("is_local", [True, False])
def test_model_gets_its_own_directed_weighted_edges(data, is_local):
    generator = torch.Generator().manual_seed(0)
    kept = data.edge_index[:, torch.rand(data.num_edges, generator=generator) < 0.7]
    directed = data.clone()
    directed.edge_index = torch.cat([kept, torch.arange(50).repeat(2, 1)], 1)
    directed.edge_weight = 0.2 + torch.rand(directed.num_edges, generator=generator)
    model = fit_model(directed, 0, is_local)
    result = ingraft.backdoor(directed, model=model, **NATURAL)
    assert result.settings["model_access"] == "gradients"
    assert 0.1 < result.metrics["fr"] < 1
    assert result.split["flipped"].tolist() == list_flipped_nodes(
        result, directed, model
    )


@pytest.mark.parametrize(
    "wrap, settings",
    [
        (DataWrapper, {}),
        (WeightWrapper, {}),
        (lambda model: Wrapper(model, lambda z: z.log_softmax(1)), {}),
        (lambda model: Wrapper(model, lambda z: z.softmax(1)), {}),
        (lambda model: Wrapper(model, lambda z: z[:, 1] - z[:, 0]), {}),
        (lambda model: Wrapper(model, lambda z: (z[:, 1:] - z[:, :1]).sigmoid()), {}),
        (lambda model: Wrapper(model, lambda z: (None, z)), {"model_output_key": 1}),
        (lambda model: Wrapper(model, lambda z: {"z": z}), {"model_output_key": "z"}),
    ],
)
def test_every_form_gives_the_same_attack(data, model, wrap, settings):
    expected = ingraft.backdoor(data, model=model, **NATURAL)
    actual = ingraft.backdoor(data, model=wrap(model), **NATURAL, **settings)
    assert actual.settings["model_access"] == "gradients"
    assert actual.metrics["accuracy"] == expected.metrics["accuracy"]
    assert actual.metrics["fr"] == pytest.approx(expected.metrics["fr"], abs=0.03)


@pytest.mark.parametrize(
    "convert", [torch.Tensor.detach, torch.Tensor.numpy, lambda z: (z * 100).round()]
)
def test_model_without_usable_gradients_is_attacked_by_transfer(data, model, convert):
    result = ingraft.backdoor(data, model=Wrapper(model, convert), epochs=2, **NATURAL)
    assert result.settings["model_access"] == "queries"
    assert "asr_before_transfer" in result.metrics


def test_module_is_left_as_it_was_given(data, model):
    module = copy.deepcopy(model).train()
    module.norm.eval()
    module.first.bias.requires_grad_(False)
    module.second.bias.grad = torch.ones(2)

    def describe_module():
        tensors = {key: value.tolist() for key, value in module.state_dict().items()}
        gradients = [(p.requires_grad, repr(p.grad)) for p in module.parameters()]
        return tensors, gradients, [part.training for part in module.modules()]

    expected = describe_module()
    with torch.no_grad():
        result = ingraft.backdoor(data, model=module, **NATURAL)
    assert result.settings["model_access"] == "gradients"
    assert describe_module() == expected


def test_unsupported_forms_are_named(data, model):
    class NeedsPositions(Wrapper):
        def forward(self, x, edge_index, pos):
            return self.model(x, edge_index)

    class Heterogeneous(Wrapper):
        def forward(self, x_dict, edge_index_dict):
            return self.model(x_dict["a"], edge_index_dict["a"])

    for graph, module, message in [
        (data, Wrapper(model, lambda z: (z, z)), "model_output_key, one of 0, 1"),
        (data, NeedsPositions(model), "needs the argument pos"),
        (data, Heterogeneous(model), "heterogeneous"),
        (HeteroData(), model, "heterogeneous"),
    ]:
        with pytest.raises(ingraft.InvalidArgumentError, match=message):
            ingraft.backdoor(graph, model=module, **NATURAL)


def raise_error(error):
    raise error


@pytest.mark.parametrize("call_index", [0, 6, 16])
@pytest.mark.parametrize(
    "fault, error",
    [
        (lambda z: 1 / 0, ZeroDivisionError),
        (lambda z: raise_error(KeyboardInterrupt), KeyboardInterrupt),
        (lambda z: z * torch.nan, ingraft.InvalidArgumentError),
        (lambda z: z[1:], ingraft.InvalidArgumentError),
        (lambda z: z.repeat(1, 3), ingraft.InvalidArgumentError),
    ],
)
def test_a_fault_in_one_call_ends_the_run(data, model, fault, error, call_index):
    calls = iter(range(10**6))
    faulty = Wrapper(model, lambda z: fault(z) if next(calls) == call_index else z)
    with pytest.raises(error):
        ingraft.backdoor(data, model=faulty, model_output="predictions", **NATURAL)


def test_fit_gets_the_users_data_with_injected_nodes_and_no_test_label(data):
    own = Data(**data.to_dict(), edge_weight=torch.full((data.num_edges,), 2.0))
    own.y, seen = 5 * data.y, []

    def fit_and_record(poisoned, seed):
        seen.append((poisoned.clone(), seed))
        poisoned.y = poisoned.y // 5
        return fit_model(poisoned, seed)

    settings = {"attack": "afgsm", "injected_nodes": 20, "victims": 2}
    result = ingraft.inject(own, fit=fit_and_record, **settings)
    assert result.metrics["target_drop"] > 0
    assert sorted(item.num_nodes for item, _ in seen) == [400, 400, 420, 420]
    assert len({seed for _, seed in seen}) == 2
    poisoned = seen[-1][0]
    assert torch.equal(poisoned.edge_index[:, : own.num_edges], own.edge_index)
    assert poisoned.edge_weight.tolist() == [2.0] * poisoned.num_edges
    assert np.array_equal(poisoned.x, result.poisoned.x)
    assert poisoned.train_mask.tolist() == own.train_mask.tolist() + [True] * 20
    assert poisoned.y[400:].tolist() == [5 * result.split["base_class"]] * 20
    assert torch.equal(poisoned.y[:400], own.y.masked_fill(own.test_mask, -1))


def test_poisoning_backdoor_retrains_the_users_model(data, model):
    settings = {"adversary": "poisoning", "attack": "b2", "data_size": 3}
    with pytest.raises(ingraft.NotApplicableError, match="as fit"):
        ingraft.backdoor(data, model=model, **settings)
    metrics = ingraft.backdoor(data, model=model, fit=fit_model, **settings).metrics
    assert metrics["asr"] > metrics["asr_on_clean_encoder"] + 0.2


def test_audit_with_fit_skips_only_crafting_and_states_its_fits(data, model, capsys):
    seeds = []

    def fit_and_count(poisoned, seed):
        seeds.append(seed)
        return fit_model(poisoned, seed)

    settings = {"attack_epochs": 3, "epochs": 2, "victims": 2, "injected_nodes": 16}
    metrics = ingraft.audit(data, model=model, fit=fit_and_count, **settings).metrics
    assert {row["name"] for row in metrics["skipped"]} == {
        "crafting-gcba",
        "crafting-greedy",
    }
    assert {row["model"] for row in metrics["verdicts"]} == {"user"}
    stated = int(re.search(r"up to (\d+) times", capsys.readouterr().err)[1])
    assert 0.7 * stated <= len(seeds) - 1 <= stated


@pytest.mark.parametrize("access", ["gradients", "queries"])
@pytest.mark.parametrize("is_local", [True, False])
def test_whole_graphs_confirm_the_flips_of_evade(data, is_local, access):
    model = fit_model(data, 0, is_local).eval()
    settings = {"injected_nodes": 2, "scored_nodes": 30, "attack_epochs": 12}
    if access == "queries":
        settings["query_budget"] = 30
    result = ingraft.evade(data, model=model, model_access=access, **settings)
    assert result.metrics["access"] == access and result.metrics["flipped"] > 0

    def is_flipped(victim, rows):
        arcs = torch.tensor([[victim, 400 + index] for index in range(len(rows))]).T
        edge_index = torch.cat([data.edge_index, arcs, arcs.flip(0)], 1)
        logits = model(torch.cat([data.x, torch.tensor(rows)]), edge_index)
        return logits[victim].argmax() == result.split["target_class"]

    triggers = zip(result.triggers["victims"], result.triggers["rows"], result.nodes)
    for victim, rows, node in triggers:
        counts = [str(count) for count in (1, 2) if is_flipped(victim, rows[:count])]
        assert node["fewest_nodes"] == next(iter(counts), "")
