"""Checks and times the CUDA back end. Run it through gpu.sh.

    doctor       every primitive against the CPU, and a clean error when memory runs out
    sanitizer    every kernel under compute-sanitizer's four tools
    repeat       the same bytes from two runs
    agreement    accuracy and ASR over five seeds, on the GPU and on the CPU
    epochs       training epochs beside the three PyTorch peers
    audit        the default audit of Cora
    scale        GRACE on a generated graph of 1,000,000 nodes

Each part takes under ten minutes, and appends its results to PART.jsonl as it goes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from speed import RELEASE, ROOT

METHODS = ("grace", "gca", "cca-ssg")
# The host runs up to this many steps ahead of the GPU.
STEPS_PER_SAMPLE = 32

Results = Iterator[dict[str, Any]]


def run_program(*arguments: object, expected_status: int = 0) -> tuple[str, float]:
    """Standard output, or standard error if a failure is expected, and the seconds taken."""
    start = time.perf_counter()
    command = [str(argument) for argument in arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != expected_status:
        output = (process.stdout + process.stderr)[-2000:]
        raise SystemExit(
            f"status {process.returncode} from {' '.join(command)}\n{output}"
        )
    text = process.stderr if expected_status else process.stdout
    return text, time.perf_counter() - start


def run_ingraft(
    line: str, graph: object, directory: Path
) -> tuple[dict[str, Any], float]:
    command, *flags = line.split()
    arguments = command, graph, *flags, "--out", directory, "--json"
    text, seconds = run_program(RELEASE / "ingraft", *arguments)
    return json.loads(text), seconds


def check_doctor(graphs: list[str], temporary_directory: Path) -> Results:
    text, seconds = run_program(
        RELEASE / "ingraft", "doctor", "--device", "cuda", "--json"
    )
    report = json.loads(text)["metrics"]
    yield {
        "seconds": seconds,
        "cpu": report["cpu"]["name"],
        "libraries": report["cuda_libraries"],
    }
    checks = report["cuda"]["checks"]
    yield {
        "gpu": report["cuda"]["name"],
        "errors": {c["name"]: c["error"] for c in checks},
    }

    import torch

    # Another process leaves room for a context, and none for the run.
    occupied = torch.empty(
        torch.cuda.mem_get_info()[0] - (3 << 29), dtype=torch.uint8, device="cuda"
    )
    arguments = (
        "train",
        graphs[0],
        "--width",
        4096,
        "--device",
        "cuda",
        "--out",
        temporary_directory / "full",
    )
    error, _ = run_program(RELEASE / "ingraft", *arguments, expected_status=1)
    del occupied
    torch.cuda.empty_cache()
    yield {"out_of_memory": error.splitlines()[-1]}


def check_sanitizer(graphs: list[str], temporary_directory: Path) -> Results:
    for tool in "memcheck", "racecheck", "initcheck", "synccheck":
        arguments = "compute-sanitizer", "--tool", tool, "--error-exitcode", 9
        # cuBLAS's kernels are not ours to check, but initcheck must see their writes.
        selection = (
            ()
            if tool == "initcheck"
            else ("--kernel-name-exclude", "regex=nvjet|cutlass|gemm|gemv")
        )
        # racecheck crashes on the fused kernels, whose barriers overlap their products.
        environment = (
            ("env", "INGRAFT_BLOCKING_PRODUCTS=1") if tool == "racecheck" else ()
        )
        text, _ = run_program(
            *environment,
            *arguments,
            *selection,
            RELEASE / "ingraft",
            "doctor",
            "--device",
            "cuda",
        )
        yield {"tool": tool, "summary": text.splitlines()[-1]}


def read_files(directory: Path) -> dict[Path, bytes]:
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def check_repeat(graphs: list[str], temporary_directory: Path) -> Results:
    for index, line in enumerate(
        ("audit", "train --method cca-ssg --architecture gat")
    ):
        directories = [temporary_directory / f"{index}-{run}" for run in range(2)]
        for directory, thread_count in zip(directories, (os.cpu_count(), 5)):
            run_ingraft(
                f"{line} --device cuda --threads {thread_count}", graphs[0], directory
            )
        first, second = map(read_files, directories)
        if first != second:
            different = [str(path) for path in first if first[path] != second.get(path)]
            raise SystemExit(f"two runs of {line} differ in {different}")
        yield {"command": line, "identical_file_count": len(first)}


def check_agreement(graphs: list[str], temporary_directory: Path) -> Results:
    grid = temporary_directory / "agreement.toml"
    grid.write_text(
        f"seeds = [0, 1, 2, 3, 4]\n[settings]\ncommand = 'backdoor'\ngraph = {json.dumps(graphs[0])}\n"
        "method = ['grace', 'cca-ssg']\nadversary = ['natural', 'crafting']\n"
    )
    for device in "cuda", "cpu":
        directory = temporary_directory / device
        _, seconds = run_program(
            RELEASE / "ingraft", "run", grid, "--device", device, "--out", directory
        )
        groups: dict[str, list[dict[str, float]]] = {}
        for path in sorted(directory.glob("cells/*.json")):
            record = json.loads(path.read_text())["record"]
            name = "{method} {adversary}".format(**record["settings"])
            groups.setdefault(name, []).append(record["metrics"])
        for name, runs in sorted(groups.items()):
            values = {key: [run[key] for run in runs] for key in ("accuracy", "asr")}
            summary = {
                key: [mean(sample), stdev(sample)] for key, sample in values.items()
            }
            yield {"device": device, "case": name, "mean_and_deviation": summary}
        yield {"device": device, "seconds": seconds}


def measure_step_seconds(settings: dict[str, Any], sample_size: int) -> float:
    settings = {"command": "train", "device": "cuda", **settings}
    text, _ = run_program(
        RELEASE / "examples/step_times", json.dumps(settings), sample_size
    )
    return json.loads(text)["pre-training"]


def measure_epochs(graphs: list[str], temporary_directory: Path) -> Results:
    cases = []
    for index, graph in enumerate(graphs):
        for method in METHODS:
            directory = temporary_directory / f"{index}-{method}"
            # One epoch exports the graph as we use it, and tells the width that we default to.
            record, _ = run_ingraft(
                f"train --method {method} --epochs 1 --device cuda", graph, directory
            )
            settings = {
                "graph": graph,
                "method": method,
                "epochs": 7 * STEPS_PER_SAMPLE,
            }
            width, node_count = record["settings"]["width"], record["graph"]["nodes"]
            # A GCA epoch costs a peer what GRACE's does.
            peer_method = method.replace("gca", "grace")
            peer_case = f"{temporary_directory}/{index}-{peer_method}/graph.npz:{peer_method}:{width}"
            seconds = measure_step_seconds(settings, STEPS_PER_SAMPLE)
            cases.append(
                (Path(graph).stem, method, width, node_count, seconds, peer_case)
            )
    peer_cases = list(dict.fromkeys(case[-1] for case in cases))
    text, _ = run_program(
        sys.executable, ROOT / "bench/peer/gpu_epochs.py", *peer_cases
    )
    ceilings, *peer_results = map(json.loads, text.splitlines())
    yield ceilings
    for graph, method, width, node_count, seconds, peer_case in cases:
        peers = peer_results[peer_cases.index(peer_case)]
        result = {
            "graph": graph,
            "method": method,
            "width": width,
            "ingraft": seconds,
            **peers,
        }
        result["speedup"] = min(peers.values()) / seconds
        if method != "cca-ssg":
            # InfoNCE's products alone: four of all pairs for the peer, and two and a half for us.
            ceiling_seconds = 2 * (2 * node_count) ** 2 * width / ceilings["bf16_flops"]
            result["fused_fraction"] = 4 * ceiling_seconds / peers["fused"]
            result["ingraft_fraction"] = 2.5 * ceiling_seconds / seconds
        yield result


def measure_audit(graphs: list[str], temporary_directory: Path) -> Results:
    for run in range(3):
        record, seconds = run_ingraft(
            "audit --device cuda", graphs[0], temporary_directory / str(run)
        )
        yield {"seconds": seconds, "verdict_count": len(record["metrics"]["verdicts"])}


def measure_scale(graphs: list[str], temporary_directory: Path) -> Results:
    for node_count in 100_000, 1_000_000:
        graph = temporary_directory / f"{node_count}.npz"
        flags = "--nodes", node_count, "--degree", 20, "--out", graph
        run_program(RELEASE / "ingraft", "data", "generate", *flags)
        record, seconds = run_ingraft(
            "train --epochs 32 --device cuda", graph, temporary_directory / graph.stem
        )
        yield {
            "nodes": node_count,
            "seconds": seconds,
            "accuracy": record["metrics"]["accuracy"],
        }


PARTS = {
    "doctor": check_doctor,
    "sanitizer": check_sanitizer,
    "repeat": check_repeat,
    "agreement": check_agreement,
    "epochs": measure_epochs,
    "audit": measure_audit,
    "scale": measure_scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu"))
    parser.add_argument(
        "--graphs",
        nargs="+",
        default=["cora", "flickr", "dblp"],
        help="names or paths; only `epochs` uses more than the first",
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    args.out.mkdir(parents=True, exist_ok=True)
    for part in args.parts or PARTS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            for result in PARTS[part](args.graphs, Path(temporary_directory)):
                print(part, json.dumps(result), flush=True)
                with open(args.out / f"{part}.jsonl", "a") as file:
                    print(json.dumps(result), file=file)


if __name__ == "__main__":
    main()
