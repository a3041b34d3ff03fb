"""The certified classifier outside ingraft, and the cleaning functions."""

import pickle
import subprocess
import sys

import ingraft
import numpy as np
import pytest
import torch
from torch_geometric.nn import GraphSAGE

SETTINGS = {"defense": "bounded-logits", "defense_epochs": 40, "progress": False}


@pytest.fixture(scope="module")
def data():
    """Imbalanced classes, and continuous features of which one has a large mean."""
    graph = ingraft.generate(
        nodes=400, classes=4, features=12, feature_kind="continuous"
    )
    data = graph.to_pyg()
    del data.injected_mask
    data.y = (data.y == 0).long()
    data.x[:, 0] += 20
    sets = torch.arange(400) % 5
    data.train_mask, data.val_mask, data.test_mask = sets < 2, sets == 2, sets > 2
    return data


@pytest.fixture(scope="module")
def result(data):
    return ingraft.certify(data, injected_nodes=2, **SETTINGS)


def append_nodes(data, rows, hosts):
    """`x` and `edge_index` with a new node for each row, joined to its host."""
    edges = torch.stack([torch.as_tensor(hosts), torch.arange(len(rows)) + len(data.x)])
    return torch.cat([data.x, rows]), torch.cat([data.edge_index, edges], 1)


@pytest.mark.parametrize(
    "encoder",
    [
        None,
        {"method": "grace", "architecture": "gat"},
        {"method": "bgrl", "architecture": "sage"},
    ],
)
def test_the_module_gives_our_logits_on_old_and_new_nodes(data, result, encoder):
    if encoder:
        result = ingraft.certify(data, width=16, epochs=3, **encoder, **SETTINGS)
    module, model = result.to_torch(), result.certified_model
    assert isinstance(module, torch.nn.Module) and module.classes == ["0", "1"]
    ours = model.predict(data)
    assert np.array_equal(ours.predicted, result.predictions["predicted"])
    assert np.array_equal(ours.radius, result.predictions["radius"])
    assert np.abs(module(data.x, data.edge_index).numpy() - ours.logits).max() < 1e-4

    x, edge_index = append_nodes(data, data.x[:50].flip(0) * 1.1, range(50))
    ours = model.predict(ingraft.Graph(edge_index, x))
    # Neither direction, repeated edges nor self-loops matter.
    messy = torch.cat([edge_index, edge_index[:, -9:], torch.arange(9).repeat(2, 1)], 1)
    assert np.abs(module(x, messy).numpy() - ours.logits).max() < 1e-4


def test_unbounded_features_flip_only_nodes_past_their_radius(data, result):
    module, predictions = result.to_torch(), result.predictions
    # Victims that are not adjacent are in each other's threat model, so they share a graph.
    victims, adjacency = [], result.graph.adjacency
    for node in np.argsort(predictions["radius"], kind="stable"):
        if (
            0 < predictions["radius"][node] < 10
            and not adjacency[[node]][:, victims].nnz
        ):
            victims.append(node)
    classes = torch.tensor(predictions["predicted"][victims])

    def count_flips(counts):
        hosts, torch_counts = np.repeat(victims, counts), torch.tensor(counts)
        rows = data.x[data.y.argsort()[[-1, 0]]][classes].repeat_interleave(
            torch_counts, 0
        )
        optimizer, is_flipped = torch.optim.Adam([rows.requires_grad_()], 2.0), False
        for _ in range(40):
            logits = module(*append_nodes(data, rows, hosts))[victims]
            is_flipped |= logits.argmax(1) != classes
            optimizer.zero_grad()
            (logits.gather(1, classes[:, None]).sum() * 2 - logits.sum()).backward()
            optimizer.step()
        for scale in (1e6, torch.finfo(torch.float32).max):
            logits = module(*append_nodes(data, rows.detach().sign() * scale, hosts))[
                victims
            ]
            is_flipped |= (logits.argmax(1) != classes) | logits.isnan().any(1)
        return int(is_flipped.sum())

    radii = predictions["radius"][victims]
    assert len(victims) > 30 and count_flips(radii) == 0
    assert count_flips(2 * radii + 2) > len(victims) / 4


def test_the_module_loads_without_ingraft(data, result):
    module = pickle.loads(pickle.dumps(result)).to_torch()
    torch.save(
        (module, data.x, data.edge_index, module(data.x, data.edge_index)), "all.pt"
    )
    code = """
import sys
sys.modules["ingraft"] = sys.modules["torch_geometric"] = None
import torch
module, x, edge_index, logits = torch.load("all.pt", weights_only=False)
assert torch.equal(module(x, edge_index), logits) and module.classes == ["0", "1"]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_audit_distils_a_model_and_its_code_runs(data):
    torch.manual_seed(0)
    net = GraphSAGE(12, 16, 2, 2)
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        logits = net(data.x, data.edge_index)[data.train_mask]
        torch.nn.functional.cross_entropy(logits, data.y[data.train_mask]).backward()
        optimizer.step()
    result = ingraft.audit(
        data, model=net.eval(), threats=["natural"], attack_epochs=5, progress=False
    )
    [fix] = [fix for fix in result.metrics["fixes"] if fix["recommended"]]
    assert (fix["defense"], fix["model"]) == ("bounded-logits", "user")
    scope = {"result": result, "data": data, "torch": torch}
    exec(str(result).partition("in Python:\n")[2], scope)
    is_correct = (scope["logits"].argmax(1) == data.y)[data.test_mask]
    recall = is_correct[data.y[data.test_mask] == 1].double().mean().item()
    assert recall == pytest.approx(fix["recall"]["1"])


def test_bad_input_names_its_cause(graph, result):
    with pytest.raises(
        ingraft.InvalidArgumentError, match="takes 12 features.* has 60"
    ):
        result.certified_model.predict(graph)
    trained = ingraft.train(graph, epochs=1, width=8, progress=False)
    with pytest.raises(ingraft.NotApplicableError, match="bounded-logits"):
        trained.to_torch()
    trained.save("run")
    with pytest.raises(ingraft.FileError, match="encoder.safetensors.*not a certified"):
        ingraft.CertifiedModel.read("run/encoder.safetensors")
    with pytest.raises(ingraft.InvalidArgumentError):
        ingraft.label_check(graph)


def test_jaccard_keeps_the_edges_that_share_features(graph):
    data = graph.to_pyg()
    del data.injected_mask
    data.edge_attr = torch.arange(data.num_edges)
    first, second = data.x[data.edge_index].bool()
    is_similar = (first & second).sum(1) / (first | second).sum(1) > 0.11
    cleaned = ingraft.jaccard(data, threshold=0.11)
    assert 0 < cleaned.num_edges < data.num_edges
    assert torch.equal(cleaned.edge_attr, data.edge_attr[is_similar])
    assert np.array_equal(
        ingraft.jaccard(graph, threshold=0.11).edge_index, cleaned.edge_index
    )


def test_label_check_rejects_wrong_labels(data):
    data = data.clone()
    wrong = (data.train_mask & (data.y == 0)).nonzero()[:10, 0]
    data.y[wrong], data.x[:, 0] = 1, 0
    cleaned = ingraft.label_check(data)
    assert cleaned.rejected_mask[wrong].sum() >= 8 and cleaned.rejected_mask.sum() < 30
    assert torch.equal(cleaned.train_mask | cleaned.rejected_mask, data.train_mask)
    assert not (cleaned.train_mask & cleaned.rejected_mask).any()
    assert not cleaned.rejected_mask[cleaned.edge_index].any()
    masks = (data.train_mask, data.val_mask, data.test_mask)
    graph = ingraft.label_check(
        ingraft.Graph(data.edge_index, data.x, data.y), split=masks
    )
    assert np.array_equal(graph.labels == -1, cleaned.rejected_mask)
