"""pandas objects as the arguments of a graph: alignment by index, and edges joined by id."""

import json
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np

from . import _arrays, _core
from ._arrays import Indices, is_instance_of, raise_invalid_argument
from .errors import FileError, InvalidArgumentError

EdgesBy = Literal["id", "index"]


def is_frame(value: object) -> bool:
    return is_instance_of(value, "pandas", "DataFrame")


def get_index(value: Any) -> Any:
    """The index of a data frame or a series, or None for any other value."""
    is_indexed = is_frame(value) or is_instance_of(value, "pandas", "Series")
    return value.index if is_indexed else None


def align_rows(name: str, value: Any, index: Any) -> Any:
    """`value` with its rows in the order of `index`, if it is indexed by the same keys."""
    own_index = get_index(value)
    if index is None or own_index is None or own_index.equals(index):
        return value
    if index.is_unique and len(index) == len(own_index) and index.isin(own_index).all():
        if _is_positional(own_index) or _is_positional(index):
            raise_invalid_argument(
                name,
                "has its index in another order than the other arguments, so rows may match by "
                "position or by index; pass .to_numpy() or .loc[other.index]",
            )
        return value.loc[index]
    if not (_is_positional(own_index) or _is_positional(index)):
        raise_invalid_argument(name, "has other index keys than the other arguments")
    return value


def _is_positional(index: Any) -> bool:
    return index.tolist() == list(range(len(index)))


def get_index_keys(index: Any) -> list[Any] | None:
    """The keys of a pandas index, unless they are the row numbers or repeat."""
    is_usable = index is not None and index.is_unique and not _is_positional(index)
    return index.tolist() if is_usable else None


def get_feature_names(features: Any) -> list[str]:
    """The column names of a data frame of features, unless they are pandas' default ones."""
    if not is_frame(features) or _is_positional(features.columns):
        return []
    names = [str(name) for name in features.columns]
    for name in {"id", "node_id", "label"}.intersection(map(str.lower, names)):
        raise_invalid_argument(
            "features", f"has the column {name}; drop it, or use Graph.from_pandas"
        )
    return names


def read_frames(
    name: str, edges: Any, nodes: Any, settings: dict[str, Any]
) -> _core.Dataset:
    """Reads data frames with the table reader, so that the rules for files apply to them."""
    with tempfile.TemporaryDirectory() as root:
        (directory := Path(root, "frames")).mkdir()
        for role, frame in {"edges": edges, "nodes": nodes}.items():
            if frame is not None:
                _write_frame(role, frame, directory / f"{role}.csv")
        settings = settings | {"graph": str(directory / "edges.csv")}
        settings |= {"separator": "comma", "decimal_mark": "point", "header": True}
        if nodes is not None:
            settings |= {"nodes": str(directory / "nodes.csv"), "node_header": True}
        try:
            dataset = _core.Dataset.load_source(json.dumps(settings), (0, None))
        except FileError as error:
            message = str(error).removeprefix(str(directory))[1:]
            raise InvalidArgumentError(message.replace(".csv:", "", 1)) from None
    return dataset.with_name(name)


def _write_frame(name: str, frame: Any, path: Path) -> None:
    if not is_frame(frame):
        raise_invalid_argument(name, f"is a {type(frame).__name__}; give a DataFrame")

    def format_cell(cell: Any) -> Any:
        cell = _arrays.convert_torch_tensor(cell)
        is_vector = isinstance(cell, np.ndarray | list | tuple)
        return str(np.ravel(cell).tolist()) if is_vector else cell

    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, position]
        if dtype.kind == "m":
            # A duration is written as a date, which the reader leaves out with a note.
            frame.isetitem(position, column + np.datetime64(0, "s"))
        elif dtype.kind == "O":
            frame.isetitem(position, column.astype(object).map(format_cell))
    has_index = name == "nodes" or any(frame.index.names)
    frame.to_csv(path, index=has_index)


def extract_endpoints(edges: Any) -> tuple[Any, bool]:
    """The endpoints in an edge frame, of shape [edges, 2], and whether it had weights."""
    if edges.shape[1] == 2 or _is_positional(edges.columns):
        return np.array(edges.to_numpy(object).tolist()), False
    dataset = read_frames("edges", edges, None, {})
    indptr, targets = dataset.get_adjacency()
    sources = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
    ids = np.array(dataset.get_ids() or range(len(indptr) - 1))
    is_weighted = "ignored the edge weights" in dataset.get_metadata()[3]
    return ids[np.column_stack([sources, targets])], is_weighted


def join_endpoints(
    endpoints: Any, keys: list[Any] | None, edges_by: EdgesBy | None, are_ids: bool
) -> Indices | None:
    """The index in `keys` of each endpoint, or None if the endpoints are node indices already.

    `are_ids` says that the endpoints are ids unless `edges_by` says otherwise.
    """
    if keys is None or edges_by == "index" or endpoints.size == 0:
        return None
    is_integer = endpoints.dtype.kind in "iu"
    distinct, inverse = np.unique(
        endpoints if endpoints.dtype.kind in "iuf" else endpoints.astype(str),
        return_inverse=True,
    )
    key_indices = {_arrays.format_name("ids", key): row for row, key in enumerate(keys)}
    rows = np.array(
        [
            key_indices.get(_arrays.format_name("edges", x), -1)
            for x in distinct.tolist()
        ]
    )
    are_indices = is_integer and 0 <= distinct[0] and distinct[-1] < len(keys)
    if (rows < 0).any():
        if edges_by is None and is_integer and (are_indices or not are_ids):
            if not are_ids or (rows < 0).all():
                return None
        unknown = distinct[rows.argmin()]
        raise_invalid_argument(
            "edges",
            f'holds {unknown}, which is no node\'s id; for row indices give edges_by="index"',
        )
    if edges_by is None and not are_ids and are_indices and (rows != distinct).any():
        raise_invalid_argument(
            "edges",
            'may hold node ids or row indices, which differ; give edges_by="id" or "index"',
        )
    return rows[inverse].reshape(endpoints.shape).astype(np.int64)
