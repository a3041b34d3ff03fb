import doctest
import json
import multiprocessing
import os
import pickle
import runpy
import signal
import subprocess
import sys
import threading
import typing
from pathlib import Path

import ingraft
import numpy as np
import pytest
import torch
from ingraft import _core
from ingraft.settings import Settings
from torch_geometric.nn import GCN

SHORT_RUN = {"width": 16, "epochs": 3, "attack_epochs": 3}
EXAMPLES = Path(__file__).parents[1] / "examples"


def read_files(directory):
    return {
        p.relative_to(directory): p.read_bytes()
        for p in Path(directory).rglob("*")
        if p.is_file()
    }


@pytest.mark.parametrize(
    "command, settings",
    [
        ("train", {"method": "cca-ssg", "width": 16, "drop_edge": (0.1, 0.3)}),
        (
            "backdoor",
            {"adversary": "crafting", "lambda_": 10, "target_class": 1, **SHORT_RUN},
        ),
        ("certify", {"width": 16, "epochs": np.int64(3), "edges": 2}),
        ("scan", {}),
        ("audit", {"victims": 1, **SHORT_RUN}),
    ],
)
def test_python_and_the_command_write_the_same_files(graph, command, settings):
    graph.save("g.npz")
    arguments = [
        Path(sys.executable).with_name("ingraft"),
        command,
        "g.npz",
        "--out",
        "command",
    ]
    for key, value in settings.items():
        arguments += [
            f"--{key.rstrip('_').replace('_', '-')}",
            *np.ravel(value).astype(str),
        ]
    printed = subprocess.check_output([*arguments, "--json"])
    result = getattr(ingraft, command)(Path("g.npz"), threads=1, **settings)
    assert result.record == json.loads(printed)
    result.save("python")
    pickle.loads(pickle.dumps(result)).save("pickled")
    assert read_files("python") == read_files("command") == read_files("pickled")
    assert getattr(ingraft, command)(graph, **settings).metrics == result.metrics


def test_typed_keywords_match_library_settings():
    typed = {
        key.rstrip("_"): hint for key, hint in typing.get_type_hints(Settings).items()
    }
    known = dict(_core.list_settings())
    assert known.keys() - typed.keys() == {"graph", "attack_name", "defense_name"}
    for key, hint in typed.items():
        literals = [
            h
            for h in (hint, *typing.get_args(hint))
            if typing.get_origin(h) is typing.Literal
        ]
        choices = {
            choice for literal in literals for choice in typing.get_args(literal)
        }
        assert choices == set(known[key]) - {"true", "false"}, key


def test_result_converts_to_pandas_and_html(graph):
    named = ingraft.Graph(graph.edge_index, graph.x, graph.labels, name='"><script>')
    result = ingraft.audit(named, victims=1, **SHORT_RUN)
    table = result.to_pandas().set_index("name")
    assert (
        table.loc["natural-greedy", "asr"]
        == result.parts["natural-greedy"].metrics["asr"]
    )
    assert len(table) == len(result.metrics["verdicts"]) and "natural-greedy" in repr(
        result
    )
    assert "<script>" not in result.to_html() and result._repr_html_().count('"') == 4
    part = result.parts["natural-greedy"]
    assert part.trigger.shape == (60,) and part.poisoned is None
    assert (
        part.to_pandas().loc[0, "validation.asr"] == part.metrics["validation"]["asr"]
    )


def test_weights_round_trip_through_pytorch_geometric(graph):
    data, trained = (
        graph.to_pyg(),
        ingraft.train(graph, method="cca-ssg", width=16, epochs=5),
    )
    model = GCN(60, 16, 2).eval()
    model.load_state_dict(trained.encoder.state_dict())
    with torch.no_grad():
        embeddings = model(data.x, data.edge_index)
    scores = (
        embeddings.numpy() @ trained.classifier["weight"].T + trained.classifier["bias"]
    )
    test = trained.split["test"]
    assert (scores.argmax(1) == graph.labels)[test].mean() == trained.metrics[
        "accuracy"
    ]

    encoder_metadata = {
        "activation": "relu",
        "final_activation": False,
        "input_scaling": "none",
    }
    back = ingraft.train(
        data, encoder=model.state_dict(), reference=embeddings, **encoder_metadata
    )
    assert (
        back.metrics
        == ingraft.train(graph, encoder=trained.encoder).metrics
        == trained.metrics
    )
    with pytest.raises(ingraft.FileError, match="^reference: differs"):
        ingraft.scan(
            data,
            encoder=model.state_dict(),
            reference=embeddings + 1,
            **encoder_metadata,
        )
    with pytest.raises(ingraft.FileError, match="add activation .* final_activation"):
        ingraft.scan(data, encoder=model.state_dict())


@pytest.mark.parametrize(
    "error, message, settings",
    [
        (ingraft.InvalidArgumentError, "no setting is called epocs", {"epocs": 1}),
        (ingraft.InvalidArgumentError, "^epochs: invalid type", {"epochs": 1.5}),
        (ingraft.InvalidArgumentError, "^method: unknown variant", {"method": "x"}),
        (ingraft.InvalidArgumentError, "^learning_rate is 7", {"learning_rate": 7}),
        (ingraft.InvalidArgumentError, "^gamma is nan", {"gamma": float("nan")}),
        (ingraft.InvalidArgumentError, "^max_asr has no effect", {"max_asr": 0.5}),
        (ingraft.InvalidArgumentError, "^threads ", {"threads": 0}),
        (ingraft.InvalidArgumentError, "^graph cannot be", {"graph": np.eye(3)}),
        (
            ingraft.InvalidArgumentError,
            "^split holds 300",
            {"split": ([0], [1], [300])},
        ),
        (
            ingraft.InvalidArgumentError,
            "^split has shape",
            {"split": ([True], [1], [2])},
        ),
        (ingraft.InvalidArgumentError, r"^encoder\['w'\]", {"encoder": {"w": "text"}}),
        (ingraft.FileError, "^my--file.npz: no such file", {"graph": "my--file.npz"}),
        (
            ingraft.NotApplicableError,
            "labels",
            {"graph": ingraft.Graph([(0, 1)]), "method": "supervised"},
        ),
    ],
)
def test_errors_are_specific_and_name_the_keyword(graph, error, message, settings):
    with pytest.raises(error, match=message):
        ingraft.train(**{"graph": graph} | settings)


def test_a_long_call_releases_the_gil_shows_progress_and_stops_on_ctrl_c(graph):
    started, stages = threading.Event(), []

    def record_progress(stage, done, total):
        stages.append((stage, total))
        started.set()

    def send_interrupt():
        started.wait()
        os.kill(os.getpid(), signal.SIGINT)

    # A shell's background job starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send_interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        ingraft.train(graph, epochs=10**6, progress=record_progress)
    assert stages[0] == ("pre-training", 10**6)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_a_blocked_step_repeats_its_report_and_can_be_interrupted(tmp_path):
    pipe, steps = tmp_path / "edges.csv", []
    os.mkfifo(pipe)

    def interrupt_at_repetition(*step):
        steps.append(step)
        if len(steps) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ingraft.scan(pipe, progress=interrupt_at_repetition)
    assert steps == [("loading", 0, 1)] * 2
    # The reader ends once a writer has opened and closed the pipe.
    pipe.write_text("")


def compute_accuracy():
    return ingraft.train(ingraft.generate(), epochs=2).metrics["accuracy"]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_compute_after_its_parent_has():
    expected = compute_accuracy()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_accuracy).get(timeout=120) == expected


def test_the_quick_start_needs_no_torch():
    hidden = ("torch", "torch_geometric", "pandas", "networkx", "dask")
    script = f"""
import doctest, sys
sys.modules.update(dict.fromkeys({hidden}))
import ingraft
failed, tried = doctest.testmod(ingraft)
sys.exit(failed or not tried)
"""
    assert doctest.DocTestFinder().find(ingraft)[0].examples
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "example, word",
    [("audit_pyg_model.py", "skipped"), ("compare_defense.py", "distrust_loners")],
)
def test_the_examples_run(example, word, capsys):
    runpy.run_path(EXAMPLES / example)
    assert word in capsys.readouterr().out


def test_the_dask_example_runs():
    command = [sys.executable, EXAMPLES / "grid_on_dask.py"]
    assert "afgsm" in subprocess.check_output(command, text=True)
