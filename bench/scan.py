"""Measures how often `ingraft scan` is right, on graphs that no threshold was set on.

    python bench/scan.py SAMPLES [--width 64]

SAMPLES is a directory with acm.npz and chameleon.npz. Needs a release build, and
INGRAFT_DATA. To save time, real graphs are cut to 1000 nodes for the encoders.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

PROGRAM = os.environ.get("INGRAFT", "target/release/ingraft")
RECIPES = (
    "--seed 1 --nodes 700",
    "--seed 2 --nodes 700 --classes 6 --features 1000 --words 25 --degree 6",
    "--seed 3 --nodes 700 --classes 3 --features 400 --words 12 --hubs 0.7",
)
CRAFTING = "backdoor --adversary crafting --attack"
# The victim's training has no bearing on the poisoned graph.
POISONING = "backdoor --adversary poisoning --width 16 --epochs 1 --attack"
KINDS = {
    "clean encoder": "train",
    "crafted by gcba": f"{CRAFTING} gcba",
    "crafted by greedy": f"{CRAFTING} greedy",
    "poisoned by gcba": f"{POISONING} gcba --attack-epochs 10",
    "poisoned by greedy": f"{POISONING} greedy --budget 0.15",
    "poisoned, rows 10% apart": f"{POISONING} greedy --budget 0.05 --jitter 0.1",
    "poisoned by distributed": f"{POISONING} distributed",
    "clean graph": "train --method supervised --epochs 1",
}


def run_ingraft(*arguments: object) -> dict:
    command = [PROGRAM, *" ".join(map(str, arguments)).split(), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def is_flagged(kind: str, graph: str, seed: int, width: int | None) -> bool:
    has_encoder = "crafted" in kind or "encoder" in kind
    command = KINDS[kind] + (f" --width {width}" if width and has_encoder else "")
    if kind != "clean graph" and seed % 2:
        command += " --method cca-ssg"
    # A part of another size for each seed makes each clean graph a case of its own.
    nodes = 1000 if has_encoder else 100_000 if "poison" in kind else 400 << seed
    with tempfile.TemporaryDirectory() as out:
        run_ingraft(
            command, graph, f"--subgraph {nodes} --seed {seed} --threads 1 --out", out
        )
        name = "poisoned.npz" if "poison" in kind else "graph.npz"
        encoder = f"--encoder {out}/encoder.safetensors" * has_encoder
        scan = run_ingraft(
            f"scan {out}/{name}", encoder, f"--threads 1 --out {out}/scan"
        )
    return scan["metrics"]["suspicious"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples")
    parser.add_argument("--width", type=int, help="of the encoders")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    samples = args.samples
    graphs = ["citeseer", f"{samples}/acm.npz", f"{samples}/chameleon.npz"]
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadPoolExecutor(args.jobs) as pool,
    ):
        for number, recipe in enumerate(RECIPES):
            graphs.append(f"{directory}/generated-{number}.npz")
            run_ingraft("data generate", recipe, "--out", graphs[-1])
        print("| Case | Flagged | By graph |\n|---|---|---|")
        for kind in args.kinds:
            cases = list(product([kind], graphs, range(4), [args.width]))
            counts: dict[str, int] = defaultdict(int)
            for case, flagged in zip(cases, pool.map(is_flagged, *zip(*cases))):
                counts[Path(case[1]).stem] += flagged
            total = f"{sum(counts.values())} of {len(cases)}"
            print(f"| {kind} | {total} | {dict(counts)} |", flush=True)


if __name__ == "__main__":
    main()
