"""Runs a grid on Dask. For a real cluster, give `Client` its scheduler's address."""

import ingraft
from dask.distributed import Client, LocalCluster

if __name__ == "__main__":
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        comparison = ingraft.compare(
            "inject",
            ingraft.generate(nodes=600),
            attack=["random", "afgsm", "bilevel"],
            ratio=[0.05, 0.15],
            seeds=2,
            executor=client,
            out="runs/on-dask",
        )
    print(comparison.to_pandas())
