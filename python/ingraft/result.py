"""A finished run."""

from __future__ import annotations

import csv
import html
import io
import json
from functools import cached_property
from typing import Any

import numpy as np

from . import _core
from ._arrays import Floats, Indices
from .certified import CertifiedModel
from .encoder import Encoder
from .errors import InconclusiveError, NotApplicableError
from .graph import Graph
from .settings import Path


def wrap_in_iframe(page: str) -> str:
    """A page for a notebook, in an iframe that isolates its styles."""
    style = "width:100%;height:42em;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'


def check_gate(result: Result) -> Result:
    """Returns `result`, or raises `InconclusiveError` if its gate is inconclusive."""
    if result.metrics.get("gate") == "inconclusive":
        raise InconclusiveError(result)
    return result


def _restore_result(record: str, files: list[Any], parts: dict[str, Result]) -> Result:
    return Result(_core.Run(record, files, [(k, v._run) for k, v in parts.items()]))


class Result:
    """A run's record, and its artifacts. An artifact that it did not produce is None.

    It prints as the command line's table, and shows in a notebook as the report.

    Attributes:
        record: The content of `result.json`.
        settings: The settings used, with the defaults filled in.
        metrics: The results. Fractions lie between 0 and 1, and what is undefined is None.
    """

    def __init__(self, run: _core.Run) -> None:
        self._run = run
        self.record: dict[str, Any] = json.loads(run.get_record())
        self.settings: dict[str, Any] = self.record["settings"]
        self.metrics: dict[str, Any] = self.record["metrics"]

    def __reduce__(self) -> tuple[Any, ...]:
        files = [
            (name, self._run.get_file(name)) for name in self._run.list_file_names()
        ]
        return _restore_result, (self._run.get_record(), files, self.parts)

    def __repr__(self) -> str:
        return self._run.format_text()

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())

    def to_html(self) -> str:
        """The report, as one page that works offline."""
        return self._run.format_html()

    def format_invocation(self) -> str:
        """The shell command that repeats the run, or the Python call if an input was in memory."""
        return self._run.format_invocation()

    def to_pandas(self) -> Any:
        """A row of metrics, or for an audit a row for each attack with its verdict."""
        import pandas

        if "verdicts" not in self.metrics:
            return pandas.json_normalize(self.metrics)
        runs = self._collect_records()
        rows = [
            runs[finding["name"]]["metrics"] | finding
            for finding in self.metrics["verdicts"]
        ]
        table = pandas.json_normalize(rows)
        first = list(self.metrics["verdicts"][0]) if rows else []
        return table[first + [column for column in table if column not in first]]

    def _collect_records(self) -> dict[str, Any]:
        """The record of each run inside, under its name in the verdicts."""
        runs = {name: part.record for name, part in self.parts.items()}
        for name, part in self.parts.items():
            runs |= {
                f"{name}/{inner}": run for inner, run in part._collect_records().items()
            }
        return runs

    def save(self, directory: Path) -> None:
        """Writes the files that the command line writes. It never replaces another run's."""
        self._run.save_to(directory)

    @cached_property
    def parts(self) -> dict[str, Result]:
        """For an audit, each attack's own run by name."""
        return {name: Result(part) for name, part in self._run.list_parts()}

    def _read_graph(self, name: str) -> Graph | None:
        dataset = self._run.get_dataset(name)
        if dataset is None:
            return None
        return Graph._from_dataset(
            dataset, dataset.get_metadata()[1] - self.record["graph"]["nodes"]
        )

    def _read_arrays(self, name: str) -> Any:
        content = self._run.get_file(name)
        loaded = None if content is None else np.load(io.BytesIO(content))
        return dict(loaded) if isinstance(loaded, np.lib.npyio.NpzFile) else loaded

    def _read_weights(self, name: str) -> Encoder | None:
        content = self._run.get_file(name)
        return None if content is None else Encoder.read(content)

    @cached_property
    def graph(self) -> Graph | None:
        """The clean graph as used."""
        return self._read_graph("graph.npz")

    @cached_property
    def poisoned(self) -> Graph | None:
        """That graph followed by the attack's nodes, which it lists as `injected`."""
        return self._read_graph("poisoned.npz")

    @cached_property
    def perturbed(self) -> Graph | None:
        """From `evade` on a whole graph: the graph with its flipped edges or new nodes."""
        return self._read_graph("perturbed.npz")

    @cached_property
    def cleaned(self) -> Graph | None:
        """The poisoned graph after `label-check` or your own defence."""
        return self._read_graph("cleaned.npz")

    @cached_property
    def split(self) -> dict[str, Indices] | None:
        """The `train`, `validation` and `test` nodes, and the attack's own sets."""
        return self._read_arrays("split.npz")

    @cached_property
    def encoder(self) -> Encoder | None:
        """The encoder; after an attack, the attacked one."""
        return self._read_weights("encoder.safetensors")

    @cached_property
    def classifier(self) -> dict[str, Floats] | None:
        """The `weight` and `bias` of the linear classifier of its output."""
        weights = self._read_weights("classifier.safetensors")
        return None if weights is None else weights.arrays

    @cached_property
    def certified_model(self) -> CertifiedModel | None:
        """The `bounded-logits` classifier; of an audit, the one that `targeted` attacked."""
        content = self._run.get_file("certified.safetensors")
        if content is not None:
            return CertifiedModel(content)
        part = self.parts.get("evade-targeted-vs-bounded-logits")
        return None if part is None else part.certified_model

    def to_torch(self) -> Any:
        """The `certified_model` as a `torch.nn.Module` of `(x, edge_index)` that needs only PyTorch."""
        if self.certified_model is None:
            raise NotApplicableError(
                'this run has no certified model; run certify with defense="bounded-logits"'
            )
        return self.certified_model.to_torch()

    @cached_property
    def trigger(self) -> Floats | None:
        """The trigger's feature row."""
        return self._read_arrays("trigger.npy")

    @cached_property
    def triggers(self) -> dict[str, Any] | None:
        """From `evade`: the `victims`, and their new `rows` as (victims, nodes, features)."""
        arrays = self._read_arrays("triggers.npz")
        if arrays is None:
            return None
        rows = np.zeros(arrays["attr_shape"], np.float32)
        row_indices = np.repeat(np.arange(len(rows)), np.diff(arrays["attr_indptr"]))
        rows[row_indices, arrays["attr_indices"]] = arrays["attr_data"]
        shape = (len(arrays["victims"]), self.settings["injected_nodes"], rows.shape[1])
        return {"victims": arrays["victims"], "rows": rows.reshape(shape)}

    @cached_property
    def nodes(self) -> list[dict[str, str]] | None:
        """From `evade`: the rows of `nodes.csv`, with the fewest nodes that flip each victim."""
        content = self._run.get_file("nodes.csv")
        if content is None:
            return None
        return list(csv.DictReader(io.StringIO(content.decode(), newline="")))

    @cached_property
    def predictions(self) -> dict[str, Indices] | None:
        """From a certified defence: each node's `predicted` class, and any `radius` or `certified`."""
        return self._read_arrays("predictions.npz")
