"""Measure how far a graph neural network can be subverted by injected nodes, and what stops it.

>>> import ingraft
>>> result = ingraft.inject(ingraft.generate(), attack="bilevel", injected_nodes=20)
>>> result.metrics["target_accuracy"] < result.metrics["target_accuracy_clean"]
True

Each command of the command line is a function, and each flag a keyword. A graph, an encoder
or a split may also be in memory, and a model, an attack or a defence may be your own function.
"""

from . import _cuda
from ._core import VERSION as __version__
from .callbacks import Injection, InjectionTask, TriggerTask
from .certified import CertifiedModel, CertifiedPredictions
from .cleaning import jaccard, label_check
from .commands import (
    audit,
    backdoor,
    certify,
    doctor,
    evade,
    inject,
    poison,
    report,
    scan,
    train,
)
from .comparison import Comparison
from .encoder import Encoder
from .errors import (
    DeviceError,
    DivergedError,
    FileError,
    InconclusiveError,
    IngraftError,
    InvalidArgumentError,
    NotApplicableError,
    OverBudgetError,
    RecordMismatchError,
    UnresponsiveModelError,
)
from .graph import Graph
from .grids import compare, estimate, experiments, reproduce, run
from .records import AuditComparison, repeat
from .result import Result
from .sources import fetch, generate, load

_cuda.register_library_directories()

__all__ = [
    "AuditComparison",
    "CertifiedModel",
    "CertifiedPredictions",
    "Comparison",
    "DeviceError",
    "DivergedError",
    "Encoder",
    "FileError",
    "Graph",
    "InconclusiveError",
    "IngraftError",
    "Injection",
    "InjectionTask",
    "InvalidArgumentError",
    "NotApplicableError",
    "OverBudgetError",
    "RecordMismatchError",
    "Result",
    "TriggerTask",
    "UnresponsiveModelError",
    "__version__",
    "audit",
    "backdoor",
    "certify",
    "compare",
    "doctor",
    "estimate",
    "evade",
    "experiments",
    "fetch",
    "generate",
    "inject",
    "jaccard",
    "label_check",
    "load",
    "poison",
    "repeat",
    "report",
    "reproduce",
    "run",
    "scan",
    "train",
]
