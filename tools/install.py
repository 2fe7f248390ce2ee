"""Make `.venv` and install the project into it: `python3 tools/install.py EXTRA`. The Makefile runs this.

Python 3.6 must be able to run this file, so that a Python that is too old gets a sentence.
"""

import shutil
import subprocess
import sys
from pathlib import Path

OLDEST = (3, 11)
VENV = Path(".venv")
PYTHON = str(VENV / "bin" / "python")
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
INDEX_SETTINGS = (".index-url", ".extra-index-url", ".find-links", ".no-index")


def main(extra: str) -> int:
    """Install the project with this extra, and return pip's exit status."""
    if not _venv_runs(f"import pip, sys; sys.exit(sys.version_info < {OLDEST})"):
        _make_venv()
    if _wants_cpu_build():
        # Torch's own dependencies come from PyPI in the next step.
        options = "--no-deps", "--retries", "1", "--index-url", CPU_INDEX
        if _pip("install", "torch", "torchvision", *options):
            print("PyTorch's CPU build is out of reach. Installing the CUDA build, which runs on a CPU too.")
    return _pip("install", "--editable", f".[{extra}]")


def _make_venv() -> None:
    if sys.version_info < OLDEST:
        needed, found = (".".join(map(str, version[:2])) for version in (OLDEST, sys.version_info))
        sys.exit(
            f"MALCOM Explorer needs Python {needed} or later, and this is Python {found}. "
            f"Name a newer one, as in: make run PYTHON=python{needed}"
        )
    if subprocess.call([sys.executable, "-m", "venv", "--clear", str(VENV)]):
        shutil.rmtree(VENV, ignore_errors=True)
        sys.exit("Python could not make .venv. On Debian and Ubuntu, install python3-venv first.")


def _wants_cpu_build() -> bool:
    """PyPI's torch for Linux brings several GB of CUDA libraries, which only an NVIDIA card can use."""
    if sys.platform != "linux" or shutil.which("nvidia-smi"):
        return False
    if _venv_runs("import importlib.metadata as m; m.version('torch')"):
        return False
    settings = subprocess.check_output([PYTHON, "-m", "pip", "config", "list"]).decode(errors="replace")
    return not any(line.partition("=")[0].endswith(INDEX_SETTINGS) for line in settings.splitlines())


def _venv_runs(code: str) -> bool:
    return Path(PYTHON).exists() and not subprocess.call([PYTHON, "-c", code], stderr=subprocess.DEVNULL)


def _pip(*words: str) -> int:
    return subprocess.call([PYTHON, "-m", "pip", *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
