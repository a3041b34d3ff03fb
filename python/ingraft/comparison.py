"""A grid's results."""

import json
from typing import Any

from .result import wrap_in_iframe


class Comparison:
    """The results of a grid, aggregated over its seeds.

    It prints as the command line's table, and shows in a notebook as the report.

    Attributes:
        rows: For each combination of settings: those `settings`, the `labels` that distinguish it, its `metrics`, the `published` figures, and its `records` and
            `failures`.
    """

    def __init__(self, summary: str, text: str, page: str) -> None:
        self.rows: list[dict[str, Any]] = json.loads(summary)["metrics"]["rows"]
        self._text, self._page = text, page

    @property
    def records(self) -> list[dict[str, Any]]:
        """The record of each cell that finished."""
        return [record for row in self.rows for record in row["records"]]

    @property
    def failures(self) -> list[str]:
        """Why each of the other cells failed."""
        return [problem for row in self.rows for problem in row["failures"]]

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self._page)

    def to_html(self) -> str:
        """The report, as one page that works offline."""
        return self._page

    def to_pandas(self) -> Any:
        """A row for each combination, with each metric's mean, 95% margin and published figure."""
        import pandas

        def format_row(row: dict[str, Any]) -> dict[str, Any]:
            cells = {
                key: label
                if isinstance(value := row["settings"].get(key), str)
                else value
                for key, label in row["labels"].items()
            }
            for name, estimate in row["metrics"].items():
                cells[name] = estimate and estimate["mean"]
                cells[f"{name}_margin"] = estimate and estimate["margin"]
                if row["published"][name] is not None:
                    cells[f"{name}_published"] = row["published"][name]
            return cells | {
                "seeds": len(row["records"]),
                "failed": len(row["failures"]),
            }

        return pandas.DataFrame([format_row(row) for row in self.rows])
