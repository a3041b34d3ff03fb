"""Runs a grid on an executor. Each task carries its inputs, and returns its records."""

import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from typing import Any

import numpy as np

from . import _arrays, _core
from ._external import ExternalInputs
from ._progress import ProgressCallback
from .encoder import Encoder
from .errors import IngraftError
from .graph import Graph
from .settings import Path


# Not a dataclass, which Dask would traverse in search of its own objects.
class Batch:
    """Cells that share a graph and much of their work."""

    def __init__(
        self,
        grid: tuple[Any, ...],
        external_inputs: ExternalInputs,
        stored_entries: list[Any],
        threads: int,
    ) -> None:
        self.grid, self.external_inputs = grid, external_inputs
        self.stored_entries, self.threads = stored_entries, threads

    def run_cells(self) -> str:
        grid = _core.Grid(*self.grid)
        with tempfile.TemporaryDirectory() as directory:
            # Only the worker knows its precision and device, and so whether these are still valid.
            grid.write_entries(directory, json.dumps(self.stored_entries))
            grid.run_cells(
                directory, self.external_inputs.for_core(), (self.threads, None)
            )
            latest: dict[str, Any] = {}
            for entry in json.loads(grid.read_entries(directory)):
                latest.setdefault(json.dumps(entry["cell"]), entry)
        return json.dumps(list(latest.values()))


def _read_input(kind: str, path: str, graph: Graph, row: dict[str, Any]) -> Any:
    if kind == "encoder":
        return Encoder.read(path)
    if kind == "split":
        return graph._dataset.read_split(path, row.get("subgraph"))
    return _arrays.convert_floats(kind, np.load(path), 2)


def _collect_inputs(
    rows: list[dict[str, Any]],
    source: str,
    given: ExternalInputs,
    graphs: dict[str, Graph],
) -> ExternalInputs:
    """The inputs that `rows` name. An unreadable file is omitted, so that its cell fails."""
    collected, name = ExternalInputs(), rows[0].get("graph", "")
    with suppress(IngraftError):
        if source not in graphs:
            full_source = json.dumps(json.loads(source) | {"subgraph": None})
            known = given.named["graph"].get(name)
            graphs[source] = known or Graph._from_dataset(
                _core.Dataset.load_source(full_source, (0, None))
            )
        collected.named["graph"][name] = graphs[source]
    for row in rows:
        for kind, values in collected.named.items():
            key = row.get(f"{kind}_name", row.get(kind))
            if key in given.named[kind]:
                values[key] = given.named[kind][key]
            elif (
                kind in ("encoder", "split", "reference") and key and key not in values
            ):
                with suppress(IngraftError, OSError, ValueError, KeyError):
                    values[key] = _read_input(kind, key, graphs[source], row)
    return collected


def run_on_executor(
    executor: Executor,
    arguments: tuple[Any, Any, str],
    given: ExternalInputs,
    directory: Path,
    threads: int,
    progress_callback: ProgressCallback | None,
) -> None:
    grid, graphs = _core.Grid(*arguments, None), dict[str, Graph]()
    stored = json.loads(grid.read_entries(directory))

    def create_batches() -> Iterator[tuple[Batch, int]]:
        for text, source in grid.list_batches():
            cells = json.loads(text)
            external_inputs = _collect_inputs(
                [cell["row"] for cell in cells], source, given, graphs
            )
            stored_entries = [
                entry
                for entry in stored
                if entry["cell"] in cells and "record" in entry
            ]
            yield (
                Batch(
                    (*arguments, text), external_inputs, stored_entries[::-1], threads
                ),
                len(cells),
            )

    sizes = {}
    try:
        for batch, size in create_batches():
            sizes[executor.submit(batch.run_cells)] = size
        done, total = 0, sum(sizes.values())
        for future in as_completed(sizes):
            grid.write_entries(directory, future.result())
            done += sizes[future]
            if progress_callback:
                progress_callback("cells", done, total)
    finally:
        for future in sizes:
            future.cancel()
