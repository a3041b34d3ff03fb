"""Audits a PyTorch Geometric model whose architecture ingraft knows nothing of."""

import ingraft
import torch
from torch_geometric.nn import APPNP, MLP

data = ingraft.generate(nodes=500, features=200).to_pyg()


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = MLP([200, 32, 4], dropout=0.5, norm=None)
        self.spread = APPNP(K=4, alpha=0.1)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.spread(self.mlp(x), edge_index)


torch.manual_seed(0)
model, train = Net(), torch.arange(100)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(60):
    optimizer.zero_grad()
    logits = model(data.x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[train], data.y[train]).backward()
    optimizer.step()

result = ingraft.audit(data, model=model, scored_nodes=100)
print(result)
result.save("runs/appnp")
