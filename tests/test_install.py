"""What `make` does before it runs anything. No test here installs a package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tools import install

pytestmark = pytest.mark.skipif(os.name != "posix", reason="make is for Linux and macOS")
PROJECT = ("install", "--editable", ".[all]")


@pytest.fixture(autouse=True)
def pip_calls(tmp_path, monkeypatch):
    """A Linux machine with no GPU and no settings for pip."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(install.shutil, "which", lambda command: None)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    calls = []
    monkeypatch.setattr(install, "_pip", lambda *words: calls.append(words) or 0)
    return calls


@pytest.fixture
def venv(monkeypatch):
    """This Python, for its pip, as a sound environment that has no torch yet."""
    pytest.importorskip("pip")
    monkeypatch.setattr(install, "PYTHON", sys.executable)
    monkeypatch.setattr(install, "_venv_runs", lambda code: "torch" not in code)


def test_an_old_python_gets_a_sentence_and_makes_nothing(monkeypatch, pip_calls):
    monkeypatch.setattr(install, "OLDEST", (3, 99))
    with pytest.raises(SystemExit, match=r"needs Python 3\.99 or later.*make run PYTHON=python3\.99"):
        install.main("all")
    assert not install.VENV.exists() and not pip_calls


def test_a_venv_that_could_not_be_finished_is_removed(monkeypatch):
    monkeypatch.setattr(subprocess, "call", lambda command: install.VENV.mkdir() or 1)
    with pytest.raises(SystemExit, match="install python3-venv"):
        install.main("all")
    assert not install.VENV.exists()


@pytest.mark.slow
def test_a_bad_venv_is_replaced_and_a_good_one_kept(pip_calls):
    python, note = Path(install.PYTHON), install.VENV / "note"
    python.parent.mkdir(parents=True)
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    assert install.main("all") == 0
    assert subprocess.check_output([python, "-c", "print(6 * 7)"]) == b"42\n"
    assert [install.CPU_INDEX in call for call in pip_calls] == [True, False]

    note.touch()
    (site_packages,) = install.VENV.glob("lib/*/site-packages")
    (site_packages / "torch-2.6.0.dist-info").mkdir()
    (site_packages / "torch-2.6.0.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.6.0\n")
    assert install.main("all") == 0
    assert note.exists() and pip_calls[2:] == [PROJECT]


def test_the_install_goes_on_when_the_cpu_build_is_out_of_reach(venv, monkeypatch, pip_calls, capsys):
    monkeypatch.setattr(install, "_pip", lambda *words: pip_calls.append(words) or int(words != PROJECT))
    assert install.main("all") == 0
    assert install.CPU_INDEX in pip_calls[0] and pip_calls[1:] == [PROJECT]
    assert "Installing the CUDA build" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"])
def test_an_index_of_the_users_own_is_left_to_choose(venv, monkeypatch, pip_calls, tmp_path, setting):
    monkeypatch.setenv(setting, tmp_path.as_uri())
    install.main("all")
    assert pip_calls == [PROJECT]


@pytest.mark.parametrize(("platform", "driver"), [("linux", "/usr/bin/nvidia-smi"), ("darwin", None)])
def test_a_gpu_or_a_mac_gets_the_usual_build(venv, monkeypatch, pip_calls, platform, driver):
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(install.shutil, "which", {"nvidia-smi": driver}.get)
    install.main("all")
    assert pip_calls == [PROJECT]
