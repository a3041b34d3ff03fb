"""Times every reader, attack, defence, detector and report, and how each grows with the graph.

    python bench/survey.py                              everything
    python bench/survey.py --kinds hub --match inject   the injections on a graph with a hub

The graphs are generated, with a mean degree of 10, and nothing was tuned on them. `words` has
sparse binary features and `dense` continuous ones. `hub` is `words` with one node that is linked
to a sixth of the others. Budgets and epochs are the same at each size.

Each cell is the whole process's time and peak memory. The command line and Python also write the
run's files and its report. In Rust, the last column is the longest interval without a progress
report, which is how long a cancellation may take.

Needs NumPy, SciPy and, for `python`, the package. INGRAFT_BUILD is as in speed.py.
"""

import argparse
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from speed import RELEASE, Cost, build_release, measure_command, print_table

BRIEF = "--epochs 10"
INJECT = f"inject --injected-nodes 30 --victims 1 {BRIEF}"
SEARCH = "--attack-epochs 3"
NATURAL = "backdoor --encoder E --adversary natural"
SMALL_ENCODER = "--width 64 --epochs 2"
CASES = (
    "scan",
    "scan --graph TABLES",
    "scan --encoder E",
    f"train --method supervised {BRIEF}",
    *(f"train --method {name} {SMALL_ENCODER}" for name in ("grace", "gca", "cca-ssg")),
    *(f"train --method {name} {SMALL_ENCODER}" for name in ("dgi", "bgrl")),
    *(
        f"train --method supervised --defense {name} {BRIEF}"
        for name in (
            "gnnguard-paper",
            "soft-median-gdc",
            "adversarial-training",
            "rigbd",
        )
    ),
    "certify --encoder E",
    "certify --defense bounded-logits --defense-epochs 5",
    *(f"{NATURAL} --attack {name} {SEARCH}" for name in ("gcba", "greedy")),
    *(
        f"{NATURAL} --attack lgcb --defense {name}"
        for name in ("jaccard", "bounded-vote")
    ),
    f"backdoor --encoder E --adversary crafting {SEARCH}",
    *(
        f"backdoor --adversary poisoning --method cca-ssg {SMALL_ENCODER} --attack {name}"
        for name in ("distributed", f"gcba {SEARCH}")
    ),
    *(f"{INJECT} --attack {name}" for name in ("random", "preferential", "afgsm")),
    *(
        f"{INJECT} --attack random --defense {name}"
        for name in ("label-check", "gnnguard")
    ),
    *(
        f"{INJECT} --attack {name} {SEARCH}"
        for name in ("bilevel", "nicki", "nicki-hide", "gani", "hao", "nipa")
    ),
    f"evade --encoder E --scored-nodes 500 {SEARCH}",
    *(f"evade {BRIEF} --attack {name} {SEARCH}" for name in ("prbcd", "grbcd")),
    *(f"evade {BRIEF} --attack {name} {SEARCH}" for name in ("pgd", "tdgia")),
    f"evade {BRIEF} --attack nettack --scored-nodes 10",
    f"poison {BRIEF} --attack ugba --victims 1 {SEARCH}",
    f"poison {BRIEF} --attack metattack --victims 1 --attack-epochs 1",
)
PYTHON_PROGRAM = """
import json, sys, ingraft
settings = json.loads(sys.argv[1])
result = getattr(ingraft, settings.pop("command"))(settings.pop("graph"), **settings)
result.save(sys.argv[2])
print("{}")
"""
# This has its own process, since a child's peak memory is at least its parent's.
HUB_PROGRAM = """
import sys, numpy as np, scipy.sparse as sp
arrays, keys = dict(np.load(sys.argv[1])), ("adj_data", "adj_indices", "adj_indptr")
adjacency = sp.csr_array(tuple(arrays[key] for key in keys)).tolil()
adjacency[0, 1::6] = 1
adjacency = sp.csr_array(adjacency.maximum(adjacency.T))
arrays.update(zip(keys, (adjacency.data, adjacency.indices, adjacency.indptr)))
np.savez(sys.argv[1], **arrays)
print("{}")
"""


def create_inputs(kind: str, node_count: int, directory: Path) -> dict[str, str]:
    """The paths that `GRAPH`, `TABLES` and the encoder `E` stand for."""
    graph, tables = directory / "graph.npz", directory / "tables"
    directory.mkdir()

    def run_ingraft(line: str, *arguments: object) -> None:
        measure_command(RELEASE / "ingraft", *line.split(), *arguments, "--json")

    features = "--feature-kind continuous --features 100" if kind == "dense" else ""
    run_ingraft(
        f"data generate --nodes {node_count} --degree 10 {features} --out", graph
    )
    if kind == "hub":
        measure_command(sys.executable, "-c", HUB_PROGRAM, graph)
    run_ingraft("data convert", graph, "--out", tables)
    run_ingraft(
        f"train --method cca-ssg {SMALL_ENCODER}", graph, "--out", directory / "e"
    )
    paths = {"GRAPH": graph, "TABLES": tables, "E": directory / "e/encoder.safetensors"}
    return {name: str(path) for name, path in paths.items()}


def parse_case(case: str, inputs: dict[str, str]) -> dict[str, Any]:
    command, *words = case.split()
    settings: dict[str, Any] = {"command": command, "graph": inputs["GRAPH"]}
    for flag, value in zip(words[::2], words[1::2]):
        key = flag.removeprefix("--").replace("-", "_")
        settings[key] = int(value) if value.isdigit() else inputs.get(value, value)
    return settings


def build_command(interface: str, settings: dict[str, Any], out: Path) -> list[object]:
    if interface == "rust":
        return [RELEASE / "examples/step_times", json.dumps(settings), "total"]
    if interface == "python":
        return [sys.executable, "-c", PYTHON_PROGRAM, json.dumps(settings), out]
    command, graph, *_ = settings.values()
    flags = (f"--{key.replace('_', '-')}={value}" for key, value in settings.items())
    return [
        RELEASE / "ingraft",
        command,
        graph,
        *list(flags)[2:],
        "--out",
        out,
        "--json",
    ]


def measure_case(
    case: str, interface: str, sizes: list[dict[str, str]], timeout: int, out: Path
) -> list[str]:
    costs: list[Cost] = []
    for inputs in sizes:
        command = build_command(interface, parse_case(case, inputs), out)
        try:
            costs.append(measure_command("timeout", timeout, *command))
        except ChildProcessError as error:
            return [*map(str, costs), str(error)]
        finally:
            shutil.rmtree(out, ignore_errors=True)
    first, last = costs[0], costs[-1]
    ratios = last.seconds / first.seconds, last.megabytes / first.megabytes
    cells = [*map(str, costs), "{:.1f}, {:.1f}".format(*ratios)]
    if interface == "rust":
        stage, (_, interval) = max(last.output.items(), key=lambda item: item[1][1])
        cells.append(f"{interval:.1f} s, {stage}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for flag, choices in (
        ("--kinds", ["words", "dense", "hub"]),
        ("--interfaces", ["command", "rust", "python"]),
    ):
        parser.add_argument(flag, nargs="+", choices=choices, default=choices)
    parser.add_argument("--nodes", nargs="+", type=int, default=[30_000, 300_000])
    parser.add_argument(
        "--match", default="", help="a regular expression for the cases"
    )
    parser.add_argument("--timeout", type=int, default=120, help="seconds for each run")
    args = parser.parse_args()
    build_release()

    def measure_rows(directory: Path) -> Any:
        sizes = (f"{count:,} nodes" for count in args.nodes)
        yield ["Graph", "Case", "Interface", *sizes, "Ratios", "Longest interval"]
        for kind in args.kinds:
            inputs = [
                create_inputs(kind, n, directory / f"{kind}{n}") for n in args.nodes
            ]
            for case in filter(re.compile(args.match).search, CASES):
                for interface in args.interfaces:
                    out = directory / "out"
                    cells = measure_case(case, interface, inputs, args.timeout, out)
                    yield [kind, f"`{case}`", interface, *cells]

    with tempfile.TemporaryDirectory() as directory:
        print_table(measure_rows(Path(directory)))


if __name__ == "__main__":
    main()
