"""Turns keywords into settings, which only name what is in memory, and the things so named."""

import json
import math
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from . import _arrays, _model, callbacks
from ._arrays import align_arrays, is_instance_of, raise_invalid_argument
from .encoder import Encoder
from .graph import Graph

KINDS = ("graph", "encoder", "reference", "split", "model", "fit", "attack", "defense")
TEXTS = (
    "_class",
    "_column",
    "_columns",
    "_labels",
    "masks",
    "ignore",
    "class_order",
    "_key",
)


def plain(key: str, value: Any) -> Any:
    """A setting's value as JSON can hold it."""
    if isinstance(value, (np.generic, np.ndarray)):
        value = value.tolist()
    if isinstance(value, (tuple, list)):
        return [plain(key, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise_invalid_argument(key, f"is {value}; give a finite number")
    if not isinstance(value, (str, int, float)):
        raise_invalid_argument(key, f"cannot be a {type(value).__name__}")
    # A class may well be called 3.
    return str(value) if key.endswith(TEXTS) or key == "split" else value


def to_json(settings: Mapping[str, Any]) -> str:
    return json.dumps({k: plain(k, v) for k, v in settings.items() if v is not None})


def wrap_graph(value: Any) -> Graph:
    """A graph that is in memory, as a `Graph`."""
    if is_instance_of(value, "torch_geometric.data", "Data"):
        value = Graph.from_pyg(value)
    elif is_instance_of(value, "torch_geometric.data", "HeteroData"):
        raise_invalid_argument("graph", "is heterogeneous; give a homogeneous Data")
    elif is_instance_of(value, "networkx", "Graph"):
        value = Graph.from_networkx(value)
    elif not isinstance(value, Graph):
        raise_invalid_argument(
            "graph",
            f"cannot be a {type(value).__name__}; give a name, a path or a Graph",
        )
    return value


def _prepared(kind: str, value: Any, nodes: int | None) -> tuple[str, Any]:
    """What to call a value, and the form in which it is kept."""
    if kind == "graph":
        value = wrap_graph(value)
        return value.name, value
    if kind == "encoder":
        if not isinstance(value, (Encoder, Mapping)):
            raise_invalid_argument(
                kind,
                "must be a path, an Encoder or a state_dict; or give it as the model",
            )
        return "state_dict", value if isinstance(value, Encoder) else Encoder(value)
    if kind == "reference":
        return "reference", _arrays.convert_floats(kind, value, 2)
    if kind == "split":
        return "given", _arrays.convert_split(kind, value, nodes)
    if not callable(value):
        raise_invalid_argument(
            kind, f"cannot be a {type(value).__name__}; give a function"
        )
    function = value.func if isinstance(value, partial) else value
    return getattr(function, "__name__", type(function).__name__), value


class ExternalInputs:
    """What the settings of some runs name. It pickles if the user's functions do."""

    def __init__(self) -> None:
        self.named: dict[str, dict[str, Any]] = {kind: {} for kind in KINDS}

    def _prepare_value(self, kind: str, value: Any) -> tuple[str, Any]:
        sizes = {graph.num_nodes for graph in self.named["graph"].values()}
        return _prepared(kind, value, sizes.pop() if len(sizes) == 1 else None)

    def add_named(self, kind: str, value: Any, name: str) -> None:
        """Keeps `value` under the `name` that a record has for it."""
        self.named[kind][name] = self._prepare_value(kind, value)[1]

    def add(self, kind: str, value: Any, taken: list[str]) -> str:
        """Keeps `value` under a name that no other of its kind has, and that is not `taken`."""
        stem, prepared = self._prepare_value(kind, value)
        name, count = stem, 1
        while name in self.named[kind] or name in taken:
            name = f"{stem}-{(count := count + 1)}"
        self.named[kind][name] = prepared
        return name

    def settings(self, key: str, value: Any, taken: list[str]) -> dict[str, Any]:
        """The settings that one keyword stands for."""
        if value is None:
            return {}
        is_name = isinstance(value, (str, os.PathLike))
        is_name |= key == "split" and isinstance(value, (int, np.integer))
        if key not in KINDS or (is_name and key not in ("model", "fit")):
            return {key.removesuffix("_"): plain(key, value)}
        name = self.add(key, value, taken)
        return (
            {key: "custom", f"{key}_name": name} if key in KINDS[-2:] else {key: name}
        )

    def for_core(self) -> dict[str, dict[str, Any]]:
        def each(kind: str, convert: Any) -> dict[str, Any]:
            return {
                name: align_arrays(convert(value))
                for name, value in self.named[kind].items()
            }

        graphs = list(self.named["graph"].values())
        return {
            "graphs": each("graph", lambda graph: graph._dataset),
            "encoders": each("encoder", Encoder._for_core),
            "references": each("reference", np.asarray),
            "splits": each("split", list),
            "models": each("model", partial(partial, _model.bind_model, graphs)),
            "trainers": each("fit", partial(partial, _model.bind_trainer, graphs)),
            "injections": each("attack", partial(partial, callbacks.call_injection)),
            "triggers": each("attack", partial(partial, callbacks.call_trigger)),
            "defenses": each("defense", partial(partial, callbacks.call_defense)),
        }
