"""The CPU time of one flip of Metattack, beside GreatX's, on one thread.

    pip install matplotlib numba scikit-learn tabulate termcolor
    pip install --no-deps greatx==0.0.1b0
    python bench/greatx_flips.py [GRAPH]

Our times are of whole runs, with training and scoring. GreatX's are of its attack alone.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import MagicMock

import ingraft
import numpy as np
import torch
from torch_geometric.utils import scatter

FLIP_COUNT = 3


def measure_cpu_seconds(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def main() -> None:
    # The attack is dense. Of these two compiled packages it needs only a scatter, for its labels.
    sys.modules["torch_sparse"] = MagicMock(SparseTensor=type("SparseTensor", (), {}))
    sys.modules["torch_scatter"] = MagicMock(scatter=scatter)
    from greatx.attack.untargeted import Metattack
    from greatx.nn.models import GCN

    torch.set_num_threads(1)
    graph = sys.argv[1] if len(sys.argv) > 1 else "cora"
    seconds, result = measure_cpu_seconds(
        lambda: ingraft.poison(
            graph, victims=1, largest_component=True, threads=1, progress=False
        )
    )
    data, train = result.graph.to_pyg(), result.split["train"]
    # The surrogate only gives the self-training labels, so the time does not depend on its weights.
    surrogate = GCN(data.num_features, len(result.graph.classes), bias=False)
    attack = Metattack(data)
    attack.setup_surrogate(
        surrogate, train, np.setdiff1d(np.arange(data.num_nodes), train)
    )
    attack.reset()
    peer_seconds, _ = measure_cpu_seconds(
        lambda: attack.attack(FLIP_COUNT, disable=True)
    )
    flip_count = result.metrics["edge_flips"]
    print(
        json.dumps(
            {"seconds": seconds / flip_count, "peer_seconds": peer_seconds / FLIP_COUNT}
        )
    )


if __name__ == "__main__":
    main()
