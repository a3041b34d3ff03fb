"""The keywords of a run. Each is the flag of the same name, which `ingraft audit --help` explains."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from .encoder import Encoder
from .graph import Graph

Path = str | PathLike[str]
Method = Literal["supervised", "grace", "gca", "cca-ssg", "dgi", "bgrl"]
Device = Literal["cpu", "cuda"]
Backdoor = Literal["gcba", "greedy", "distributed", "b1", "b2", "lgcb"]
Injector = Literal[
    "nicki",
    "nicki-hide",
    "bilevel",
    "random",
    "preferential",
    "nipa",
    "afgsm",
    "gani",
    "hao",
]
Evader = Literal["targeted", "prbcd", "grbcd", "nettack", "pgd", "tdgia"]
Poisoner = Literal["metattack", "ugba", "file"]
Defense = Literal[
    "none",
    "subsample",
    "jaccard",
    "gnnguard",
    "label-check",
    "bounded-vote",
    "bounded-logits",
    "gnnguard-paper",
    "soft-median-gdc",
    "adversarial-training",
    "rigbd",
]


class GraphSettings(TypedDict, total=False):
    """How a graph's files are read."""

    nodes: Path
    features: Path
    labels: Path
    adjacency: str
    id_column: str | int
    label_column: str | int
    missing_labels: Sequence[str | int]
    feature_columns: Sequence[str | int]
    categorical_columns: Sequence[str | int]
    impute: Literal["median", "mean", "zero"]
    split_column: str | int
    masks: Sequence[str | int]
    edge_columns: Sequence[str | int]
    weight_column: str | int
    edge_format: Literal["pairs", "adjacency-list", "matrix"]
    header: bool
    node_header: bool
    separator: Literal["comma", "semicolon", "tab", "pipe", "space"]
    decimal_mark: Literal["point", "comma"]
    ignore: Sequence[str | int]
    subgraph: int
    largest_component: bool
    shift_features: bool


class Settings(GraphSettings, total=False):
    """All of them. One that would have no effect on a run is refused."""

    attack: Backdoor | Injector | Evader | Poisoner | Callable[[Any], Any]
    target_class: str | int
    attack_epochs: int
    evade: bool

    adversary: Literal["poisoning", "crafting", "natural"]
    budget: float
    data_size: float
    anchors: int
    mask_gradient: Literal["masked", "dense"]
    sharpening: float
    lambda_: float
    crafting_rate: float
    wiring: Literal["single", "shared", "quarter-degree"]
    schedule: Literal["together", "per-host"]
    scenario: Literal["normal", "s1", "s2", "s3"]
    jitter: float
    scored_nodes: int
    normalize_rows: bool
    transfer_to: Method
    transfer_epochs: int

    base_class: str | int
    ratio: float
    injected_nodes: int
    injected_edges: int
    candidates: int
    protocol: Literal["strict", "paper"]
    alpha: float
    generator_width: int
    generator_rate: float
    free_labels: bool
    pictures: bool
    victims: int

    encoder: Path | Encoder | Mapping[str, Any]
    encoder_sha256: str
    encoder_prefix: str
    activation: Literal["relu", "prelu", "elu"]
    final_activation: bool
    input_scaling: Literal["none", "row-sum"]
    reference: Any

    model: Callable[..., Any]
    model_output: Literal["embeddings", "predictions"]
    model_output_key: str | int
    model_access: Literal["gradients", "queries"]
    fit: Callable[[Any, int], Any]
    class_order: Sequence[str | int]

    victim_class: str | int
    fixed_columns: Sequence[str | int]
    query_budget: int

    edge_budget: float
    block_size: int
    perturbed: Path
    perturbed_sha256: str
    hosts: int

    edges: int
    threats: Sequence[
        Literal["natural", "crafting", "poisoning", "injection", "perturbation"]
    ]
    max_asr: float
    max_drop: float
    max_perturbation_drop: float
    retrain: bool
    all_classes: bool

    architecture: Literal["gcn", "gat", "sage"]
    width: int
    epochs: int
    learning_rate: float
    defense: Defense | Callable[[Graph], Graph]
    jaccard_threshold: float
    penalty_nodes: int
    distillation_weight: float
    defense_epochs: int

    method: Method
    layers: int
    drop_edge: tuple[float, float]
    drop_feature: tuple[float, float]
    temperature: float
    negatives: int
    centrality: Literal["degree", "eigenvector", "pagerank"]
    gamma: float
    keep_ratio: float

    split: Path | int | tuple[Any, Any, Any]
    split_sha256: str
    seed: int
    precision: Literal["f32", "bf16", "i16"]
    device: Device


class Recipe(TypedDict, total=False):
    """The shape of a generated graph."""

    nodes: int
    classes: int
    degree: float
    homophily: float
    hubs: float
    feature_kind: Literal["binary", "continuous", "none"]
    features: int
    words: int
    seed: int
