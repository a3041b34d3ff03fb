"""The single runs.

Each takes a graph: a data set's name, a path, a `Graph`, PyTorch Geometric's `Data` or a NetworkX
graph. With none it runs on a small generated one. `threads` changes no result. `progress` is True
for a bar, False for none, or a function of (stage, done, total). Nothing is written until you call
`Result.save`.
"""

import json
from typing import Any, Protocol, Unpack

from . import _core
from ._external import ExternalInputs
from ._progress import Progress, create_call
from .result import Result, check_gate
from .settings import Path, Settings


class Command(Protocol):
    def __call__(
        self,
        graph: Any = None,
        *,
        threads: int | None = None,
        progress: Progress = True,
        **settings: Unpack[Settings],
    ) -> Result: ...


def _create_command(name: str, purpose: str) -> Command:
    def run_command(
        graph: Any = None,
        *,
        threads: int | None = None,
        progress: Progress = True,
        **settings: Unpack[Settings],
    ) -> Result:
        external_inputs, core_settings = ExternalInputs(), dict[str, Any]()
        for key, value in {"graph": graph, **settings, "command": name}.items():
            core_settings |= external_inputs.settings(key, value, [])
        with create_call(threads, progress) as call:
            result = Result(
                _core.Run.run_experiment(
                    json.dumps(core_settings), external_inputs.for_core(), call
                )
            )
        return check_gate(result)

    run_command.__name__ = run_command.__qualname__ = name
    shared = (__doc__ or "").partition("Each takes")[2]
    run_command.__doc__ = (
        f"{purpose}\n\nIt takes{shared}\n"
        f"The other keywords are the flags of `ingraft {name} --help`, with _ for -."
    )
    return run_command


audit = _create_command(
    "audit",
    "Attacks, defends, and reports what breaks and what to do. Give your own model as\n"
    "`model`, or its weights as `encoder`. With `max_asr` or `max_drop`, read\n"
    '`metrics["gate"]`; an inconclusive gate raises `InconclusiveError`.',
)
train = _create_command(
    "train", "Trains a model by `method`, and measures its accuracy."
)
backdoor = _create_command(
    "backdoor", "Plants or finds a backdoor in an encoder, as the `adversary` can."
)
inject = _create_command(
    "inject", "Poisons one class by adding nodes to the training set."
)
evade = _create_command(
    "evade",
    "Flips a trained model's predictions, by joining `injected_nodes` new nodes to each\n"
    "victim, or by an `attack` on the whole graph within `edge_budget`. Give your own\n"
    "model as `model`, or its weights as `encoder`.",
)
poison = _create_command(
    "poison",
    "Flips edges or plants a backdoor before a classifier is trained. Give your own\n"
    "training function as `fit`.",
)
scan = _create_command(
    "scan", "Looks for planted nodes, and for a backdoor in an `encoder`."
)
certify = _create_command(
    "certify",
    "Proves predictions safe from `injected_nodes` new neighbours, and from `edges` edges\n"
    'anywhere. With `defense="bounded-logits"`, `Result.to_torch` exports the classifier.',
)


def doctor() -> dict[str, Any]:
    """What hardware was found, and whether it computes correctly."""
    return json.loads(_core.inspect_hardware())


def report(directory: Path) -> None:
    """Writes the report of a run's or a grid's directory again, from its records."""
    _core.write_report(directory)
