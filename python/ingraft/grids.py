"""Many runs: on this machine, or on any `concurrent.futures.Executor`."""

import itertools
import json
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, TypedDict, Unpack

from . import _core
from ._arrays import is_instance_of, raise_invalid_argument
from ._batches import run_on_executor
from ._external import ExternalInputs, plain, to_json
from ._progress import Progress, create_call
from .comparison import Comparison
from .settings import Device, Path


class Options(TypedDict, total=False):
    """How a grid is run.

    Attributes:
        datasets: Only these of its graphs.
        seeds: The seeds from 0 to below this, in place of its own.
        shard: "I/N", for one of N parts.
        out: A directory for its cells and its report. Cells that it holds are not run again,
            unless they call your own code. By default nothing is kept.
        executor: An executor or a Dask client. Its workers need ingraft, and no shared directory.
        threads: For each task of an executor, 1 by default. Otherwise, all cores.
        device: Where to train.
        progress: True for a bar, False for none, or a function of (stage, done, total).
    """

    datasets: Sequence[str]
    seeds: int
    shard: str
    out: Path
    executor: Executor | Any
    threads: int
    device: Device
    progress: Progress


def _build_arguments(file: tuple[str, str], options: Options) -> tuple[Any, Any, str]:
    for key in options.keys() - Options.__annotations__.keys():
        raise_invalid_argument(key, "is not a grid option")
    datasets, seeds = options.get("datasets") or [], options.get("seeds")
    if seeds is not None and not (isinstance(seeds, int) and seeds >= 0):
        raise_invalid_argument("seeds", f"is {seeds!r}; give a non-negative integer")
    names = [datasets] if isinstance(datasets, str) else list(datasets)
    return (
        file,
        (names, seeds, options.get("shard")),
        to_json({"device": options.get("device")}),
    )


def _run_grid(
    file: tuple[str, str], external_inputs: ExternalInputs, options: Options
) -> Comparison:
    arguments = _build_arguments(file, options)
    grid, out = _core.Grid(*arguments, None), options.get("out")
    executor: Any = options.get("executor")
    if is_instance_of(executor, "distributed", "Client"):
        executor = executor.get_executor(pure=False)
    if not isinstance(executor, Executor | None):
        raise_invalid_argument(
            "executor", "must be a concurrent.futures.Executor or a Dask client"
        )
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        create_call(options.get("threads"), options.get("progress", True)) as (
            threads,
            progress_callback,
        ),
    ):
        directory = temporary_directory if out is None else out
        if executor is None:
            grid.run_cells(
                directory, external_inputs.for_core(), (threads, progress_callback)
            )
        else:
            run_on_executor(
                executor,
                arguments,
                external_inputs,
                directory,
                threads or 1,
                progress_callback,
            )
        if out is not None and options.get("shard") is None:
            _core.write_report(out)
        return Comparison(*grid.build_comparison(directory))


def run(file: Path, **options: Unpack[Options]) -> Comparison:
    """Runs the grid in an experiment file. A cell that fails is recorded, and the others continue."""
    if os.fspath(file).lower().endswith(".json"):
        raise_invalid_argument("file", "is a record; give it to ingraft.repeat")
    return _run_grid(
        (os.fspath(file), _core.Grid.read_file(file)), ExternalInputs(), options
    )


def reproduce(name: str, **options: Unpack[Options]) -> Comparison:
    """Runs one of the `experiments()`, beside any published figures."""
    return _run_grid(
        (name, _core.Grid.get_shipped_text(name)), ExternalInputs(), options
    )


def experiments() -> dict[str, str]:
    """The title of each experiment that ships in the program, by its name."""
    return dict(_core.Grid.list_shipped())


def estimate(source: Path, **options: Unpack[Options]) -> list[dict[str, Any]]:
    """For each cell of a file or of a shipped experiment: its `settings` and `seconds`."""
    name = os.fspath(source)
    text = (
        _core.Grid.get_shipped_text(name)
        if name in experiments()
        else _core.Grid.read_file(name)
    )
    with create_call(options.get("threads"), options.get("progress", True)) as call:
        return json.loads(
            _core.Grid(
                *_build_arguments((name, text), options), None
            ).estimate_durations(call)
        )


def compare(
    command: str,
    graph: Any = None,
    *,
    metrics: Sequence[str] = (),
    title: str = "Comparison",
    **keywords: Any,
) -> Comparison:
    """Runs every combination of some settings, on the same splits and budgets for each seed.

    A list gives a row for each of its values, and None stands for the default. A setting that
    is several values by itself, such as `drop_edge`, takes a tuple. Your own functions may stand
    beside our names: `compare("inject", "cora", defense=[None, "jaccard", mine], seeds=3)`.

    Args:
        command: "train", "backdoor", "inject", "evade", "scan", "certify" or "audit".
        graph: As for a single run, or a list of graphs.
        metrics: The table's columns. By default, the command's main ones.
        keywords: Settings, and the `Options` of a grid.
    """
    options: Any = {
        key: keywords.pop(key) for key in Options.__annotations__ if key in keywords
    }
    seed = plain("seed", keywords.pop("seed", 0))
    external_inputs, axes = ExternalInputs(), []
    for key, given in {"command": command, "graph": graph, **keywords}.items():
        values = given if isinstance(given, list) else [given]
        taken = [
            os.fspath(item) for item in values if isinstance(item, (str, os.PathLike))
        ]
        axes.append([external_inputs.settings(key, value, taken) for value in values])
        if not values:
            raise_invalid_argument(key, "is an empty list")
    rows = [
        {k: v for part in parts for k, v in part.items()}
        for parts in itertools.product(*axes)
    ]
    seeds = seed if isinstance(seed, list) else [seed]
    content = {"title": title, "seeds": seeds, "metrics": list(metrics), "grid": rows}
    return _run_grid(
        ("compare", _core.Grid.to_toml(json.dumps(content))), external_inputs, options
    )
