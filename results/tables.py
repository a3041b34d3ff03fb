"""Fills the tables in docs/ from the records in this directory.

A table follows a comment that says what it shows:

    <!-- nicki-table3 rows=graph,ratio columns=attack metrics=target_accuracy graph=cora -->

First come the experiments. `columns` is optional, and so is `once`, for a metric that all columns
share. Any other setting selects rows by its values.
"""

import argparse
import csv
import itertools
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

RESULTS = Path(__file__).resolve().parent
PAGES = sorted(RESULTS.parent.glob("docs/*.md"))
TABLE = re.compile(r"^(<!-- (.+ rows=.+) -->\n)(?:\|.*\n)*", re.MULTILINE)
NAMES = {
    "cora": "Cora",
    "citeseer": "CiteSeer",
    "dblp": "DBLP",
    "blogcatalog": "BlogCatalog",
    "flickr": "Flickr",
    "polblogs": "PolBlogs",
    "pubmed": "PubMed",
    "amazon_photo.npz": "Amazon Photo",
    "gcn": "GCN",
    "supervised": "Supervised GCN",
    "grace": "GRACE",
    "gca": "GCA",
    "cca-ssg": "CCA-SSG",
    "gcba-table8": "GRACE",
    "gcba-table9": "GCA",
    "gcba-table10": "CCA-SSG",
    "gat": "GAT",
    "sage": "GraphSAGE",
    "ratio": "r",
    "defense": "Defence",
    "asr": "ASR",
    "rauc": "RAUC",
    "accuracy_without_edges": "MLP",
    "fr": "FR",
    "asr_on_clean_encoder": "ASR on a clean encoder",
    "asr_random_trigger": "Random trigger",
    "target_accuracy_clean": "Clean",
    "planted_norm_quantile": "Percentile of the heaviest planted row",
}

Line = dict[str, str]


@cache
def read_lines(experiment: str, program: str) -> list[Line]:
    """A line for each row and metric, as the program aggregates the records."""
    directory = RESULTS / experiment
    subprocess.run(
        [program, "report", directory], check=True, stdout=subprocess.DEVNULL
    )
    with open(directory / "results.csv", encoding="utf-8-sig", newline="") as file:
        return [line | {"experiment": experiment} for line in csv.DictReader(file)]


def format_percent(fraction: str) -> str:
    return f"{100 * float(fraction):z.1f}".replace("-", "−")


def format_figure(line: Line) -> str:
    if not line["mean"]:
        return "not run" if line["seeds"] == "0" else ""
    text = format_percent(line["mean"])
    if (
        line["metric"] == "asr"
        and float(line["mean"]) < float(line["published"] or 0) - 0.05
    ):
        text = f"**{text}**"
    if line["margin_95"]:
        text += f" ± {format_percent(line['margin_95'])}"
    return (
        f"{text} ({format_percent(line['published'])})" if line["published"] else text
    )


def format_heading(name: str) -> str:
    return NAMES.get(name, name.rpartition(".")[2].replace("_", " ").capitalize())


def list_labels(lines: Iterable[Line], keys: list[str]) -> list[tuple[str, ...]]:
    """The combinations of `keys` in the order of first use, grouped by common prefix."""
    found = [tuple(line[key] for key in keys) for line in lines]

    def get_sort_key(label: tuple[str, ...]) -> list[int]:
        ends = range(1, len(keys) + 1)
        return [[each[:end] for each in found].index(label[:end]) for end in ends]

    return sorted(set(found), key=get_sort_key)


def build_table(request: str, program: str) -> Iterator[list[str]]:
    experiments, *words = request.split()
    filters = {key: values.split(",") for key, values in (w.split("=") for w in words)}
    rows, columns = filters.pop("rows"), filters.pop("columns", [])
    metrics, once = filters.pop("metrics"), filters.pop("once", [])
    lines = [
        line
        for experiment in experiments.split(",")
        for line in read_lines(experiment, program)
        if all(line[key] in values for key, values in filters.items())
    ]

    def format_cell(row: tuple[str, ...], column: tuple[str, ...], metric: str) -> str:
        expected = dict(zip(rows + columns, row + column), metric=metric)
        found = {
            format_figure(line) for line in lines if expected.items() <= line.items()
        }
        if len(found) > 1:
            sys.exit(f"{request}: {expected} has several figures")
        return "".join(found)

    def format_title(column: tuple[str, ...], metric: str) -> str:
        parts = [NAMES.get(value, value) for value in column]
        return ", ".join(
            parts if parts and len(metrics) == 1 else [*parts, format_heading(metric)]
        )

    column_keys = list(itertools.product(list_labels(lines, columns), metrics))

    def format_shared_cell(row: tuple[str, ...], metric: str) -> str:
        """A figure that all columns share, from the first that was run."""
        cells = (format_cell(row, column, metric) for column, _ in column_keys)
        return next((cell for cell in cells if cell not in ("", "not run")), "not run")

    yield [
        *map(format_heading, rows + once),
        *itertools.starmap(format_title, column_keys),
    ]
    previous_row: tuple[str, ...] = ()
    for row in list_labels(lines, rows):
        names = [
            ""
            if row[: index + 1] == previous_row[: index + 1]
            else NAMES.get(value, value)
            for index, value in enumerate(row)
        ]
        shared = [format_shared_cell(row, metric) for metric in once]
        yield names + shared + [format_cell(row, *key) for key in column_keys]
        previous_row = row


def format_markdown(rows: Iterable[list[str]]) -> str:
    header, *body = rows
    lines = [f"| {' | '.join(cells)} |\n" for cells in (header, *body)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--program", default="ingraft")
    parser.add_argument(
        "--check", action="store_true", help="fail if the page is stale"
    )
    options = parser.parse_args()
    for path in PAGES:
        page = path.read_text(encoding="utf-8")
        filled = TABLE.sub(
            lambda old: old[1] + format_markdown(build_table(old[2], options.program)),
            page,
        )
        if not options.check:
            path.write_text(filled, encoding="utf-8")
        elif filled != page:
            sys.exit(f"{path.name} differs from the records; run results/tables.py")


if __name__ == "__main__":
    main()
