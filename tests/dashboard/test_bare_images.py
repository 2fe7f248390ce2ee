"""Images without a pair file in the dashboard's registry, and where each pair's marks lie."""

import pytest
import timm

from malcom import MalcomError
from malcom.pairs import bare
from malcom_dashboard import registry, server, visitor
from tests.dashboard.own_files import uploaded, write_digits

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")


@pytest.fixture
def digits(tmp_path, monkeypatch):
    monkeypatch.setenv("MALCOM_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("MALCOM_CACHE", str(tmp_path / "cache"))
    owner = visitor.Visitor(False)
    monkeypatch.setattr(visitor, "current", lambda: owner)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("The backbone was loaded."))
    yield write_digits(tmp_path / "mine" / "digits", "mnist-train", 80)
    registry.clear()


@pytest.fixture
def backbone(digits, monkeypatch):
    network = timm.models.create_model("test_resnet")
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: network)
    monkeypatch.setattr(bare, "BACKBONE_SETTINGS", {"size": 32})


def offered(source):
    id_ = registry.offer([str(source)])
    return registry.shared_entries()[id_]


def test_a_folder_is_offered_on_collection_before_its_backbone_is_loaded(digits):
    entry = offered(digits)
    assert (entry.name, len(entry.images), registry.first_page(entry.id)) == ("digits", 80, "collection")
    assert registry.first_page("mnist") == ""
    (digits / "empty").mkdir()
    with pytest.raises(MalcomError, match="empty"):
        offered(digits / "empty")


def test_marks_apply_on_a_refit_and_after_a_restart_and_lie_in_the_data_folder(digits, backbone, tmp_path):
    files, entry = sorted(digits.parent.rglob("*")), offered(digits)
    before = registry.open_entry(entry)
    entry.marks.set([path := before.images("test").location(0)], "ignored")
    assert registry.open_entry(entry) is before
    assert set(registry.apply_marks(entry).columns) == {"path", "before", "after"}
    assert len(registry.open_entry(entry).images("test")) == len(before.images("test")) - 1
    registry.clear()
    entry = offered(digits)
    assert entry.marks.of([path]) == ["ignored"] and not entry.marks.can_undo
    assert len(registry.open_entry(entry).roles.normal["train"]) == 79
    assert entry.marks.path.is_relative_to(tmp_path / "data") and sorted(digits.parent.rglob("*")) == files


@pytest.mark.parametrize("remote", [False, True])
def test_a_dropped_folder_is_a_pair_whose_marks_last_only_for_the_own_user(digits, backbone, remote):
    visitor.current().remote = remote
    first, again = (registry.add_images(uploaded(digits)) for _ in range(2))
    entry, other = registry.own_entries()[first], registry.own_entries()[again]
    path = entry.images.location(0)
    assert path.startswith("digits/0/")
    entry.marks.set([path], "ignored")
    assert len(registry.open_entry(entry).roles.normal["train"]) == 79
    assert other.marks.of([path]) == ["" if remote else "ignored"]


def test_a_backbone_that_must_be_fetched_is_announced():
    assert bare.fetch_notice("timm:nowhere.a1").startswith("Fetching the pretrained backbone nowhere.a1")
    assert bare.fetch_notice("resnet-20") is None


def test_a_classroom_takes_no_images(digits, monkeypatch):
    monkeypatch.setattr(server.settings, "read_only", True)
    for take in (registry.add_images, registry.keep_pictures):
        with pytest.raises(MalcomError):
            take(uploaded(digits))
