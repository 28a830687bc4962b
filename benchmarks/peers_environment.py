"""The peers' own environment, kept apart so that their pins never touch ours."""

import functools
import shutil
import sys
from pathlib import Path

from benchmarks.processes import run

_HERE = Path(__file__).resolve().parent
_FOLDER = _HERE / ".venv"


@functools.cache
def peers_python() -> Path:
    uv = shutil.which("uv")
    if not uv:
        sys.exit("The peers and the chart need uv. Install it, or pass `--contenders ours floor`.")
    python = _FOLDER / "bin" / "python"
    if not python.exists():
        run([uv, "venv", "--quiet", "--python", sys.executable, _FOLDER])
    requirements = ["--exact", "--compile-bytecode", "--requirements", _HERE / "peers.txt"]
    run([uv, "pip", "install", "--quiet", "--python", python, *requirements])
    return python
