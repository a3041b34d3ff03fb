"""An encoder's weights, under PyTorch Geometric's names."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

from . import _arrays, _core
from ._arrays import Floats


def _flatten_checkpoint(
    checkpoint: Mapping[Any, Any], prefix: str = ""
) -> dict[str, Any]:
    """The tensors under dotted names, as a .pt file gives them, without values such as `epoch`."""
    tensors: dict[str, Any] = {}
    for key, value in checkpoint.items():
        if isinstance(value, Mapping):
            tensors |= _flatten_checkpoint(value, f"{prefix}{key}.")
        elif not isinstance(value, (str, int, float, type(None))):
            tensors[f"{prefix}{key}"] = value
    return tensors


class Encoder:
    """The weights of a stack of GCN, GAT or GraphSAGE layers.

    Args:
        state_dict: Tensors or arrays by name, as `model.state_dict()` gives them, or a
            checkpoint that holds them.
        metadata: What the weights do not determine: `activation`, `final_activation` and
            `input_scaling`. Without it, give those as settings.

    Attributes:
        arrays: The weights, as NumPy arrays.
        sha256: The hash that records show: a file's, or else one of the content.
    """

    def __init__(
        self,
        state_dict: Mapping[str, Any],
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        self.arrays: dict[str, Floats] = {
            key: _arrays.convert_floats(f"encoder[{key!r}]", value).copy()
            for key, value in (_flatten_checkpoint(state_dict) or state_dict).items()
        }
        self.metadata = {key: str(value) for key, value in (metadata or {}).items()}
        shapes = {key: array.shape for key, array in self.arrays.items()}
        content = hashlib.sha256(
            json.dumps([shapes, self.metadata], sort_keys=True).encode()
        )
        for key in sorted(self.arrays):
            content.update(self.arrays[key].tobytes())
        self.sha256 = content.hexdigest()

    @classmethod
    def read(cls, source: str | PathLike[str] | bytes) -> Self:
        """From a .safetensors or .pt file, or the bytes of the former. Nothing in it is run."""
        tensors, metadata, sha256 = _core.read_weights(source)
        # A non-float tensor, such as an epoch count, is returned without its values.
        arrays = {
            key: values.reshape(shape if values.size else -1)
            for key, (shape, values) in tensors.items()
        }
        encoder = cls(arrays, metadata)
        if isinstance(source, bytes):
            sha256 = hashlib.sha256(source).hexdigest()
        encoder.sha256 = sha256
        return encoder

    def state_dict(self) -> dict[str, Any]:
        """The weights as PyTorch tensors, for `model.load_state_dict`."""
        import torch

        return {key: torch.tensor(array) for key, array in self.arrays.items()}

    def _for_core(self) -> tuple[dict[str, Any], dict[str, str], str]:
        tensors = {
            key: (array.shape, array.ravel()) for key, array in self.arrays.items()
        }
        return tensors, self.metadata, self.sha256

    def __repr__(self) -> str:
        return f"<Encoder {self.sha256[:8]}: {', '.join(sorted(self.arrays))}>"
