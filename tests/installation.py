"""What the tests of installing share: commands that can't see the checkout, and the wheel."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
UV = Path(os.environ.get("UV") or shutil.which("uv") or ROOT / ".uv/bin/uv").resolve()


def call(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    environment["PATH"] = f"{UV.parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(folder):
    call(UV, "build", "--wheel", "--out-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel
