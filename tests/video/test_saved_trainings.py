"""The page's trainings on disk."""

from dataclasses import replace

import numpy as np
import pytest

from malcom import MalcomWarning
from malcom.support.progress import silent
from malcom.video.settings import Reading, Training
from malcom.video.study import pack
from malcom_dashboard.pages.video import compute, saved

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


def train(folder, reading):
    request = saved.Request(folder, compute.fingerprint(folder), reading, Training(rounds=2, steps=1))
    return request, compute.train_sites(request, {"folder": str(folder)}, silent)


@pytest.mark.slow
def test_a_saved_training_is_the_same_until_its_footage_changes(tmp_path, film, monkeypatch):
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "data"))
    for number in (1, 2):
        film(tmp_path / "sites" / "gate" / f"{number}.mp4", 60, range(41, 51), seed=number)
    rows = "site,video,first_frame,last_frame\ngate,1,41,50\ngate,2,41,50"
    (tmp_path / "sites" / "anomalies.csv").write_text(rows)
    request, study = train(tmp_path / "sites", Reading("fashion", clip_frames=10))
    with pytest.warns(MalcomWarning, match="gate gets no threshold.* --false-alarm-rate 0.091 or more"):
        opened = saved.load(request)
    assert pack(opened, {}) == pack(study, {})
    assert np.array_equal(opened.maps["gate"][0].arrows, study.maps["gate"][0].arrows)
    assert [entry.link for entry in saved.newest()] == [{"folder": str(request.folder)}]

    (request.folder / "notes.txt").touch()
    assert compute.fingerprint(request.folder) == request.fingerprint
    film(request.folder / "gate" / "3.mp4")
    with pytest.warns(MalcomWarning, match="have changed"):
        assert saved.load(replace(request, fingerprint=compute.fingerprint(request.folder))) is None
    request.path.write_bytes(request.path.read_bytes()[:-9])
    with pytest.warns(MalcomWarning, match="is damaged, so train again"):
        assert saved.load(request) is None


def test_a_folder_that_cannot_be_written_does_not_cost_the_training(tmp_path, feature_sites, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "file"))
    with pytest.warns(MalcomWarning, match="gone after a restart"):
        assert train(feature_sites(), Reading())[1].runs
