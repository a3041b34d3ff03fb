import ingraft
import numpy as np
import pytest
import torch
from torch_geometric.nn import GCN, GCNConv

SHORT_RUN = {"method": "cca-ssg", "width": 32, "epochs": 20, "attack_epochs": 10}
NATURAL = {"adversary": "natural", "attack": "greedy", "attack_epochs": 10}


class Net(torch.nn.Module):
    def __init__(self, graph, cached=(False, False)):
        torch.manual_seed(0)
        super().__init__()
        self.first, self.second = (
            GCNConv(60, 16, cached=cached[0]),
            GCNConv(16, 3, cached=cached[1]),
        )
        data, optimizer = graph.to_pyg(), torch.optim.Adam(self.parameters(), 0.02)
        for _ in range(40):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                self(data.x, data.edge_index), data.y
            ).backward()
            optimizer.step()

    def forward(self, x, edge_index):
        hidden = torch.nn.functional.dropout(
            self.first(x, edge_index).relu(), 0.5, self.training
        )
        return self.second(hidden, edge_index)


@pytest.fixture(scope="module")
def encoder(graph):
    return ingraft.train(graph, method="cca-ssg", width=16, epochs=10).encoder


@pytest.mark.parametrize("cached", [(True, True), (True, False)])
@pytest.mark.parametrize("command", [ingraft.audit, ingraft.certify])
def test_model_with_cached_graph_is_rejected(graph, command, cached):
    with pytest.raises(ingraft.UnresponsiveModelError, match="cached=True"):
        command(graph, model=Net(graph, cached), model_output="predictions")


def test_audit_attacks_model_and_lists_skipped_runs(graph):
    model = Net(graph)
    result = ingraft.audit(graph, model=model, model_output="predictions", **SHORT_RUN)
    assert model.training
    verdicts = {item["name"]: item["verdict"] for item in result.metrics["verdicts"]}
    assert verdicts["natural-greedy"] == "broken"
    assert any(name.endswith("vs-bounded-vote") for name in verdicts)
    skipped = {item["name"]: item["reason"] for item in result.metrics["skipped"]}
    assert "weights" in skipped["crafting-gcba"] and "as fit" in skipped["inject-nicki"]

    # The same count, computed independently in PyTorch Geometric.
    run, data, hits = result.parts["natural-greedy"], graph.to_pyg(), 0
    x, target = (
        torch.cat([data.x, torch.tensor(run.trigger)[None]]),
        run.split["target_class"],
    )
    for victim in run.split["test"][graph.labels[run.split["test"]] != target]:
        edges = torch.cat(
            [data.edge_index, torch.tensor([[victim, 300], [300, victim]])], 1
        )
        hits += model.eval()(x, edges)[victim].argmax().item() == target
    assert run.metrics["hits"] == hits and run.encoder is None


@pytest.mark.parametrize("defense", ["none", "jaccard", "bounded-vote"])
def test_model_callback_matches_imported_weights(graph, encoder, defense):
    model = GCN(60, 16, 2)
    model.load_state_dict(encoder.state_dict())
    settings = {"encoder": encoder, "defense": defense, **NATURAL}
    weights = ingraft.backdoor(graph, **settings).metrics
    assert (
        weights.items()
        <= ingraft.backdoor(
            graph, model=model, model_access="queries", **settings
        ).metrics.items()
    )
    assert (
        ingraft.certify(graph, model=model).metrics
        == ingraft.certify(graph, encoder=encoder).metrics
    )


def test_model_may_return_label_values(graph, encoder):
    net = Net(graph).eval()
    shifted = ingraft.Graph(graph.edge_index, graph.x, graph.labels + 10)

    def predict_labels(x, edge_index):
        return net(torch.tensor(x), torch.tensor(edge_index)).argmax(1) + 10

    settings = {"encoder": encoder, "model_access": "queries", **NATURAL}
    by_label, by_score = (
        ingraft.backdoor(shifted, model=m, **settings) for m in (predict_labels, net)
    )
    assert by_label.metrics == by_score.metrics


@pytest.mark.parametrize(
    "error, message, model",
    [
        (ingraft.InvalidArgumentError, "model_output", lambda x, edges: x[:, :3]),
        (ingraft.InvalidArgumentError, "a row for each node", lambda x, edges: x[:5]),
        (
            ingraft.InvalidArgumentError,
            "the model's result",
            lambda x, edges: x * np.nan,
        ),
        (ingraft.InvalidArgumentError, "the model's result", lambda x, edges: None),
        (
            ingraft.UnresponsiveModelError,
            "is nondeterministic",
            lambda x, edges: np.random.rand(*x.shape),
        ),
        (ingraft.UnresponsiveModelError, "ignores", lambda x, edges: x),
        (ZeroDivisionError, "division", lambda x, edges: 1 / 0),
    ],
)
def test_invalid_model_is_rejected(graph, error, message, model):
    with pytest.raises(error, match=message):
        ingraft.certify(graph, model=model)


def filter_jaccard(graph):
    x, (u, v) = graph.x, graph.edge_index
    both = (x[u] * x[v]).sum(1)
    return graph.replace(edge_index=graph.edge_index[:, both > 0])


def test_python_defense_matches_builtin(graph, encoder):
    builtin = {"defense": "jaccard", "jaccard_threshold": 0}
    backdoor = {
        "adversary": "natural",
        "encoder": encoder,
        "attack_epochs": 20,
        "budget": 0.05,
    }
    inject = {"attack": "afgsm", "injected_nodes": 6, "victims": 2}
    for command, settings in (ingraft.backdoor, backdoor), (ingraft.inject, inject):
        external = command(graph, defense=filter_jaccard, **settings)
        expected = command(graph, **builtin, **settings).metrics
        # The built-in defence counts a victim's neighbours after the filter.
        expected.pop("by_degree", None)
        assert expected.items() <= external.metrics.items()
        assert external.settings["defense_name"] == "filter_jaccard"


def copy_target_nodes(task):
    known = np.flatnonzero(task.graph.labels >= 0)
    assert known.tolist() == sorted([*task.train, *task.validation])
    donors = known[task.graph.labels[known] == task.target_class]
    donors = task.rng.choice(donors, task.nodes)
    new = task.graph.num_nodes + np.arange(task.nodes)
    return ingraft.Injection(task.graph.x[donors], np.column_stack([donors, new]))


def test_python_injection_uses_builtin_split_and_budget(graph):
    settings = {"injected_nodes": 20, "victims": 2}
    external, builtin = (
        ingraft.inject(graph, attack=a, **settings)
        for a in (copy_target_nodes, "random")
    )
    assert external.metrics["budget"] == builtin.metrics["budget"]
    assert (
        external.metrics["target_accuracy_clean"]
        == builtin.metrics["target_accuracy_clean"]
    )
    assert external.metrics["target_accuracy"] < builtin.metrics["target_accuracy"]
    assert (
        external.record
        == ingraft.inject(graph, attack=copy_target_nodes, **settings).record
    )

    def drop_new_labels(visible_graph):
        return visible_graph.replace(
            unlabel=np.arange(graph.num_nodes, visible_graph.num_nodes)
        )

    defended = ingraft.inject(
        graph, attack=copy_target_nodes, defense=drop_new_labels, **settings
    )
    assert (
        defended.metrics["removed_injected"],
        defended.metrics["removed_honest"],
    ) == (20, 0)

    for edges in [(0, 1)], [(node, 300) for node in range(200)]:
        with pytest.raises(ingraft.OverBudgetError):
            ingraft.inject(graph, attack=lambda task: (graph.x[:1], edges), **settings)


def test_python_trigger_matches_builtin(graph, encoder):
    builtin = ingraft.backdoor(graph, encoder=encoder, **NATURAL)

    def replay_trigger(task):
        assert task.encoder.sha256 == encoder.sha256 and (task.graph.labels == -1).all()
        return builtin.trigger

    settings = {"encoder": encoder, "adversary": "natural"}
    assert (
        ingraft.backdoor(graph, attack=replay_trigger, **settings).metrics["hits"]
        == builtin.metrics["hits"]
    )
    with pytest.raises(ingraft.OverBudgetError, match="of 9 allowed"):
        ingraft.backdoor(graph, attack=lambda task: np.ones(60), **settings)


def test_changed_callback_with_same_name_is_a_distinct_run(graph):
    def run_with_edge_count(keep):
        def keep_first_edges(visible_graph):
            return visible_graph.replace(edge_index=visible_graph.edge_index[:, :keep])

        settings = {"attack": "random", "defense": keep_first_edges, "victims": 1}
        grid = ingraft.compare("inject", graph, out="grid", **settings)
        return ingraft.inject(graph, **settings), grid

    (first, _), (second, grid) = run_with_edge_count(10), run_with_edge_count(900)
    metrics = [record["metrics"] for record in grid.records]
    assert metrics == [second.metrics] != [first.metrics]
    first.save("out")
    first.save("out")
    with pytest.raises(ingraft.FileError, match="not from this run"):
        second.save("out")


def test_training_defense_rejects_trained_model(graph):
    with pytest.raises(ingraft.NotApplicableError, match="already trained"):
        ingraft.certify(graph, model=lambda x, edges: x, defense="gnnguard")
