"""Seeds the fuzz targets from the test files, and runs each for ten minutes.

python fuzz/run.py [TARGET ...]    # needs cargo-fuzz
"""

import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FILES = HERE.parent / "crates/ingraft/tests/files"
BUILD = ("--sanitizer", "none", "--codegen-units", "16")
LIMITS = ("-max_total_time=600", "-timeout=10", "-rss_limit_mb=1500", "-max_len=8192")


def join_files(files: dict[str, bytes]) -> bytes:
    return b"".join(b"\n@@%s\n%s" % (name.encode(), files[name]) for name in files)


def read_members(path: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        return {
            name.replace("/", "--"): archive.read(name) for name in archive.namelist()
        }


def create_seeds() -> dict[str, list[bytes]]:
    edges = {"edges.csv": b"Title\nsource,target,weight\na,b,1\nb,3,0.5\n"}
    ogb = {
        path.stem: gzip.decompress(path.read_bytes())
        for path in FILES.glob("ogb/raw/*")
    }
    tables = [
        edges | {"nodes.csv": b'id;label;x;split\na;p;1,5;train\nb;;2;val\n3;"q";0;'},
        edges | {"nodes.tsv": b"a\t1,2,3\tp\nb\t4,5,6,7\tq\n3\t[]\tp\n"},
        edges | {"features.json": b'{"a": [0, 2], "b": [], "3": [1]}'},
        {"edges.txt": b"# note\n0 1\n1  2\n", "features.csv": b"0,1\n1,2\n2,3\n"},
        {"graph.graphml": (FILES / "graph.graphml").read_bytes()},
        {
            "edges.txt": b"0 1 2 3\n1 2\n2\n",
            "split.json": b'{"train": [0], "test": ["1"]}',
        },
        {
            "adjacency.csv": b",a,b,c\na,0,1,0\nb,1,0,2\nc,0,2,0\n",
            "labels.csv": b",y\na,1\n",
        },
        ogb,
    ]
    planetoid = {path.name: path.read_bytes() for path in FILES.glob("planetoid/*")}
    return {
        "numpy": [join_files(read_members(path)) for path in FILES.rglob("*.npz")],
        "pickle": [join_files(planetoid)],
        "mat": [path.read_bytes() for path in FILES.glob("*.mat")],
        "gml": [path.read_bytes() for path in FILES.glob("*.gml")],
        "matrix_market": [path.read_bytes() for path in FILES.glob("*.mtx")],
        "torch": [join_files(read_members(path)) for path in FILES.glob("*.pt")],
        "table": [join_files(files) for files in tables],
        "weights": [
            b"conv1.weight 3 4\nconv1.bias 4\nconv2.lin.weight 2 4\nact.weight 1",
            b"c.0.lin_src.weight 4 3\nc.0.att_src 1 2 2\nc.0.att_r 1 2 2\nc.0.bias 2",
            b"c.0.lin_l.weight 4 3\nc.0.lin_l.bias 4\nc.0.lin_r.weight 4 3",
        ],
    }


def main() -> None:
    inputs = create_seeds()
    for target in sys.argv[1:] or inputs:
        (corpus := HERE / "corpus" / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(inputs[target]):
            (corpus / f"seed-{number}").write_bytes(seed)
        run = ["cargo", "fuzz", "run", *BUILD, target, "--", *LIMITS]
        subprocess.run(run, cwd=HERE.parent, check=True)


if __name__ == "__main__":
    main()
