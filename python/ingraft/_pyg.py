"""PyTorch Geometric's `Data` as named arrays, so that the rules for `.npz` files apply to it."""

import io
import json
from typing import Any

import numpy as np

from . import _arrays, _core
from .errors import FileError, InvalidArgumentError


def _convert_attribute(key: str, value: Any) -> dict[str, Any]:
    """The arrays that store one attribute. One that is no array is stored empty."""
    if hasattr(value, "to_scipy"):  # torch_sparse.SparseTensor
        value = value.to_scipy(layout="csr")
    value = _arrays.convert_torch_tensor(value)
    if _arrays.is_sparse(value):
        matrix = _arrays.convert_sparse(key, value)
        parts = ("data", "indices", "indptr", "shape")
        return {f"{key}_{part}": np.asarray(getattr(matrix, part)) for part in parts}
    try:
        values = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):
        return {key: np.empty(0)}
    is_plain = values.dtype.kind in "biufU" or key == "y"
    return {key: values if is_plain else np.empty(0)}


def read_data(data: Any, name: str, settings: dict[str, Any]) -> _core.Dataset:
    if not _arrays.is_instance_of(data, "torch_geometric.data", "Data"):
        _arrays.raise_invalid_argument(
            "data", f"is a {type(data).__name__}; give a homogeneous Data"
        )
    arrays: dict[str, Any] = {}
    for key, value in data.to_dict().items():
        arrays |= {} if value is None else _convert_attribute(key, value)
    np.savez(content := io.BytesIO(), **arrays)
    try:
        dataset = _core.Dataset.from_npz(
            "data", content.getvalue(), json.dumps(settings)
        )
    except FileError as error:
        raise InvalidArgumentError(str(error).replace(":", "", 1)) from None
    return dataset.with_name(name)
