"""Stored records: repeating one, and comparing those of two audits."""

import json
from typing import Any

from . import _core
from ._arrays import raise_invalid_argument
from ._external import KINDS, ExternalInputs
from ._progress import Progress, create_call
from .errors import RecordMismatchError
from .result import Result, check_gate, wrap_in_iframe
from .settings import Path


def _read_record(source: Path | Result) -> str:
    if isinstance(source, Result):
        return source._run.get_record()
    return _core.Run.read_record(source)


def repeat(
    record: Path | Result,
    graph: Any = None,
    *,
    threads: int | None = None,
    progress: Progress = True,
    **inputs: Any,
) -> Result:
    """Repeats a run, as `ingraft run result.json` does.

    An input whose hash has changed is an `InvalidArgumentError` that names it, and a result that
    differs is a `RecordMismatchError`.

    Args:
        record: A `Result`, a run's directory or its `result.json`.
        graph: The graph, if the run had it in memory.
        inputs: Its other inputs that were in memory: `encoder`, `reference`, `split`, `model`,
            `fit`, `attack` or `defense`.
    """
    content, external_inputs = _read_record(record), ExternalInputs()
    settings = json.loads(content)["settings"]
    for kind, value in {"graph": graph, **inputs}.items():
        if value is None:
            continue
        key = f"{kind}_name" if kind in ("attack", "defense") else kind
        if kind not in KINDS or (key not in settings and kind != "graph"):
            raise_invalid_argument(kind, "is not an input of this record")
        external_inputs.add_named(kind, value, settings.get(key, ""))
    with create_call(threads, progress) as call:
        run, mismatch = _core.Run.repeat_record(
            content, external_inputs.for_core(), call
        )
    if mismatch is not None:
        raise RecordMismatchError(mismatch, Result(run))
    return check_gate(Result(run))


class AuditComparison:
    """Two audits side by side. It prints as `ingraft report OLD NEW` does.

    Attributes:
        verdicts: For each attack its `name`, its `change`, and its `old` and `new` verdict.
        gates: The old and the new gate.
        inputs: The old and the new value of each setting or hash that differs.
    """

    def __init__(self, old: Path | Result, new: Path | Result) -> None:
        self._records = _read_record(old), _read_record(new)
        content = json.loads(self._compare_records().format_json())
        self.verdicts: list[dict[str, Any]] = content["verdicts"]
        self.gates: list[str | None] = content["gates"]
        self.inputs: dict[str, list[Any]] = content["inputs"]

    def _compare_records(self) -> _core.AuditComparison:
        """The compiled comparison, which is not kept because it does not pickle."""
        return _core.AuditComparison(*self._records)

    def __repr__(self) -> str:
        return self._compare_records().format_text()

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.to_html())

    def to_html(self) -> str:
        """The report, as one page that works offline."""
        return self._compare_records().format_html()

    def save(self, directory: Path) -> None:
        """Writes `report.html`, `junit.xml` and `summary.md`. It never replaces other content."""
        self._compare_records().save_to(directory)
