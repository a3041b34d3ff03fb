"""Generates the manual's reference pages from the installed package and the Rust source."""

import argparse
import inspect
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import ingraft
from ingraft import _core

ROOT = Path(__file__).resolve().parents[1]
STRUCT = re.compile(
    r"((?:^///.*\n)+)(?:^#.*\n)*pub struct (\w+) \{\n((?s:.*?))^\}", re.MULTILINE
)
FIELD = re.compile(r"((?:^ +///.*\n)+)((?s:.*?))^ +pub (\w+): (.*),$", re.MULTILINE)
METRICS = {
    "`audit`": "AuditMetrics",
    "`train`": "TrainMetrics",
    "`backdoor`": "BackdoorMetrics",
    "`inject`": "InjectMetrics",
    "`evade`": "EvadeMetrics",
    "`poison`, and `evade` on a whole graph": "PerturbationMetrics",
    "`scan`": "ScanMetrics",
    "`certify`": "CertifyMetrics",
}


def format_table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [
        " | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, *rows]
    ]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def format_help(text: str | None) -> str:
    """A flag's help as Markdown."""
    # A flag becomes code unless it is inside code already.
    pattern = r"`[^`]*`|(--[a-z][a-z0-9-]*)"
    marked = re.sub(
        pattern, lambda match: f"`{match[1]}`" if match[1] else match[0], text or ""
    )
    return marked.replace("[", r"\[")


def describe_flag(flag: dict[str, Any]) -> tuple[str, str]:
    name = f"--{flag['long']} {flag['value']}" if flag["long"] else flag["value"]
    defaults = "".join(f" [default: {value}]" for value in flag["defaults"])
    choices = [
        f"`{choice['name']}`"
        + (f": {format_help(choice['help'])}" if choice["help"] else "")
        for choice in flag["choices"]
    ]
    return f"`{name.strip()}`", "<br>".join(
        [format_help(flag["help"] + defaults), *choices]
    )


def list_commands(parent: dict[str, Any], prefix: str = "") -> Iterator[dict[str, Any]]:
    for command in parent["commands"]:
        name = prefix + command["name"]
        yield from (
            list_commands(command, f"{name} ")
            if command["commands"]
            else [command | {"name": name}]
        )


def generate_flags() -> Iterator[str]:
    commands = list(list_commands(json.loads(_core.describe_program())))
    yield "# Commands and flags"
    yield "`ingraft COMMAND --help` and `ingraft man COMMAND` show the same for one command."
    yield format_table(
        ["Command", "Purpose"],
        [(f"`{command['name']}`", command["about"]) for command in commands],
    )
    users: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for command in commands:
        for flag in command["flags"]:
            users[flag["heading"] or "Arguments and other flags"][
                describe_flag(flag)
            ].append(command["name"])
    for heading, flags in users.items():
        yield f"## {heading}"
        groups = {", ".join(names) for names in flags.values()}
        if len(groups) == 1:
            yield f"For {groups.pop()}."
            yield format_table(["Flag", "Meaning"], flags)
        else:
            rows = [(*flag, ", ".join(names)) for flag, names in flags.items()]
            yield format_table(["Flag", "Meaning", "Commands"], rows)


def format_comment(comment: str) -> str:
    """A Rust doc comment as a line without its links."""
    text = " ".join(
        line.strip().removeprefix("///").strip() for line in comment.splitlines()
    )
    return re.sub(r"\[(`.*?`|[\w ]+)\](\(.*?\))?", r"\1", text)


class RecordStructs:
    """The documented fields of the structs that a record is serialised from."""

    def __init__(self) -> None:
        self.bodies: dict[str, str] = {}
        self.nested: list[str] = []
        source = ROOT / "crates/ingraft/src"
        for path in sorted(source.rglob("*.rs")):
            for match in STRUCT.finditer(path.read_text(encoding="utf-8")):
                if "Serialize" in match[0].partition("pub struct")[0]:
                    self.bodies[match[2]] = self.bodies[f"{path.stem}::{match[2]}"] = (
                        match[3]
                    )

    def list_keys(self, name: str) -> Iterator[tuple[str, str]]:
        """Each key with its meaning. The structs of nested objects are added to `nested`."""
        for comment, attributes, key, type_name in FIELD.findall(self.bodies[name]):
            if "serde(skip)" in attributes:
                continue
            inner = next(
                (
                    word
                    for word in re.findall(r"[\w:]+", type_name)
                    if word in self.bodies
                ),
                None,
            )
            meaning = format_comment(comment)
            if inner and "flatten" in attributes:
                yield from self.list_keys(inner)
                continue
            if inner and inner != "Record":
                self.nested += [inner] * (inner not in self.nested)
                meaning += f" See [{inner}](#{inner.replace(':', '').lower()})."
            yield f"`{key}`", meaning

    def format_keys(self, name: str) -> str:
        return format_table(["Key", "Meaning"], self.list_keys(name))


def generate_records() -> Iterator[str]:
    structs = RecordStructs()
    yield "# Record keys"
    yield (
        "The keys of [`result.json`](records.md#the-record). Those of `settings` are the [flags](reference-flags.md), "
        "with `_` for `-`. A key that is `null` was undefined, and one that is absent does not apply to the run."
    )
    yield structs.format_keys("Record")
    for command, name in METRICS.items():
        yield f"## Metrics of {command}"
        yield structs.format_keys(name)
    yield "## Nested objects"
    # The list grows while it is read.
    for name in structs.nested:
        yield f"### {name}"
        yield structs.format_keys(name)


def format_docstring(value: Any) -> str:
    """A docstring as Markdown, with its arguments and attributes as lists."""
    text = inspect.cleandoc(value.__doc__ or "")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^(Args|Attributes):\n", r"\1:\n\n", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE)


def format_signature(name: str, function: Any) -> str:
    """The call without annotations, whose text depends on the version of Python."""
    parameters = inspect.signature(function).parameters.values()
    plain = [
        each.replace(annotation=each.empty)
        for each in parameters
        if each.name != "self"
    ]
    return f"`{name}{inspect.Signature(plain)}`"


def list_members(owner: type) -> Iterator[tuple[str, str]]:
    for name, member in vars(owner).items():
        if name.startswith("_"):
            continue
        if isinstance(member, (property, cached_property)):
            yield f"`{name}`", " ".join(format_docstring(member).split())
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            method = getattr(owner, name)
            yield (
                format_signature(name, method),
                " ".join(format_docstring(method).split()),
            )


def generate_python() -> Iterator[str]:
    values = {name: getattr(ingraft, name) for name in ingraft.__all__}
    classes = {name: value for name, value in values.items() if inspect.isclass(value)}
    errors = {
        name: value for name, value in classes.items() if issubclass(value, Exception)
    }
    functions = {
        name: value for name, value in values.items() if inspect.isfunction(value)
    }
    yield "# Python API"
    yield "## Runs"
    runs = {
        name: value
        for name, value in functions.items()
        if "\n\nIt takes" in (value.__doc__ or "")
    }
    yield f"Each is {format_signature('ingraft.NAME', ingraft.audit)}, and returns a [`Result`](#result)."
    yield format_docstring(ingraft.commands).partition("\n\n")[2]
    yield "The other keywords are the [flags](reference-flags.md), with `_` for `-`."
    purposes = [
        (f"`{name}`", format_docstring(run).partition("\n\n")[0].replace("\n", " "))
        for name, run in runs.items()
    ]
    yield format_table(["Function", "Purpose"], purposes)
    yield "## Other functions"
    for name in sorted(functions.keys() - runs.keys()):
        yield from (
            f"### {name}",
            format_signature(f"ingraft.{name}", functions[name]),
            format_docstring(functions[name]),
        )
    yield "### Options"
    yield format_docstring(ingraft.grids.Options)
    yield "## Classes"
    for name in sorted(classes.keys() - errors.keys()):
        yield from (f"### {name}", format_docstring(classes[name]))
        if name in ("AuditComparison", "Encoder", "Graph", "Injection"):
            yield format_signature(f"ingraft.{name}", classes[name])
        if members := list(list_members(classes[name])):
            yield format_table(["Member", "Meaning"], members)
    yield "## Errors"
    meanings = [
        (f"`{name}`", format_docstring(error).partition("\n\n")[0])
        for name, error in errors.items()
    ]
    yield format_table(["Error", "Meaning"], meanings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if a page is stale")
    options = parser.parse_args()
    pages = {
        "flags": generate_flags,
        "records": generate_records,
        "python": generate_python,
    }
    for name, generate_page in pages.items():
        path = ROOT / "docs" / f"reference-{name}.md"
        text = (
            "\n\n".join(["<!-- Generated by tools/reference.py -->", *generate_page()])
            + "\n"
        )
        if not options.check:
            path.write_text(text, encoding="utf-8")
        elif text != path.read_text(encoding="utf-8"):
            sys.exit(
                f"{path.name} differs from the code; run python tools/reference.py"
            )


if __name__ == "__main__":
    main()
