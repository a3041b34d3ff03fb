"""Seconds per training epoch of the fastest PyTorch that we can write for a CUDA device.

    python gpu_speed.py GRAPH.npz grace --width 128

The whole epoch (views, forward, backward, Adam) is one CUDA graph, so Python and launch overhead
are excluded. Dense products are in bfloat16. InfoNCE is two fused attention calls, so the
similarity matrix never reaches device memory. Start-up and capture are not timed.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable

import graphs
import numpy as np
import scipy.sparse as sp
import speed
import torch
import torch.nn.functional as F
from torch import Tensor, nn

warnings.filterwarnings("ignore")
TEMPERATURE = 0.4
DENSE_FEATURE_THRESHOLD = 0.005


class SparseMatmul(torch.autograd.Function):
    """A product with a constant CSR matrix, given with its transpose."""

    @staticmethod
    def forward(ctx, matrix: Tensor, transpose: Tensor, dense: Tensor) -> Tensor:
        ctx.transpose = transpose
        return matrix @ dense

    @staticmethod
    def backward(ctx, grad: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.transpose @ grad.contiguous()


def compute_attention(z: Tensor, values: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """softmax(z zᵀ / TEMPERATURE) values, and the log-sum-exp of each row."""
    z, values = z.bfloat16()[None, None], values.bfloat16()[None, None]
    aten, scale = torch.ops.aten, 1 / TEMPERATURE
    if backend == "cudnn":
        result = aten._scaled_dot_product_cudnn_attention(
            z, z, values, None, True, scale=scale
        )
    else:
        result = aten._scaled_dot_product_flash_attention(z, z, values, scale=scale)
    return result[0][0, 0].float(), result[1].reshape(-1, 1)


class FusedInfoNce(torch.autograd.Function):
    """InfoNCE of two stacked views with unit rows. The diagonal is subtracted in closed form."""

    @staticmethod
    def forward(ctx, z: Tensor, backend: str) -> Tensor:
        row_count, diagonal = len(z), float(np.exp(1 / TEMPERATURE))
        positive = z.roll(row_count // 2, 0)
        row_means, log_sums = compute_attention(z, z, backend)
        sums = log_sums.exp()
        totals = sums - diagonal
        column_means, _ = compute_attention(z, z * (row_count / totals), backend)
        grad = (
            row_means * sums - 2 * diagonal * z
        ) / totals + column_means * sums / row_count
        ctx.grad = (grad - 2 * positive) / (TEMPERATURE * row_count)
        return totals.log().mean() - (z * positive).sum(1).mean() / TEMPERATURE

    @staticmethod
    def backward(ctx, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.grad * grad, None


def measure_info_nce_errors(width: int, backend: str) -> dict[str, float]:
    """The relative errors of the fused loss and its gradient, against the plain ones in float64."""
    z = F.normalize(torch.randn(3000, width, device="cuda") + 0.5).requires_grad_()
    losses = FusedInfoNce.apply(z, backend), speed.dense_info_nce(*z.double().chunk(2))
    gradients = [torch.autograd.grad(loss, z)[0] for loss in losses]
    return {
        name: ((actual - expected).norm() / expected.norm()).item()
        for name, (actual, expected) in (("loss", losses), ("gradient", gradients))
    }


def compute_cca_loss(a: Tensor, b: Tensor) -> Tensor:
    a, b = ((z - z.mean(0)) / z.std(0) for z in (a, b))
    node_count, identity = len(a), torch.eye(a.shape[1], device=a.device)
    grams = ((z.bfloat16().T @ z.bfloat16()).float() / node_count for z in (a, b))
    return (
        1e-3 * sum((g - identity).square().sum() for g in grams)
        - (a * b).sum() / node_count
    )


def to_csr_tensor(matrix: sp.spmatrix) -> Tensor:
    matrix = matrix.tocsr()
    return torch.sparse_csr_tensor(
        matrix.indptr, matrix.indices, matrix.data, matrix.shape
    ).cuda()


class Encoder(nn.Module):
    """A two-layer GCN. A dropped edge keeps its CSR entry, with weight 0."""

    def __init__(self, graph: graphs.Graph, widths: list[int]) -> None:
        super().__init__()
        node_count, feature_count = graph.features.shape
        pattern = (
            graph.adjacency + sp.identity(node_count, "f", "csr")
        ).sorted_indices()
        rows = np.repeat(np.arange(node_count), np.diff(pattern.indptr))
        arrays = (
            pattern.indptr,
            pattern.indices,
            rows,
            np.lexsort((rows, pattern.indices)),
        )
        self.indptr, self.columns, self.rows, self.transpose_order = (
            torch.tensor(a).cuda() for a in arrays
        )
        self.is_loop, self.shape = self.rows == self.columns, pattern.shape
        self.is_dense = (
            graph.features.nnz > DENSE_FEATURE_THRESHOLD * node_count * feature_count
        )
        # Tensor cores need an inner dimension that is a multiple of 8.
        padding = -feature_count % 8 if self.is_dense else 0
        if self.is_dense:
            self.x = F.pad(graph.x, (0, padding)).cuda().bfloat16()
        else:
            self.x = (to_csr_tensor(graph.features), to_csr_tensor(graph.features.T))
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(feature_count + padding, widths[0]))
        )
        self.second = nn.Linear(*widths, bias=False)
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths)
        self.full_adjacency = self.sample_adjacency(0.0)

    def sample_adjacency(self, drop_rate: float) -> tuple[Tensor, Tensor]:
        mask = (
            (torch.rand(len(self.rows), device="cuda") >= drop_rate) | self.is_loop
        ).float()
        scale = mask.new_zeros(self.shape[0]).index_add_(0, self.rows, mask).rsqrt()
        values = mask * scale[self.rows] * scale[self.columns]
        matrix, transpose = (
            torch.sparse_csr_tensor(self.indptr, self.columns, v, self.shape)
            for v in (values, values[self.transpose_order])
        )
        return matrix, transpose

    def compute_hidden(
        self, adjacency: tuple[Tensor, Tensor], weight: Tensor
    ) -> Tensor:
        projected = (
            (self.x @ weight.bfloat16()).float()
            if self.is_dense
            else SparseMatmul.apply(*self.x, weight)
        )
        return SparseMatmul.apply(*adjacency, projected).add(self.biases[0]).relu_()

    def compute_output(
        self, adjacency: tuple[Tensor, Tensor], hidden: Tensor
    ) -> Tensor:
        with torch.autocast(
            "cuda", torch.bfloat16, hidden.shape[1] > 16, cache_enabled=False
        ):
            projected = self.second(hidden)
        return SparseMatmul.apply(*adjacency, projected.float()) + self.biases[1]

    def embed_view(self, drop_rate: float) -> Tensor:
        feature_mask = torch.rand(len(self.weight), 1, device="cuda") >= drop_rate
        adjacency = self.sample_adjacency(drop_rate)
        return self.compute_output(
            adjacency, self.compute_hidden(adjacency, self.weight * feature_mask)
        )


def build_step(
    graph: graphs.Graph, method: str, width: int, backend: str
) -> Callable[[], Tensor]:
    labels = torch.tensor(graph.labels - graph.labels.min()).cuda()
    widths = {
        "supervised": [width, int(labels.max()) + 1],
        "grace": [2 * width, width],
        "cca-ssg": [width, width],
    }
    encoder = Encoder(graph, widths[method]).cuda()
    projector = nn.Sequential(
        nn.Linear(width, width), nn.ELU(), nn.Linear(width, width)
    ).cuda()
    parameters = [*encoder.parameters(), *projector.parameters()]
    optimizer = torch.optim.Adam(
        parameters, 1e-3, weight_decay=1e-5, fused=True, capturable=True
    )
    train, validation = torch.randperm(len(labels), device="cuda").chunk(10)[:2]

    def compute_loss() -> Tensor:
        if method == "supervised":
            adjacency = encoder.full_adjacency
            hidden = encoder.compute_hidden(adjacency, encoder.weight)
            with torch.no_grad():
                F.cross_entropy(
                    encoder.compute_output(adjacency, hidden)[validation],
                    labels[validation],
                )
            logits = encoder.compute_output(adjacency, F.dropout(hidden, 0.5))
            return F.cross_entropy(logits.index_select(0, train), labels[train])
        views = encoder.embed_view(0.25), encoder.embed_view(0.35)
        if method == "cca-ssg":
            return compute_cca_loss(*views)
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            z = projector(torch.cat(views).relu())
        return FusedInfoNce.apply(F.normalize(z.float()), backend)

    def run_step() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run_step


def measure_epoch(
    graph: graphs.Graph, method: str, width: int, epochs: int, backend: str = "cudnn"
) -> dict:
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        run_step = build_step(graph, method, width, backend)
        first_loss = [run_step().item() for _ in range(3)][0]
    cuda_graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(cuda_graph, stream=stream):
        loss = run_step()
    cuda_graph.replay()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(epochs):
        cuda_graph.replay()
    torch.cuda.synchronize()
    return {
        "epoch_seconds": (time.perf_counter() - start) / epochs,
        "losses": [first_loss, loss.item()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graph")
    parser.add_argument("method", choices=["supervised", "grace", "cca-ssg"])
    parser.add_argument("--width", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--attention", choices=["cudnn", "flash"], default="cudnn")
    args = parser.parse_args()
    print(
        json.dumps(
            measure_epoch(
                graphs.read_graph(args.graph),
                args.method,
                args.width,
                args.epochs,
                args.attention,
            )
        )
    )


if __name__ == "__main__":
    main()
