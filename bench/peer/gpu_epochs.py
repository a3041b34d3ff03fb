"""Times the three GPU peers in one process, and prints a line of JSON for each case.

    python gpu_epochs.py GRAPH.npz:grace:128 GRAPH.npz:cca-ssg:512

The first line has the GPU's ceilings, and the errors of the fused peer's InfoNCE.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache

import gpu_speed
import graphs
import speed
import torch

BACKENDS = ("cudnn", "flash")


def measure_median_seconds(work: Callable[[], object], count: int) -> float:
    samples = []
    for _ in range(3 + count):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[3:])


def measure_ceilings() -> dict[str, float]:
    size, repeat_count = 8192, 10
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    source, destination = torch.randn(2, 1 << 28, device="cuda")
    product_seconds, copy_seconds = (
        measure_median_seconds(lambda: [work() for _ in range(repeat_count)], 5)
        / repeat_count
        for work in (lambda: a @ b, lambda: destination.copy_(source))
    )
    return {
        "bf16_flops": 2 * size**3 / product_seconds,
        "copy_bytes_per_second": 2 * source.nbytes / copy_seconds,
    }


def measure_peers(graph: graphs.Graph, method: str, width: int) -> dict[str, float]:
    # Only InfoNCE uses attention, and the faster back end counts.
    backends = BACKENDS if method == "grace" else BACKENDS[:1]
    results = [
        gpu_speed.measure_epoch(graph, method, width, 100, name) for name in backends
    ]
    seconds = {"fused": min(result["epoch_seconds"] for result in results)}
    for style in "tuned", "stock":
        options = argparse.Namespace(
            style=style,
            method=method,
            width=width,
            device="cuda",
            architecture="gcn",
            share_columns=False,
        )
        seconds[style] = measure_median_seconds(speed.create_epoch(graph, options), 10)
    return seconds


def main() -> None:
    errors = {
        f"{backend}-{width}": gpu_speed.measure_info_nce_errors(width, backend)
        for backend in BACKENDS
        for width in (128, 256)
    }
    print(json.dumps({**measure_ceilings(), "errors": errors}), flush=True)
    if not all(error < 0.01 for pair in errors.values() for error in pair.values()):
        raise SystemExit(
            "the fused peer's InfoNCE differs from the plain one by 1% or more"
        )
    read_graph = cache(graphs.read_graph)
    for case in sys.argv[1:]:
        path, method, width = case.rsplit(":", 2)
        print(
            json.dumps(measure_peers(read_graph(path), method, int(width))), flush=True
        )


if __name__ == "__main__":
    main()
