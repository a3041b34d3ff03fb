"""Times ingraft beside PyTorch Geometric in one run, with peak memory, and prints tables.

    python bench/speed.py training cora flickr     epochs, beside the tuned and the stock peer
    python bench/speed.py adversaries cora         from a trained encoder to a score
    python bench/speed.py audit cora               the default audit, in stock GRACE epochs
    python bench/speed.py loading edges.csv.gz     an edge list, beside pandas and SciPy
    python bench/speed.py python cora big.npz      the same run from Python, Rust and the command
    python bench/speed.py kernels                  fractions of the processor's peak rate

Needs bench/peer/requirements.txt, pandas, and INGRAFT_DATA for named data sets. With
INGRAFT_BUILD set to a copy of target/release, nothing is compiled.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RELEASE = Path(os.environ.get("INGRAFT_BUILD", ROOT / "target" / "release"))
MODELS = (
    "supervised",
    "grace",
    "gca",
    "cca-ssg",
    "dgi",
    "bgrl",
    "grace:gat",
    "grace:sage",
)
# `sharing` is for dense features.
PEERS = {
    "tuned": "--style tuned",
    "sharing": "--style tuned --share-columns",
    "stock": "--style stock",
}
PANDAS = """
import sys, time, numpy as np, pandas as pd, scipy.sparse as sp
start = time.perf_counter()
ends = pd.read_csv(sys.argv[1], sep="\\t", header=None).to_numpy()
codes, ids = pd.factorize(ends.ravel(), sort=True)
arcs = sp.csr_matrix((np.ones(len(ends), "f"), codes.reshape(-1, 2).T), (len(ids),) * 2)
arcs = (arcs + arcs.T) > 0
print(time.perf_counter() - start)
"""

Rows = Iterator[list[str]]


@dataclass
class Cost:
    output: dict
    seconds: float
    megabytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes} MB"


def measure_command(*command: object) -> Cost:
    start = time.perf_counter()
    arguments = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=log)
        assert child.stdout
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        if exit_code := os.waitstatus_to_exitcode(status):
            log.seek(0)
            message = " ".join(log.readlines()[-1:]).strip()
            raise ChildProcessError(f"status {exit_code}: {message}")
    return Cost(
        json.loads(output), time.perf_counter() - start, usage.ru_maxrss // 1024
    )


def run_ingraft(command: str, graph: object, out: Path) -> Cost:
    arguments = command.split()
    index = 2 if arguments[0] == "data" else 1
    output_flags = [] if command == "data info" else ["--out", out]
    return measure_command(
        RELEASE / "ingraft",
        *arguments[:index],
        graph,
        *arguments[index:],
        *output_flags,
        "--json",
    )


def run_peer(script: str, *arguments: object) -> Cost:
    return measure_command(sys.executable, ROOT / "bench/peer" / script, *arguments)


def measure_training(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Graph", "Model, width", "ingraft", *args.peers]
    for number, graph in enumerate(args.inputs):
        peers: dict[tuple, Cost] = {}
        for model in args.models:
            method, architecture = [*model.split(":"), "gcn"][:2]
            # One epoch exports the graph as we use it, and tells the width that we default to.
            out = directory / f"{number}-{model}"
            brief = "--negatives 64" if method in ("grace", "gca") else ""
            first = run_ingraft(
                f"train --method {method} --epochs 1 {brief}", graph, out
            )
            width = first.output["settings"]["width"]
            epochs = args.epochs * (20 if method == "supervised" else 1)
            settings = {
                "command": "train",
                "graph": graph,
                "method": method,
                "epochs": epochs,
                "device": args.device,
            }
            settings |= {"architecture": architecture, "precision": args.precision}
            if method not in ("supervised", "dgi"):
                settings["layers"] = 2
            ingraft_cost = measure_command(
                RELEASE / "examples/step_times", json.dumps(settings)
            )
            (step,) = ingraft_cost.output.values()
            cells = [
                Path(graph).stem,
                f"{model}, {width}",
                f"{step * 1e3:.4g} ms, {ingraft_cost.megabytes} MB",
            ]
            # A GCA epoch costs the peer what GRACE's does.
            flags = (
                method.replace("gca", "grace"),
                "--width",
                width,
                "--architecture",
                architecture,
                "--device",
                args.device,
            )
            for peer in args.peers:
                if (peer != "stock" and architecture != "gcn") or (
                    peer == "sharing" and method in ("supervised", "dgi")
                ):
                    cells.append("")
                    continue
                count = max(1, epochs // 4) if peer == "stock" else epochs
                key = (*flags, *PEERS[peer].split(), "--epochs", count)
                peer_cost = peers[key] = peers.get(key) or run_peer(
                    "speed.py", out / "graph.npz", *key
                )
                seconds = peer_cost.output["epoch_seconds"]
                cells.append(
                    f"{seconds * 1e3:.4g} ms, {peer_cost.megabytes} MB (**{seconds / step:.1f}x**)"
                )
            yield cells


def measure_adversaries(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Graph", "Work", "ingraft", "Stock PyG", "Ratio"]
    for graph in args.inputs:
        out = directory / Path(graph).stem
        run_ingraft("backdoor --adversary natural", graph, clean := out / "clean")
        for adversary in "natural", "crafting":
            command = f"backdoor --adversary {adversary} --encoder {clean}/encoder.safetensors"
            ingraft_cost, peer_cost = (
                run_ingraft(command, graph, out / adversary),
                run_peer("backdoor.py", out / adversary),
            )
            total = peer_cost.output["total"]
            yield [
                graph,
                adversary,
                str(ingraft_cost),
                f"{total:.1f} s, {peer_cost.megabytes} MB",
                f"{total / ingraft_cost.seconds:.1f}x",
            ]
        settings = {
            "command": "backdoor",
            "graph": graph,
            "adversary": "poisoning",
            "epochs": 1,
            "attack_epochs": 20,
        }
        step = measure_command(
            RELEASE / "examples/step_times", json.dumps(settings)
        ).output["searching for a trigger"]
        brief = "backdoor --adversary poisoning --epochs 1 --attack-epochs 1"
        run_ingraft(brief, graph, out / "poisoning")
        peer_step = run_peer("backdoor.py", out / "poisoning").output["step"]
        yield [
            graph,
            "a poisoner's step",
            f"{step:.3f} s",
            f"{peer_step:.3f} s",
            f"{peer_step / step:.1f}x",
        ]


def measure_audit(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Graph", "The audit", "A stock GRACE epoch", "Ratio"]
    for graph in args.inputs:
        audit = run_ingraft("audit", graph, out := directory / Path(graph).stem)
        width = audit.output["runs"][0]["settings"]["width"]
        flags = f"grace --width {width} --style stock --epochs 7".split()
        stock = run_peer("speed.py", out / "natural-gcba/graph.npz", *flags)
        seconds = stock.output["epoch_seconds"]
        yield [graph, str(audit), f"{seconds:.2f} s", f"{audit.seconds / seconds:.0f}"]


def measure_loading(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Edges", "ingraft", "pandas and SciPy, without their start-up"]
    for path in args.inputs:
        with gzip.open(path, "rt") as file:
            ends = [tuple(map(int, line.split())) for line in file]
        nodes = max(map(max, ends)) + 1
        with gzip.open(tenfold := directory / "tenfold.csv.gz", "wt", 1) as file:
            for offset in range(0, 10 * nodes, nodes):
                file.write("".join(f"{u + offset}\t{v + offset}\n" for u, v in ends))
        count = len(ends)
        del ends
        for edges, source in (count, path), (10 * count, tenfold):
            ingraft_cost = min(
                (run_ingraft("data info", source, directory) for _ in range(3)),
                key=lambda cost: cost.seconds,
            )
            peer_cost = min(
                float(subprocess.check_output([sys.executable, "-c", PANDAS, source]))
                for _ in range(3)
            )
            yield [f"{edges:,}", f"{ingraft_cost.seconds:.2f} s", f"{peer_cost:.2f} s"]


def measure_python(args: argparse.Namespace, directory: Path) -> Rows:
    import ingraft as package

    yield ["Graph", "Command line", "Rust", "Python", "Python against Rust"]
    settings: Any = {"method": "cca-ssg", "width": 64, "epochs": args.epochs}
    flags = " ".join(f"--{key} {value}" for key, value in settings.items())
    for graph in args.inputs:
        whole, rounds = json.dumps({"command": "train", "graph": graph, **settings}), []
        for _ in range(5):
            command = run_ingraft(f"train {flags}", graph, directory / Path(graph).stem)
            rust = measure_command(RELEASE / "examples/record", whole)
            start = time.perf_counter()
            record = package.train(graph, **settings).record
            rounds.append((command.seconds, rust.seconds, time.perf_counter() - start))
            if not command.output == rust.output == record:
                raise SystemExit("the records differ")
        best = [min(times) for times in zip(*rounds)]
        cells = (f"{seconds:.2f} s" for seconds in best)
        yield [Path(graph).stem, *cells, f"{best[2] / best[1] - 1:+.1%}"]


def measure_kernels(args: argparse.Namespace, directory: Path) -> Rows:
    yield ["Kernel", "GFLOP/s", "Share of the f32 ceiling", "Gain from all threads"]
    rates = measure_command(RELEASE / "examples/ceiling").output
    for name, (one_thread, all_threads) in rates.items():
        yield [
            name,
            f"{all_threads:.0f}",
            f"{all_threads / rates['ceiling'][1]:.0%}",
            f"{all_threads / one_thread:.2f}x",
        ]


def build_release() -> None:
    if "INGRAFT_BUILD" not in os.environ:
        build = "cargo build --quiet --release --bins --examples"
        subprocess.run(build.split(), cwd=ROOT, check=True)


def print_table(rows: Rows) -> None:
    for number, row in enumerate(rows):
        print("|", " | ".join(row), "|", flush=True)
        if number == 0:
            print("|---" * len(row) + "|")


def main() -> None:
    tables = {
        table.__name__.removeprefix("measure_"): table
        for table in (
            measure_training,
            measure_adversaries,
            measure_audit,
            measure_loading,
            measure_python,
            measure_kernels,
        )
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("inputs", nargs="*")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS[:6])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["tuned", "stock"])
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--precision", choices=["f32", "bf16", "i16"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    build_release()
    with tempfile.TemporaryDirectory() as directory:
        print_table(tables[args.table](args, Path(directory)))


if __name__ == "__main__":
    main()
