import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ingraft
import pytest
from dask.distributed import Client, LocalCluster


def read_cells(directory):
    return {path.name: path.read_bytes() for path in Path(directory, "cells").iterdir()}


@pytest.fixture
def dask_client(tmp_path):
    """Two workers in a directory of their own, where none of the test's relative paths exist."""
    (tmp_path / "elsewhere").mkdir()
    options = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster) as dask_client,
    ):
        dask_client.run(os.chdir, tmp_path / "elsewhere")
        yield dask_client


def test_dask_gives_the_local_result_with_no_shared_directory(graph, dask_client):
    graph.save("g.npz")
    ingraft.train("g.npz", width=8, epochs=2).save("trained")
    Path("grid.toml").write_text("""
        seeds = [0, 1]
        [[grid]]
        command = "certify"
        graph = "g.npz"
        encoder = "trained/encoder.safetensors"
        split = "trained/split.npz"
        [[grid]]
        command = "train"
        graph = ["g.npz", "missing.npz"]
        method = ["grace", "supervised"]
        subgraph = 200
        epochs = 3
    """)
    local, remote = (
        ingraft.run("grid.toml", out="a"),
        ingraft.run("grid.toml", out="b", executor=dask_client),
    )
    assert (len(local.records), len(local.failures)) == (6, 4)
    assert remote.rows == local.rows and read_cells("a") == read_cells("b")
    assert Path("a/report.html").read_bytes() == Path("b/report.html").read_bytes()


def test_killed_worker_does_not_change_results(graph, dask_client, tmp_path):
    parent, marker_path = os.getpid(), tmp_path / "killed"

    def kill_worker_once(visible_graph):
        if os.getpid() != parent and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return visible_graph

    settings = {
        "attack": ["random", "afgsm"],
        "defense": [None, kill_worker_once],
        "victims": 1,
        "seeds": 2,
    }
    remote = ingraft.compare("inject", graph, executor=dask_client, **settings)
    assert marker_path.exists() and len(remote.records) == 8
    assert remote.rows == ingraft.compare("inject", graph, **settings).rows


def test_executor_skips_finished_cells(graph):
    settings = {"method": "supervised", "epochs": [2, 3], "out": "grid"}
    ingraft.compare("train", graph, **settings)
    for path in Path("grid/cells").iterdir():
        path.write_text(
            path.read_text().replace('"metrics": {', '"metrics": {"kept": 1,')
        )
    with ThreadPoolExecutor(2) as executor:
        again = ingraft.compare("train", graph, seeds=2, executor=executor, **settings)
    assert ["kept" in record["metrics"] for record in again.records] == [
        True,
        False,
    ] * 2


def test_comparison_rows_have_distinct_labels(graph):
    def raise_error(visible_graph):
        raise RuntimeError("callback failed")

    other = ingraft.generate(nodes=200, features=30)
    defenses = [
        "none",
        lambda visible_graph: visible_graph,
        lambda visible_graph: visible_graph,
        raise_error,
    ]
    comparison = ingraft.compare(
        "inject",
        [graph, other],
        attack="random",
        defense=defenses,
        victims=1,
        seed=[3, 4],
    )
    table = comparison.to_pandas()
    assert table["graph"].unique().tolist() == ["generated", "generated-2"]
    assert table["defense"][:4].tolist() == [
        "none",
        "<lambda>",
        "<lambda>-2",
        "raise_error",
    ]
    assert table["target_accuracy"][:3].nunique() == 1 and table["seeds"][
        :4
    ].tolist() == [2, 2, 2, 0]
    assert (
        "RuntimeError: callback failed" in comparison.failures[0]
        and "<lambda>" not in comparison.to_html()
    )


def test_shipped_experiments_are_listed_and_estimated():
    assert "Table 1" in ingraft.experiments()["gcba-table1"]
    with pytest.raises(ingraft.InvalidArgumentError, match="does not run on"):
        ingraft.reproduce("gcba-table1", datasets=["nothing"])
    Path("grid.toml").write_text(
        "[settings]\ncommand = 'train'\nmethod = ['grace', 'gca']"
    )
    assert [cell["seconds"] > 0 for cell in ingraft.estimate("grid.toml")] == [
        True,
        True,
    ]
