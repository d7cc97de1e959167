#!/usr/bin/env python3
"""Run a command in the project's locked environment, installing that first: ./x pytest

It needs only Python 3.11 or later. If you have uv, this is the same as `uv run`.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

root = Path(__file__).resolve().parent
uv = shutil.which("uv") or str(root / ".uv" / "bin" / "uv")
if not Path(uv).exists():
    venv.create(root / ".uv", with_pip=True)
    subprocess.run([root / ".uv" / "bin" / "python", "-m", "pip", "install", "-q", "uv"], check=True)
if sys.argv[1:] == ["--where-is-uv"]:
    print(uv)
else:
    os.execv(uv, [uv, "run", "--quiet", "--locked", "--project", str(root), *sys.argv[1:]])
