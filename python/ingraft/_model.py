"""Calls the user's model and training function in the form that each one takes."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from . import _arrays, _core
from ._arrays import Floats, Indices, is_instance_of, raise_invalid_argument
from ._queries import Attributes, Query, QueryBuilder, TensorBuilder, find_attributes
from .graph import MASKS, Graph

Vjp = Callable[[Floats], Floats]
QueryFunction = Callable[[tuple[Any, ...]], tuple[Floats, Vjp | None]]

# The attributes that a parameter of `forward` may be given, best first.
ARC_PARAMETERS = {
    "edge_weight": ("edge_weight", "edge_attr"),
    "edge_attr": ("edge_attr", "edge_weight"),
}


def _list_parameters(module: Any) -> list[inspect.Parameter]:
    """The named parameters of `forward`, also of a compiled or scripted module."""
    forward = getattr(module, "_orig_mod", module).forward
    if schema := getattr(forward, "schema", None):
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        return [
            inspect.Parameter(
                item.name, kind, default=None if item.has_default_value() else empty
            )
            for item in schema.arguments[1:]
        ]
    parameters = inspect.signature(forward).parameters.values()
    return [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@contextmanager
def _preserve_module(module: Any) -> Iterator[None]:
    """Puts `module` in eval mode, and then restores its modes and its buffers."""
    import torch

    states = [(part, part.training, dict(part._buffers)) for part in module.modules()]
    saved = [(buffer, buffer._version, buffer.clone()) for buffer in module.buffers()]
    try:
        module.eval()
        yield
    finally:
        for part, mode, buffers in states:
            part.training = mode
            for key, buffer in buffers.items():
                part._buffers[key] = buffer
        with torch.no_grad():
            for buffer, version, value in saved:
                if buffer._version != version:
                    buffer.data.copy_(value)


def _select_output(result: Any, output_key: str | None, node_count: int) -> Any:
    """The array of `result` that has a row for each node."""
    options: Mapping[str, Any] | None = None
    if isinstance(result, Mapping):
        options = {str(key): value for key, value in result.items()}
    elif isinstance(result, tuple | list) and len(result) != node_count:
        options = {str(index): value for index, value in enumerate(result)}
        options |= dict(zip(getattr(result, "_fields", ()), result))
    if options is None and output_key is not None:
        raise_invalid_argument(
            "model_output_key", "has no effect, as the model returns one array"
        )
    if options is not None:
        if output_key is None or output_key not in options:
            raise_invalid_argument(
                "model",
                f"returned a {type(result).__name__}; select its output with "
                f"model_output_key, one of {', '.join(options)}",
            )
        result = options[output_key]
    if not is_instance_of(result, "torch", "Tensor"):
        result = _arrays.convert_array("the model's result", result, "biuf", "numbers")
    if result.ndim not in (1, 2) or len(result) != node_count:
        raise_invalid_argument(
            "the model's result",
            f"has shape {tuple(result.shape)} for {node_count} nodes; give a row for "
            "each node",
        )
    return result if result.ndim == 2 else result[:, None]


class _Binding:
    """A data set, for the models that are run on it."""

    def __init__(
        self, dataset: _core.Dataset, output_key: str | None, graphs: Iterable[Graph]
    ) -> None:
        self.graph, self.output_key = Graph._from_dataset(dataset), output_key
        self.attributes: Attributes = find_attributes(self.graph, graphs)
        self.arrays = QueryBuilder(self.graph, self.attributes)
        self.builders: dict[Any, TensorBuilder] = {}

    def get_builder(self, like: Any) -> TensorBuilder:
        key = like.device, like.dtype
        if key not in self.builders:
            self.builders[key] = TensorBuilder(self.arrays, self.attributes, like)
        return self.builders[key]

    def extract_rows(self, query: Query, result: Any) -> tuple[Any, Floats]:
        """The requested rows of `result`, as they are and as a checked array."""
        rows = _select_output(result, self.output_key, query.node_count)
        rows = rows if query.output_nodes is None else rows[query.output_nodes]
        return rows, _arrays.convert_floats("the model's result", rows)

    def wrap_model(self, model: Any) -> QueryFunction:
        if is_instance_of(model, "torch", "nn", "Module"):
            return _ModuleCaller(self, model)
        if not callable(model):
            raise_invalid_argument(
                "fit", f"returned a {type(model).__name__}; return the trained model"
            )

        def call_function(fields: tuple[Any, ...]) -> tuple[Floats, None]:
            query = Query(*fields)
            result = model(*self.arrays.build_arrays(query))
            return self.extract_rows(query, result)[1], None

        return call_function

    def fit_model(
        self,
        fit: Callable[[Any, int], Any],
        fields: tuple[Any, ...],
        labeled_sets: list[tuple[list[int], list[int]]],
        seed: int,
    ) -> QueryFunction:
        """Calls `fit` on the query's graph, with only the labels of `labeled_sets`."""
        import torch

        query, labels = Query(*fields), self.graph.labels
        own_y = self.attributes.get("y")
        device = "cpu" if own_y is None else own_y.device
        builder = self.get_builder(torch.zeros(0, device=device))
        x = builder.build_features(query, torch.from_numpy(query.rows).to(device))
        data = builder.build_data(query, x)
        # A class is written as the user writes it, which one of its nodes shows.
        examples = [np.argmax(labels == i) for i in range(len(self.graph.classes))]
        values = (torch.from_numpy(labels) if own_y is None else own_y)[examples]
        unknown = -1 if values.is_signed() and values[0].numel() == 1 else 0
        data.y = values.new_full((query.node_count, *values.shape[1:]), unknown)
        for key, (nodes, classes) in zip(MASKS, labeled_sets):
            data.y[nodes] = values[classes]
            data[key] = torch.zeros(query.node_count, dtype=torch.bool, device=device)
            data[key][nodes] = True
        if "test_mask" not in data or data.test_mask.ndim > 1:
            data.test_mask = ~(data.train_mask | data.val_mask)
        return self.wrap_model(fit(data, seed))


class _ModuleCaller:
    """Runs queries on a `torch.nn.Module`, and leaves it as it was."""

    def __init__(self, binding: _Binding, module: Any) -> None:
        import torch

        tensors = (*module.parameters(), *module.buffers(), torch.zeros(0))
        like = next(tensor for tensor in tensors if tensor.is_floating_point())
        self.binding, self.module = binding, module
        self.builder = binding.get_builder(like)
        parameters = _list_parameters(module)
        if any(item.name.endswith("_dict") for item in parameters[:2]):
            raise_invalid_argument(
                "model",
                "is for a heterogeneous graph; only a homogeneous one is served",
            )
        is_optional = [item.default is not item.empty for item in parameters]
        self.takes_data = (
            len(parameters) > 0
            and parameters[0].name != "x"
            and all(is_optional[1:])
            and all(item.name != "edge_index" for item in parameters)
        )
        self.positional_count = 1 if len(parameters) == 1 else 2
        extra = [] if self.takes_data else parameters[2:]
        sources = {item.name: self._find_argument(item) for item in extra}
        self.keywords = {name: source for name, source in sources.items() if source}
        self.takes_weights = self.takes_data or "edge_weight" in sources

    def _find_argument(
        self, parameter: inspect.Parameter
    ) -> Callable[[Query, Any], Any] | None:
        """The function that builds a further argument from a query and its `edge_index`."""
        name, builder = parameter.name, self.builder
        is_required = parameter.default is parameter.empty
        keys = ARC_PARAMETERS.get(name, (name,))[: None if is_required else 1]
        for key in keys:
            if key in builder.list_keys() and (is_required or key != "y"):
                return lambda query, _: builder.build_attribute(query, key)
        if not is_required:
            return None
        if name == "edge_weight":
            return lambda _, edge_index: builder.x.new_ones(edge_index.shape[1])
        if name == "batch":
            return lambda query, edge_index: edge_index.new_zeros(query.node_count)
        raise_invalid_argument(
            "model",
            f"needs the argument {name}; pass a Data with an attribute of that name",
        )

    def _call_forward(self, query: Query, x: Any, factors: Any) -> Any:
        """`factors`, unless it is None, multiplies the weight of each arc."""

        def scale_weights(weights: Any) -> Any:
            if weights is None:
                return factors[:, 0]
            return weights * factors.reshape(-1, *[1] * (weights.ndim - 1))

        if self.takes_data:
            data = self.builder.build_data(query, x)
            if factors is not None:
                data.edge_weight = scale_weights(data.edge_weight)
            return self.module(data)
        edge_index = self.builder.build_edge_index(query)
        keywords = {k: build(query, edge_index) for k, build in self.keywords.items()}
        if factors is not None and self.takes_weights:
            keywords["edge_weight"] = scale_weights(keywords.get("edge_weight"))
        return self.module(*(x, edge_index)[: self.positional_count], **keywords)

    def __call__(self, fields: tuple[Any, ...]) -> tuple[Floats, Vjp | None]:
        import torch

        query = Query(*fields)
        with (
            torch.inference_mode(False),
            torch.set_grad_enabled(query.needs_gradient),
            _preserve_module(self.module),
        ):
            rows = torch.from_numpy(query.rows).to(self.builder.x)
            factors = None
            if query.arc_weights is not None:
                factors = torch.from_numpy(query.arc_weights).to(rows)
            variable = (rows if factors is None else factors).requires_grad_()
            x = self.builder.build_features(query, rows)
            output, array = self.binding.extract_rows(
                query, self._call_forward(query, x, factors)
            )
        if not getattr(output, "requires_grad", False):
            return array, None

        def multiply_jacobian(output_gradient: Floats) -> Floats:
            weights = torch.from_numpy(output_gradient).to(output)
            # Unlike `backward`, this leaves the parameters' gradients alone.
            (gradient,) = torch.autograd.grad(
                output, variable, weights, materialize_grads=True
            )
            return np.ascontiguousarray(gradient.float().cpu().numpy())

        return array, multiply_jacobian


def bind_model(
    graphs: Iterable[Graph], model: Any, dataset: _core.Dataset, output_key: str | None
) -> tuple[QueryFunction, Indices]:
    binding = _Binding(dataset, output_key, graphs)
    return binding.wrap_model(model), binding.arrays.list_arcs()


def bind_trainer(
    graphs: Iterable[Graph], fit: Any, dataset: _core.Dataset, output_key: str | None
) -> tuple[Callable[..., QueryFunction], Indices]:
    binding = _Binding(dataset, output_key, graphs)
    return partial(binding.fit_model, fit), binding.arrays.list_arcs()
