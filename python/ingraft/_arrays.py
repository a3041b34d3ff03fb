"""Checks what users pass for arrays, so that an error names the argument."""

import sys
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgumentError

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


def raise_invalid_argument(name: str, problem: str) -> NoReturn:
    raise InvalidArgumentError(f"{name} {problem}")


def is_instance_of(value: object, module: str, *path: str) -> bool:
    """Whether `value` is of a class from `module`. It does not import `module`."""
    attribute: Any = sys.modules.get(module)
    for name in path:
        attribute = getattr(attribute, name, None)
    return attribute is not None and isinstance(value, attribute)


def is_sparse(value: object) -> bool:
    return any(
        is_instance_of(value, "scipy.sparse", kind) for kind in ("sparray", "spmatrix")
    )


def align_arrays(value: Any) -> Any:
    """`value` with each array in it contiguous and aligned, as Rust requires."""
    if isinstance(value, dict):
        return {key: align_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(map(align_arrays, value))
    return (
        np.require(value, requirements=["C", "A"])
        if isinstance(value, np.ndarray)
        else value
    )


def convert_torch_tensor(value: Any) -> Any:
    """A PyTorch tensor as an array of NumPy or SciPy, and anything else as it is."""
    if not is_instance_of(value, "torch", "Tensor"):
        return value
    tensor = value.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    if str(tensor.layout) == "torch.strided":
        return tensor.numpy()
    from scipy.sparse import coo_array

    tensor = tensor.to_sparse_coo().coalesce()
    return coo_array((tensor.values().numpy(), tensor.indices().numpy()), tensor.shape)


def _convert_frame(name: str, value: Any) -> Any:
    """A numeric data frame or a series of rows as an array, whatever its dtypes and backend."""
    if is_instance_of(value, "pandas", "DataFrame"):
        kinds = {dtype.kind for dtype in value.dtypes}
        if kinds <= set("biuf"):
            is_integer = kinds <= set("biu") and not value.isna().any(axis=None)
            if is_integer:
                return value.to_numpy(np.int64)
            return value.astype(np.float64).to_numpy()
        if value.shape[1] > 1:
            column = next(
                key for key, x in value.dtypes.items() if x.kind not in "biuf"
            )
            raise_invalid_argument(
                name,
                f"has the column {column}, which is not numeric; drop it, or use "
                "Graph.from_pandas",
            )
        value = value.iloc[:, 0]
    if (
        is_instance_of(value, "pandas", "Series")
        and len(value)
        and np.ndim(value.iloc[0]) > 0
    ):
        return value.tolist()
    return value


def convert_array(name: str, value: Any, kinds: str, expected: str) -> NDArray[Any]:
    value = _convert_frame(name, convert_torch_tensor(value))
    try:
        values = np.asarray(value.toarray() if is_sparse(value) else value)
    except ValueError:
        raise_invalid_argument(name, "has rows of different lengths")
    if values.size and values.dtype.kind not in kinds:
        raise_invalid_argument(name, f"has dtype {values.dtype}; give {expected}")
    return values


def convert_floats(name: str, value: Any, dimensions: int | None = None) -> Floats:
    values = convert_array(name, value, "biuf", "real numbers")
    if dimensions not in (None, values.ndim):
        raise_invalid_argument(
            name, f"has shape {values.shape}; give an array of {dimensions} dimensions"
        )
    with np.errstate(over="ignore"):
        values = np.require(values, np.float32, ["C", "A"])
    if not np.isfinite(values).all():
        raise_invalid_argument(name, "holds a number that is not finite in float32")
    return values


def convert_indices(name: str, value: Any, nodes: int | None) -> Indices:
    values = convert_array(name, value, "iu", "integers")
    if values.size and values.min() < 0:
        raise_invalid_argument(name, f"holds {values.min()}; nodes are numbered from 0")
    if values.size and values.max() > np.iinfo(np.int64).max:
        raise_invalid_argument(
            name, f"holds {values.max()}, which exceeds the range of int64"
        )
    if values.size and nodes is not None and values.max() >= nodes:
        raise_invalid_argument(
            name, f"holds {values.max()}, but there are only {nodes} nodes"
        )
    return np.require(values, np.int64, ["C", "A"])


def convert_node_set(name: str, value: Any, nodes: int | None) -> Indices:
    """The nodes that `value` lists, or that it marks if it is a mask."""
    values = convert_array(name, value, "biu", "node indices or a boolean mask")
    if values.ndim != 1 or (values.dtype == bool and nodes not in (None, len(values))):
        raise_invalid_argument(
            name,
            f"has shape {values.shape}; give node indices, or a mask over all nodes",
        )
    return convert_indices(
        name, np.flatnonzero(values) if values.dtype == bool else values, nodes
    )


def convert_split(name: str, sets: Any, nodes: int | None) -> list[Indices]:
    if not isinstance(sets, (tuple, list)) or len(sets) != 3:
        raise_invalid_argument(
            name, "must be three sets of nodes: (train, validation, test)"
        )
    return [convert_node_set(name, members, nodes) for members in sets]


def convert_sparse(name: str, value: Any) -> Any:
    """A CSR array of float32 whose indices have been checked."""
    from scipy.sparse import csr_array

    if value.ndim != 2:
        raise_invalid_argument(name, f"has shape {value.shape}; give a matrix")
    try:
        rows = csr_array(value)
        rows.check_format()
    except ValueError as problem:
        raise_invalid_argument(name, f"is a damaged sparse matrix: {problem}")
    return csr_array(
        (convert_floats(name, rows.data), rows.indices, rows.indptr), rows.shape
    )


def convert_pairs(
    name: str, value: Any, nodes: int | None, by_columns: bool | None
) -> Indices:
    """Edges of shape [edges, 2]. If `by_columns` is None, it is inferred from the shape."""
    ends = convert_indices(name, value, nodes)
    if ends.size == 0:
        return ends.reshape(0, 2)
    if by_columns is None:
        if ends.shape == (2, 2) and ends[0, 1] != ends[1, 0]:
            raise_invalid_argument(
                name,
                "has shape (2, 2), which may be [2, edges] or [edges, 2]; list an edge twice",
            )
        by_columns = ends.shape[-1:] != (2,)
    if ends.ndim != 2 or ends.shape[0 if by_columns else 1] != 2:
        raise_invalid_argument(
            name, f"has shape {ends.shape}, and so does not list pairs of nodes"
        )
    return np.ascontiguousarray(ends.T if by_columns else ends)


def format_name(name: str, item: object) -> str | None:
    """One id or label as text, or None if it is missing."""
    if isinstance(item, float | np.floating):
        if np.isnan(item):
            return None
        if not (item.is_integer() and abs(float(item)) < 2**53):
            raise_invalid_argument(name, f"holds {item}; give integers or text")
        return str(int(item))
    is_missing = item is None or is_instance_of(
        item, "pandas", "api", "typing", "NAType"
    )
    return None if is_missing else str(item) or None


def convert_names(name: str, value: Any, nodes: int) -> Indices | list[str | None]:
    """A label or an id for each node: integers, or else text with None for none."""
    values = convert_array(name, value, "biufOUT", "integers or text")
    if values.shape not in ((nodes,), (nodes, 1)):
        raise_invalid_argument(
            name, f"has shape {values.shape}; give one for each of the {nodes} nodes"
        )
    if values.dtype.kind in "biu":
        return np.asarray(values.ravel(), np.int64, order="C")
    if not isinstance(value, np.ndarray) and values.dtype.kind == "U":
        # NumPy would have converted a NaN among strings to the text "nan".
        values = np.asarray(value, object)
    return [format_name(name, item) for item in values.ravel().tolist()]


def convert_labels(value: Any, nodes: int) -> Indices | list[str | None]:
    """A label for each node, from a vector or from one-hot rows that may be all zero."""
    values = convert_array("labels", value, "biufOUT", "integers or text")
    is_matrix = values.ndim == 2 and len(values) == nodes and values.shape[1] > 1
    if not is_matrix or values.dtype.kind not in "biuf":
        return convert_names("labels", value, nodes)
    is_set = np.nan_to_num(values) != 0
    if (counts := np.count_nonzero(is_set, axis=1)).max(initial=0) > 1:
        raise_invalid_argument(
            "labels", f"gives node {counts.argmax()} several classes; give it one"
        )
    classes = list(getattr(value, "columns", range(values.shape[1])))
    return [
        str(classes[index]) if count else None
        for index, count in zip(is_set.argmax(axis=1), counts)
    ]
