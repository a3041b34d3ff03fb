"""Repeating a record, and comparing two audits."""

import pickle
from pathlib import Path

import ingraft
import numpy as np
import pytest


def remove_no_edge(graph):
    return graph


def test_inputs_in_memory_repeat_through_the_call_in_the_report(graph):
    split = np.array_split(np.arange(graph.num_nodes), 3)
    defense = remove_no_edge
    first = ingraft.inject(
        graph, attack="random", defense=defense, split=tuple(split), victims=1
    )
    first.save("run")
    inputs = {"graph": graph, "split": tuple(split), "defense": defense}
    assert first.record["in_memory"] == list(inputs)
    assert "ingraft.inject(graph=graph, split=split" in first.to_html()
    typed = eval(first.format_invocation(), {"ingraft": ingraft, **inputs})
    assert typed.record == ingraft.repeat("run", **inputs).record == first.record

    with pytest.raises(ingraft.InvalidArgumentError, match=r"split=\.\.\., defense="):
        ingraft.repeat(first, graph)
    with pytest.raises(ingraft.InvalidArgumentError, match="model.* not an input"):
        ingraft.repeat(first, model=remove_no_edge, **inputs)
    with pytest.raises(ingraft.InvalidArgumentError, match="split given has changed"):
        ingraft.repeat(first, **inputs | {"split": tuple(split[::-1])})
    with pytest.raises(
        ingraft.InvalidArgumentError, match="graph generated has changed"
    ):
        ingraft.repeat(first, **inputs | {"graph": ingraft.generate(nodes=300)})


def test_changed_code_is_a_mismatch(graph):
    first = ingraft.inject(graph, attack="random", defense=remove_no_edge, victims=1)

    def remove_most_edges(graph):
        return graph.replace(edge_index=graph.edge_index[:, :10])

    with pytest.raises(ingraft.RecordMismatchError, match="your own code") as caught:
        ingraft.repeat(first, graph, defense=remove_most_edges)
    assert pickle.loads(pickle.dumps(caught.value)).result.metrics != first.metrics


def test_a_run_on_files_repeats_from_its_record_alone(graph):
    graph.save("g.npz")
    ingraft.scan("g.npz").save("run")
    ingraft.repeat("run/result.json").save("again")
    assert (
        Path("again/result.json").read_bytes() == Path("run/result.json").read_bytes()
    )
    with pytest.raises(ingraft.InvalidArgumentError, match="ingraft.repeat"):
        ingraft.run("run/result.json")


def test_audits_are_compared():
    graph = ingraft.generate(nodes=600, classes=3, features=200)
    settings = {
        "threats": ["natural"],
        "method": "cca-ssg",
        "width": 32,
        "max_asr": 0.3,
    }
    settings["split"] = tuple(np.array_split(np.arange(graph.num_nodes), 3))
    old = ingraft.audit(graph, **settings)
    new = ingraft.audit(graph, defense="bounded-logits", **settings)
    old.save("old")
    comparison = pickle.loads(pickle.dumps(ingraft.AuditComparison("old", new)))
    assert comparison.inputs["defense"] == ["none", "bounded-logits"]
    changes = {row["name"]: row["change"] for row in comparison.verdicts}
    assert changes["evade-targeted"] == "better"
    comparison.save("changes")
    assert Path("changes/report.html").read_text() == comparison.to_html()
