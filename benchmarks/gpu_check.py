"""`python -m benchmarks.gpu_check PHOTOS`: the CUDA tests, then the GPU's benchmarks. It needs no Ray."""

import subprocess
import sys
from pathlib import Path

import cyclopts

from benchmarks.__main__ import main
from benchmarks.measure import ON_GPU


def check(photos: Path, *, out: Path | None = None) -> None:
    if not ON_GPU:
        sys.exit("PyTorch finds no GPU here.")
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/cluster/test_cuda.py"])
    main(photos, only=("training", "generate"), out=out)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    cyclopts.run(check)
