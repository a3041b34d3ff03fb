"""Graphs from files, from the named data sets, and from the generator."""

import os
import pathlib
from typing import Any, Unpack

from . import _core
from ._external import to_json, wrap_graph
from ._progress import Progress, create_call
from .graph import Graph
from .settings import GraphSettings, Path, Recipe


def load(
    source: Path, *, progress: Progress = True, **settings: Unpack[GraphSettings]
) -> Graph:
    """Reads a file, a directory or a named data set, which is downloaded if need be."""
    with create_call(None, progress) as call:
        return Graph._from_dataset(
            _core.Dataset.load_source(to_json({"graph": source, **settings}), call)
        )


def convert_graph(graph: Any) -> Graph:
    """Whatever a command takes as its graph, as a `Graph`."""
    is_source = isinstance(graph, (str, os.PathLike))
    return load(graph, progress=False) if is_source else wrap_graph(graph)


def generate(**recipe: Unpack[Recipe]) -> Graph:
    """A random graph with communities and word features; by default of 1,000 nodes."""
    return Graph._from_dataset(_core.Dataset.from_recipe(to_json(recipe)))


def fetch(name: str, *, progress: Progress = True) -> pathlib.Path:
    """Downloads a named data set unless it is there already, and returns its directory."""
    with create_call(None, progress) as call:
        return _core.fetch_dataset(name, call)
