"""Runs the code blocks of the README and the manual, and checks their links.

The blocks of a page run in order, in one directory. A block whose first line is a comment with a
file's name is written to that file. A `console` block must print the lines that it shows, with any
numbers. A block is not run if a comment in it says that it needs a download or a GPU.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import ingraft
import pytest
from ingraft import _core

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
REQUIREMENT = re.compile(r"#.*\bneeds? a (download|GPU)", re.IGNORECASE)
# Every command of these pages is a benchmark on downloaded graphs, or needs a GPU.
BENCHMARK_PAGES = ("speed.md", "gpu.md")
NUMBER = re.compile(r"-?\b[0-9a-f]{8,}\b|-?\d[\d.]*(, \d+)*")


def read_blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def run_shell(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, f"{script}\n{process.stderr}"
    return process.stdout


def mask_numbers(text):
    return [" ".join(NUMBER.sub("#", line).split()) for line in text.splitlines()]


def run_console(text):
    for command, shown in re.findall(
        r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE
    ):
        output = run_shell(command)
        remaining = iter(mask_numbers(output))
        for line in mask_numbers(shown):
            assert line in ("", "...") or line in remaining, (
                f"{command}: no {line!r} in\n{output}"
            )


def run_block(page, language, text, namespace):
    if name := re.match(r"# ([\w-]+\.(?:py|toml))\n", text):
        Path(name[1]).write_text(text, encoding="utf-8")
    elif language == "python":
        exec(compile(text, str(page), "exec"), namespace)
    elif language == "sh":
        run_shell(text)
    elif language == "console":
        run_console(text)
    elif language == "rust":
        library = (ROOT / "crates/ingraft/src/lib.rs").read_text(encoding="utf-8")
        assert f"docs/{page.name}" in library, "the page is not a doctest"
    else:
        assert language == "text", f"{page.name} has an untested {language} block"


def run_page(page, namespace):
    for language, text in read_blocks(page):
        if not REQUIREMENT.search(text):
            run_block(page, language, text, namespace)


@pytest.fixture(scope="module")
def example_inputs(tmp_path_factory):
    """The files and the variables that the introduction promises to every other page."""
    directory, namespace = tmp_path_factory.mktemp("examples"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        patch.syspath_prepend(directory)
        for language, text in read_blocks(DOCS / "tutorial-audit.md"):
            if text.startswith(("# make_data.py", "# model.py")):
                run_block(None, language, text, {})
        run_shell("python make_data.py")
        run_page(DOCS / "README.md", namespace)
    return directory, namespace


@pytest.mark.parametrize("name", ["tutorial-audit.md", "tutorial-attack.md"])
def test_tutorial_runs_in_an_empty_directory(name):
    run_page(DOCS / name, {})


def is_task_page(page):
    return page != DOCS / "README.md" and not page.name.startswith(
        ("tutorial-", *BENCHMARK_PAGES)
    )


@pytest.mark.parametrize(
    "page", list(filter(is_task_page, PAGES)), ids=lambda page: page.stem
)
def test_examples_run(page, example_inputs):
    directory, namespace = example_inputs
    shutil.copytree(directory, ".", dirs_exist_ok=True)
    run_page(page, dict(namespace))


def test_commands_that_are_not_run_have_existing_flags():
    flags = set(re.findall(r'"long":"([\w-]+)"', _core.describe_program()))
    for page in PAGES:
        for _, text in read_blocks(page):
            lines = re.findall(
                r"^(?:\$ )?ingraft [^#|\n]*", text.replace("\\\n", ""), re.MULTILINE
            )
            assert set(re.findall(r" --([\w-]+)", " ".join(lines))) <= flags, page.name


def list_anchors(page):
    headings = re.findall(
        r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE
    )
    return [
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in headings
    ]


def test_links_resolve_and_the_summary_has_every_page():
    for page in PAGES:
        text = BLOCK.sub("", page.read_text(encoding="utf-8"))
        for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and target.is_relative_to(page.parent), (
                f"{page.name}: {path}"
            )
            assert not anchor or anchor in list_anchors(target), (
                f"{page.name}: {path}#{anchor}"
            )
    listed = re.findall(
        r"\((.*\.md)\)", (DOCS / "SUMMARY.md").read_text(encoding="utf-8")
    )
    assert {*listed, "SUMMARY.md"} == {page.name for page in DOCS.glob("*.md")}


def test_reference_is_current_and_has_each_key_of_an_audit(graph):
    subprocess.run([sys.executable, ROOT / "tools/reference.py", "--check"], check=True)
    result = ingraft.audit(
        graph, width=8, epochs=1, attack_epochs=1, defense_epochs=1, victims=1
    )
    keys = set(re.findall(r'"([a-z][a-z_0-9]*)":', json.dumps(result.record)))
    documented = re.findall(
        r"^\| `(\w+)`",
        (DOCS / "reference-records.md").read_text(encoding="utf-8"),
        re.MULTILINE,
    )
    settings = [name for name, _ in _core.list_settings()]
    assert (
        keys - {*documented, *settings, "command", *result.record["revisions"]} == set()
    )
