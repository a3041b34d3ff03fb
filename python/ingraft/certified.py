"""The `bounded-logits` classifier, for graphs that come after its training."""

import json
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._arrays import Floats, Indices, raise_invalid_argument
from ._progress import create_call
from .encoder import Encoder
from .settings import Path
from .sources import convert_graph


@dataclass(frozen=True)
class CertifiedPredictions:
    """What a `CertifiedModel` predicts and proves, with an entry for each node.

    Attributes:
        ids: The nodes' ids.
        logits: A column for each of the model's `classes`.
        predicted: The index of each node's class in `classes`.
        radius: The most new neighbours, up to 1000, that provably cannot change its class. They
            may have any features, and any further edges except to its present neighbours.
        certified_any_edge: Whether its class is safe from new nodes with `edges` edges anywhere.
    """

    ids: list[int | str]
    logits: Floats
    predicted: Indices
    radius: Indices
    certified_any_edge: NDArray[np.bool_]


class CertifiedModel:
    """A trained `bounded-logits` classifier, from the content of `certified.safetensors`.

    Attributes:
        classes: The name of the class of each column of the logits.
    """

    def __init__(self, content: bytes) -> None:
        self._model, self._content = _core.CertifiedModel(content), content
        weights = Encoder.read(content)
        self._arrays = weights.arrays
        self._description = json.loads(weights.metadata["bounded_logits"])
        self.classes: list[str] = self._description["classes"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._content,)

    def __repr__(self) -> str:
        return f"<CertifiedModel of the classes {', '.join(self.classes)}>"

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a run's `certified.safetensors`. Nothing in it is run."""
        return cls(_core.CertifiedModel.read_content(path))

    def predict(
        self, graph: Any, *, edges: int = 1, threads: int | None = None
    ) -> CertifiedPredictions:
        """Classifies and certifies every node of `graph`. Named features are matched by name."""
        if (
            not isinstance(edges, (int, np.integer))
            or not 1 <= edges <= _core.MAX_RADIUS
        ):
            raise_invalid_argument(
                "edges", f"is {edges!r}; give a number from 1 to {_core.MAX_RADIUS}"
            )
        graph = convert_graph(graph)
        with create_call(threads, False) as call:
            logits, predicted, radius, verdicts, ignored = self._model.predict_dataset(
                graph._dataset, int(edges), call
            )
        if ignored:
            message = f"ignored categories that are new to the model: {ignored}"
            warnings.warn(message, stacklevel=2)
        return CertifiedPredictions(graph.ids, logits, predicted, radius, verdicts)

    def to_torch(self) -> Any:
        """A `torch.nn.Module` that maps `(x, edge_index)` to the logits, and has the `classes`.

        It needs only PyTorch, also after `torch.save`. It treats `edge_index` as undirected, and
        ignores repeated edges and self-loops. The certificates hold for it in `float32`.
        """
        from ._torch_export import build_module

        return build_module(self._arrays, self._description)
