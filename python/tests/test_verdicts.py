"""Verdicts on models as users write them in PyTorch Geometric."""

import pickle
from pathlib import Path

import ingraft
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import GCN, GraphSAGE, SAGEConv, SGConv

CASES = Path(__file__).parents[2] / "crates/ingraft/tests/files/audit"
SHORT_RUN = {"width": 16, "epochs": 5, "attack_epochs": 3}
ENCODER_METADATA = {
    "activation": "relu",
    "final_activation": False,
    "input_scaling": "none",
}
PREDICTIONS = {"model_output": "predictions"}


def fit_model(model, graph, labels=None, weight=None, epochs=40):
    data = graph.to_pyg()
    labels = data.y if labels is None else torch.as_tensor(labels)
    train = torch.as_tensor(graph.splits[0][0] if graph.splits else np.arange(100))
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-3)
    for _ in range(epochs):
        optimizer.zero_grad()
        logits = model(data.x, data.edge_index)
        F.cross_entropy(logits[train], labels[train], weight=weight).backward()
        optimizer.step()
    return model.eval()


def compute_output(model, graph):
    data, like = graph.to_pyg(), next(model.parameters())
    return model.eval()(data.x.to(like), data.edge_index).detach()


class FraudModel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.input, self.head = torch.nn.Linear(17, 32), torch.nn.Linear(32, 2)
        self.convs = torch.nn.ModuleList(SAGEConv(32, 32) for _ in range(2))
        self.norms = torch.nn.ModuleList(torch.nn.BatchNorm1d(32) for _ in range(2))

    def forward(self, x, edge_index):
        hidden = self.input(x)
        for conv, norm in zip(self.convs, self.norms):
            update = norm(conv(hidden, edge_index)).relu()
            hidden = hidden + F.dropout(update, 0.3, self.training)
        return self.head(hidden)


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def fraud_case():
    torch.manual_seed(0)
    graph = ingraft.load(CASES / "accounts.npz")
    return graph, fit_model(
        FraudModel(), graph, weight=torch.tensor([1.0, 4.0]), epochs=60
    )


def test_certify_keeps_and_shows_the_recall_of_fraud(fraud_case):
    graph, model = fraud_case
    result = ingraft.certify(graph, model=model, **PREDICTIONS)
    test, predicted = graph.splits[0][2], compute_output(model, graph).argmax(1).numpy()
    for index, name in enumerate(graph.classes):
        recall = np.mean(predicted[test[graph.labels[test] == index]] == index)
        assert result.metrics["recall_without_defense"][name] == pytest.approx(recall)
        assert result.metrics["recall"][name] >= 0.9 * recall
    assert "Certified recall" in repr(result)


def test_the_gate_counts_only_test_nodes_that_the_model_gets_right(fraud_case):
    graph, model = fraud_case
    settings = {"max_asr": 1.0, "target_class": 0, "scored_nodes": 200, **SHORT_RUN}
    with pytest.raises(ingraft.InconclusiveError) as caught:
        ingraft.audit(
            graph, model=model, model_access="queries", query_budget=20, **settings
        )
    result = pickle.loads(pickle.dumps(caught.value)).result
    assert result.metrics["gate"] == "inconclusive"

    first, row = result.metrics["verdicts"][:2]
    assert (first["name"], first["access"]) == ("evade-targeted", "queries")
    split = result.parts["natural-gcba"].split
    assert set(split["test"]) <= set(graph.splits[0][2])
    predicted = compute_output(model, graph).argmax(1).numpy()
    victims = [node for node in split["test"] if graph.labels[node] & predicted[node]]
    assert (row["model"], row["access"]) == ("user", "transfer")
    assert row["victim_count"] == len(victims)
    assert row["harm"] == pytest.approx(np.isin(victims, split["flipped"]).mean())


def test_a_defence_that_loses_a_class_is_never_recommended(graph):
    def erase_features(visible_graph):
        x = visible_graph.x.copy()
        x[np.arange(len(x)) % 20 != 0] = 0
        return visible_graph.replace(
            features=x, edge_index=visible_graph.edge_index[:, :2]
        )

    settings = {"threats": ["injection"], "attack_epochs": 2, "victims": 2}
    result = ingraft.audit(graph, defense=erase_features, **settings)
    for row in result.metrics["verdicts"]:
        assert row["lost_classes"] and row["verdict"] == "inconclusive"
    assert "loses class" in repr(result)


def test_a_permuted_class_order_is_detected_and_can_be_stated():
    graph, names = ingraft.load(CASES / "masks.npz"), ["spam", "ham", "other"]
    model = fit_model(GCN(60, 16, 2, 3), graph)
    named = ingraft.Graph(graph.edge_index, graph.x, np.array(names)[graph.labels])
    with pytest.raises(ingraft.InvalidArgumentError, match="order spam,ham,other"):
        ingraft.audit(named, model=model, **PREDICTIONS, **SHORT_RUN)
    stated = ingraft.certify(named, model=model, class_order=names)
    assert stated.metrics["accuracy_without_defense"] > 0.8


@pytest.mark.parametrize("values", [[1, 2, 4], [0, 1, 3], [1, 2, 3]])
def test_score_column_k_is_label_k(graph, values):
    labels = np.array(values)[graph.labels]
    model = fit_model(GCN(60, 16, 2, max(values) + 1), graph, labels)
    gapped = ingraft.Graph(graph.edge_index, graph.x, labels)
    result = ingraft.certify(gapped, model=model)
    is_correct = compute_output(model, graph).argmax(1).numpy() == labels
    expected = is_correct[result.split["test"]].mean()
    assert result.metrics["accuracy_without_defense"] == pytest.approx(expected)


@pytest.mark.parametrize("norm", ["graph_norm", "layer_norm"])
def test_a_norm_over_the_whole_graph_gets_no_certificate(graph, norm):
    model = fit_model(GCN(60, 16, 2, 3, norm=norm), graph)
    with pytest.raises(ingraft.NotApplicableError, match="couples unconnected"):
        ingraft.certify(graph, model=model, **PREDICTIONS)


def test_weights_of_a_different_model_are_refused(graph):
    data, simple = graph.to_pyg(), torch.nn.ModuleDict({"conv1": SGConv(60, 3, K=2)})
    one_way = data.edge_index[:, data.edge_index[0] < data.edge_index[1]]
    cases = [
        (model, compute_output(model, graph))
        for model in (
            GraphSAGE(60, 16, 2, aggr="max"),
            GraphSAGE(60, 16, 2, normalize=True),
        )
    ]
    directed = GCN(60, 16, 2)
    cases += [(directed, directed(data.x, one_way).detach())]
    cases += [(simple, simple["conv1"](data.x, data.edge_index).detach())]
    for model, output in cases:
        for reference in None, output:
            with pytest.raises((ingraft.FileError, ingraft.InvalidArgumentError)):
                weights = model.state_dict()
                ingraft.train(
                    graph, encoder=weights, reference=reference, **ENCODER_METADATA
                )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_reference_may_be_log_probabilities_or_in_16_bits(graph, dtype):
    model = fit_model(GCN(60, 16, 2, 3), graph).to(dtype)
    settings = {"encoder": model.state_dict(), **ENCODER_METADATA}
    for reference in (
        compute_output(model, graph),
        compute_output(model, graph).log_softmax(1),
    ):
        ingraft.train(graph, reference=reference, **settings)
        with pytest.raises(ingraft.FileError, match="differs"):
            wrong = settings | {"activation": "elu"}
            ingraft.train(graph, reference=reference, **wrong)


@pytest.mark.parametrize("names", [("module_0", "module_2"), ("conv_in", "conv_end")])
def test_reference_determines_layer_order(graph, names):
    model = GCN(60, 60, 2)
    weights = {
        key.replace("convs.0", names[0]).replace("convs.1", names[1]): value
        for key, value in model.state_dict().items()
    }
    checkpoint = {"state_dict": weights, "epoch": 3}
    result = ingraft.train(
        graph,
        encoder=checkpoint,
        reference=compute_output(model, graph),
        **ENCODER_METADATA,
    )
    for key, expected in model.state_dict().items():
        assert torch.equal(result.encoder.state_dict()[key], expected)
    with pytest.raises(ingraft.FileError, match="not numbered consecutively"):
        ingraft.scan(graph, encoder=checkpoint, **ENCODER_METADATA)


@pytest.mark.parametrize("width, output_width", [(16, 3), (64, 3), (64, 64)])
def test_scan_skips_supervised_weights(graph, width, output_width):
    model = fit_model(GCN(60, width, 2, output_width), graph, epochs=100)
    metrics = ingraft.scan(
        graph, encoder=model.state_dict(), **ENCODER_METADATA
    ).metrics
    assert not metrics["suspicious"] and "supervised" in metrics["weights_skipped"]
