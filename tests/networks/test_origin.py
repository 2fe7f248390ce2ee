"""A saved detector finds its network again, and holds no absolute path."""

import json
from pathlib import Path

import pytest

from malcom.networks.origin import Origin


@pytest.fixture
def project(tmp_path, monkeypatch):
    home = tmp_path.resolve() / "users/someone"
    monkeypatch.setattr(Path, "home", lambda: home)
    (home / "work/model").mkdir(parents=True)
    for name in ("best.pt", "net.py", "model/config.json"):
        (home / "work" / name).touch()
    return home / "work"


@pytest.mark.parametrize("saved_in", ["users/someone/work", "users/someone/other", "elsewhere", None])
@pytest.mark.parametrize("architecture", ["resnet-20", "{}/net.py:build", "hf:{}/model"])
def test_record_is_relative_and_leads_back(architecture, saved_in, project, tmp_path):
    origin = Origin(architecture.format(project), project, project / "best.pt")
    record = json.dumps(origin.to_dict(saved_in and tmp_path / saved_in))
    assert "someone" not in record
    assert tmp_path.name not in record
    found = Origin.candidates(json.loads(record), tmp_path / (saved_in or "downloads"))[0]
    assert (found.weights, found.code_file, found.model_folder) == (
        origin.weights,
        origin.code_file,
        origin.model_folder,
    )


def test_absolute_paths_of_earlier_files_are_still_followed(project, tmp_path):
    weights = {"relative": "gone.pt", "absolute": str(project / "best.pt")}
    record = {"architecture": "resnet-20", "folder": {"absolute": str(project)}, "weights": weights}
    assert Origin.candidates(record, tmp_path)[0].weights == project / "best.pt"
