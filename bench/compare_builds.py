"""Checks that two builds of ingraft write the same bytes, for every attack, defence and method.

    python bench/compare_builds.py OLD_PROGRAM NEW_PROGRAM [--match TEXT]

Each case is a short run on a small generated graph. Both programs must run on one machine, because
rounding depends on the instruction set. The exit status is 1 if any case fails or differs. A case
whose method is newer than the old program is listed and skipped.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

GRAPH_OPTIONS = {
    "binary": "--nodes 160 --features 48 --words 8",
    "continuous": "--nodes 160 --features 24 --feature-kind continuous",
    "featureless": "--nodes 160 --feature-kind none",
}
ENCODER = "--width 32 --epochs 3"
VICTIMS = "--epochs 10 --victims 2"
UNSUPPORTED = "skipped: the old program lacks a value that this case uses"
SEARCH = "--attack-epochs 3"
METHODS = ("grace", "gca", "cca-ssg", "dgi", "bgrl")
ARCHITECTURES = ("gcn", "gat", "sage")
BACKDOORS = {
    "natural": ("gcba", "greedy", "lgcb"),
    "crafting": ("gcba", "greedy", "b1", "b2"),
    "poisoning": ("gcba", "greedy", "distributed", "b1", "b2"),
}
INJECTIONS = {
    "nicki": SEARCH,
    "nicki-hide": SEARCH,
    "bilevel": "--attack-epochs 8",
    "random": "",
    "preferential": "",
    "nipa": "--attack-epochs 1",
    "afgsm": "",
    "gani": SEARCH,
    "hao": SEARCH,
}


def format_backdoor(adversary: str, attack: str, graph: str = "binary") -> str:
    has_search = (
        adversary == "crafting"
        or attack == "gcba"
        or (adversary, attack) == ("natural", "greedy")
    )
    options = f"{ENCODER} {SEARCH if has_search else ''}"
    return f"backdoor {graph}.npz --adversary {adversary} --attack {attack} {options}"


def format_injection(attack: str, graph: str = "binary") -> str:
    options = f"--injected-nodes 3 {VICTIMS} {INJECTIONS[attack]}"
    return f"inject {graph}.npz --attack {attack} {options}"


def list_training_cases() -> Iterator[str]:
    for method in (*METHODS, "supervised"):
        for architecture in ARCHITECTURES:
            options = f"--method {method} --architecture {architecture} {ENCODER}"
            yield f"train binary.npz {options}"
        yield f"train continuous.npz --method {method} {ENCODER}"
        yield f"train featureless.npz --method {method} {ENCODER}"
        yield f"train binary.npz --method {method} {ENCODER} --defense gnnguard"
    for method in METHODS:
        yield f"train binary.npz --method {method} {ENCODER} --layers 1"
    yield f"train binary.npz {ENCODER} --negatives 64"
    yield f"train binary.npz {ENCODER} --precision f32"


def list_backdoor_cases() -> Iterator[str]:
    for adversary, attacks in BACKDOORS.items():
        for attack in attacks:
            yield format_backdoor(adversary, attack)
        for attack in ("gcba", "greedy"):
            yield format_backdoor(adversary, attack, "continuous")
            for defense in ("jaccard", "gnnguard", "bounded-vote", "bounded-logits"):
                yield f"{format_backdoor(adversary, attack)} --defense {defense}"
        for option in (
            "--method gca",
            "--method cca-ssg",
            "--method dgi",
            "--method bgrl",
            "--architecture gat",
            "--architecture sage",
            "--transfer-to cca-ssg --transfer-epochs 2",
        ):
            yield f"{format_backdoor(adversary, 'gcba')} {option}"
    for option in (
        "--defense subsample",
        "--schedule per-host",
        "--wiring quarter-degree",
        "--scenario s1",
        "--scenario s2",
        "--scenario s3",
    ):
        yield f"{format_backdoor('poisoning', 'gcba')} {option}"
    for adversary in ("crafting", "poisoning"):
        yield f"{format_backdoor(adversary, 'greedy')} --evade"


def list_injection_cases() -> Iterator[str]:
    for graph in GRAPH_OPTIONS:
        for attack in INJECTIONS:
            if (attack, graph) != ("hao", "featureless"):
                yield format_injection(attack, graph)
    for defense in ("jaccard", "gnnguard", "label-check"):
        yield f"{format_injection('bilevel')} --defense {defense}"
    yield f"{format_injection('bilevel')} --defense label-check --evade"
    yield f"{format_injection('nicki')} --protocol paper"
    yield f"{format_injection('nipa')} --free-labels"
    # t-SNE breaks ties at random, so this case must have no two equal distances.
    yield f"{format_injection('hao', 'continuous')} --pictures"
    yield f"{format_injection('random')} --architecture gat"


def list_cases() -> Iterator[str]:
    yield from list_training_cases()
    yield from list_backdoor_cases()
    yield from list_injection_cases()
    yield "scan binary.npz"
    yield f"certify binary.npz {ENCODER}"
    yield f"audit binary.npz {ENCODER} {SEARCH} --victims 1 --retrain"
    yield f"audit binary.npz {ENCODER} {SEARCH} --victims 1 --all-classes"


def run_case(program: Path, case: str, directory: Path) -> dict[str, bytes]:
    """Returns the standard output and each output file. Raises if the program fails."""
    output_directory = directory / "output"
    shutil.rmtree(output_directory, ignore_errors=True)
    command = [str(program), *case.split(), "--threads", "1", "--out", "output"]
    process = subprocess.run(command, cwd=directory, capture_output=True, check=True)
    files = {
        str(path.relative_to(output_directory)): path.read_bytes()
        for path in output_directory.rglob("*")
        if path.is_file()
    }
    return files | {"standard output": process.stdout}


def compare_case(programs: list[Path], case: str, directory: Path) -> str | None:
    """Returns a description of the failure or of the difference, if there is one."""
    try:
        old, new = (run_case(program, case, directory) for program in programs)
    except subprocess.CalledProcessError as error:
        message = error.stderr.decode().strip()
        if error.cmd[0] == str(programs[0]) and "error: invalid value" in message:
            return UNSUPPORTED
        return f"{error.cmd[0]} exited with status {error.returncode}: {message}"
    names = sorted(name for name in old | new if old.get(name) != new.get(name))
    return f"different bytes in {', '.join(names)}" if names else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old_program", type=Path)
    parser.add_argument("new_program", type=Path)
    parser.add_argument("--match", default="", help="only cases that contain this text")
    arguments = parser.parse_args()
    programs = [arguments.old_program.resolve(), arguments.new_program.resolve()]
    cases = [case for case in list_cases() if arguments.match in case]
    if not cases:
        parser.error(f"no case contains {arguments.match!r}")

    failure_count = skipped_count = 0
    with tempfile.TemporaryDirectory() as directory:
        for name, options in GRAPH_OPTIONS.items():
            command = f"data generate {options} --out {name}.npz".split()
            subprocess.run(
                [programs[0], *command], cwd=directory, capture_output=True, check=True
            )
        for case in cases:
            if problem := compare_case(programs, case, Path(directory)):
                print(f"ingraft {case}\n    {problem}", flush=True)
                skipped_count += problem == UNSUPPORTED
                failure_count += problem != UNSUPPORTED
    compared_count = len(cases) - skipped_count
    print(f"{compared_count - failure_count} of {compared_count} cases are identical")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
