import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import nvidia
import pytest


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "ingraft", "doctor", "--json"],
        [
            "-c",
            "import ingraft, json; print(json.dumps({'metrics': ingraft.doctor()}))",
        ],
    ],
)
def test_libraries_from_pip_are_found_without_ld_library_path(arguments):
    environment = {**os.environ, "LD_LIBRARY_PATH": ""}
    output = subprocess.check_output([sys.executable, *arguments], env=environment)
    _, cublas, nvrtc = json.loads(output)["metrics"]["cuda_libraries"]
    for library, package in (cublas, "nvidia-cublas"), (nvrtc, "nvidia-cuda-nvrtc"):
        assert Path(library["path"]).is_relative_to(nvidia.__path__[0])
        assert version(package).startswith(library["version"] + ".")
