import unicodedata

import numpy as np
import pytest

from malcom.support.errors import MalcomError, MalcomWarning
from malcom.video.clips import Clips, alarm_threshold, cut_clips
from malcom.video.clock import Cut
from malcom.video.folder import read_folder
from malcom.video.snippets import Features

HEADER = "site,video,first_frame,last_frame\n"


@pytest.fixture
def marks(tmp_path):
    """Reads a table beside the sites gate and yard, and gives the frames of each video that has a row."""
    for name in ("gate/Café.MP4", "gate/b.avi", "gate/.DS_Store", "gate/notes.txt", "yard/007/1.png"):
        path = tmp_path / "sites" / unicodedata.normalize("NFD", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    def read(text, encoding="utf-8", **options):
        (tmp_path / "sites" / "Anomalies.CSV").write_bytes(text.encode(encoding))
        sites = read_folder(tmp_path / "sites", **options)
        return [[mark.frames for mark in video.marks] for videos in sites.values() for video in videos]

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (HEADER + "gate,Café.MP4,3,1200\nyard,007,,\n", "utf-8"),
        ("Site;Video;First Frame;Last Frame\r\nGATE;café.mp4;3,0;1.200\r\n;;;\r\nyard;7;;\r\n", "utf-8-sig"),
        ("Events in March,,,\n\n" + HEADER + '\ngate,Café,3.00,"1,200"\nyard,007\n', "cp1252"),
        (
            "last_frame\tnote\tvideo\tfirst_frame\tsite\n1 200\tx\tgate\\Café.MP4\t3\tgate\n\t\t007\t\tyard",
            "utf-16",
        ),
        (
            "sep=;\nsite ; video ; first_frame ; last_frame\n gate ; Café.MP4;3.0e+00;1.200E+03 \nyard;007;;",
            "utf-8",
        ),
    ],
)
def test_the_table_is_read_as_spreadsheets_save_it(marks, text, encoding):
    assert marks(text, encoding) == [[(3, 1200)], [], [None]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gate,c.mp4,1,2", "the site gate has no video 'c.mp4'"),
        ("roof,b.avi,1,2", "there is no site 'roof'. The sites: gate, yard"),
        (",b.avi,1,2", "the site is missing"),
        ("gate,b.avi,0,2", "frame 0 is out of range"),
        ("gate,b.avi,-4,2", "frame -4 is out of range"),
        ("gate,b.avi,9,2", "the last frame, 2, comes before the first, 9"),
        ("gate,b.avi,9,", "give both"),
        ("gate,b.avi,1.5,2", "'1.5' is not a frame number"),
        ("gate,b.avi,00:12,00:15", "'00:12' is not a frame number"),
        ("gate,b.avi,1,1.23E+04", r"'1.23E\+04' is not a frame number"),
        ("gate,b.avi,1,2.000", "'2.000' could be 2 or 2000"),
    ],
)
def test_a_bad_row_is_named_by_its_line(marks, row, message):
    with pytest.raises(MalcomError, match=f"Anomalies.CSV, line 3: {message}"):
        marks(f"{HEADER}yard,007,1,2\n{row}\n")


def test_one_site_reads_only_its_own_rows(marks):
    assert marks(HEADER + "roof,x.mp4,1,2\ngate,b.avi,4,5\nyard,gone.mp4,,", only="gate") == [[], [(4, 5)]]
    with pytest.raises(MalcomError, match="no site 'roof'"):
        marks(HEADER, only="roof")


@pytest.mark.parametrize(
    ("site", "name", "is_misspelt"),
    [
        *(("gate", name, True) for name in ("gaet", "gat", "gates", "gate1", "gste")),
        *(("ped1", name, True) for name in ("pde1", "Ped 1", "ped_01", "pef1", "ped")),
        *(("east-hall", name, True) for name in ("east hall", "east-hal", "easthall", "eats-hall")),
        ("ped1", "ped2", False),
        ("camera-11", "camera-12", False),
        ("cam-a", "cam-b", False),
        ("east-hall", "west-hall", False),
        ("gate", "yard", False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*passed over")
def test_a_site_whose_name_is_misspelt_in_every_row_is_refused(tmp_path, site, name, is_misspelt):
    def read(*rows):
        (tmp_path / "anomalies.csv").write_text(HEADER + "\n".join(rows))
        return read_folder(tmp_path, only=site)[site]

    (tmp_path / site).mkdir()
    (tmp_path / site / "1.mp4").touch()
    assert read(f"{name},2.mp4,4,5")[0].marks == []
    if is_misspelt:
        with pytest.raises(
            MalcomError, match=f"line 2: no row names the site {site}, but the rows of '{name}'"
        ):
            read(f"{name},1.mp4,4,5")
    else:
        assert read(f"{name},1.mp4,4,5")[0].marks == []


def test_masks_and_empty_folders_are_no_footage_and_a_copy_is_refused(marks, tmp_path):
    (tmp_path / "sites/yard/007_gt").mkdir()
    (tmp_path / "sites/trained").mkdir()
    with pytest.warns(MalcomWarning, match="not sites: trained"):
        assert marks(HEADER) == [[], [], []]
    (tmp_path / "sites/gate/b.npy").touch()
    with pytest.raises(MalcomError, match=r"b\.avi and b\.npy look like one video twice"):
        marks(HEADER)


def test_a_folder_without_the_layout_is_told_it(tmp_path):
    with pytest.raises(MalcomError, match="nowhere does not exist"):
        read_folder(tmp_path / "nowhere")
    with pytest.raises(MalcomError, match=r"has no anomalies\.csv"):
        read_folder(tmp_path)


def test_frames_count_from_1_and_include_both_ends(marks, tmp_path):
    marks(HEADER + "gate,b.avi,1,2\ngate,b.avi,5,6")
    video = read_folder(tmp_path / "sites")["gate"][1]
    assert video.truth(6).tolist() == [True, True, False, False, True, True]
    assert video.truth(7).tolist() == [True, True, False, False, True, True, False]
    with pytest.raises(MalcomError, match=r"line 3: frames 5 to 6 are out of range, as gate/b\.avi has 5"):
        video.truth(5)


@pytest.mark.parametrize(
    ("frames", "anomalous_frame", "clip_frames", "bounds", "labels"),
    [
        (70, 30, 30, [[0, 6], [6, 12], [12, 14]], [True, False, False]),
        (70, 31, 30, [[0, 6], [6, 12], [12, 14]], [False, True, False]),
        (62, 60, 30, [[0, 6], [6, 12], [12, 13]], [False, True, True]),  # the last snippet reaches back
        (30, 14, 12, [[0, 3], [3, 5], [5, 6]], [True, False, False]),
        (70, 31, None, [[0, 14]], [True]),
        (70, None, 30, [[0, 14]], [True]),
    ],
)
def test_clips_are_labelled_by_the_frames_that_they_show(
    frames, anomalous_frame, clip_frames, bounds, labels
):
    truth = None if anomalous_frame is None else np.arange(1, frames + 1) == anomalous_frame
    features = Features(np.zeros((-(-frames // 5), 1, 1)), Cut.plain(frames, 5))
    clips = cut_clips([(features, truth)], 5, clip_frames)
    assert (clips.bounds.tolist(), clips.anomalous.tolist()) == (bounds, labels)


@pytest.mark.parametrize(
    ("normal", "rate", "held"), [(3, 0.05, 0), (12, 0.05, 4), (50, 0.05, 10), (50, 0.001, 0)]
)
def test_normal_clips_are_kept_back_where_there_are_enough(normal, rate, held):
    starts = 6 * np.arange(normal + 2)
    clips = Clips(np.zeros(0), np.stack([starts, starts + 6], axis=1), np.arange(normal + 2) < 2)
    fitted, held_out = clips.split_normal(rate, seed=3)
    assert len(held_out) == held
    assert sorted([*fitted, *held_out]) == list(range(2, normal + 2))


def test_the_threshold_leaves_the_asked_share_above_it():
    assert alarm_threshold(np.arange(99.0)[::-1], 0.05) == 94
    assert alarm_threshold(np.arange(19.0), 0.05) == 18
    assert alarm_threshold(np.arange(18.0), 0.05) is None


@pytest.mark.parametrize("later_note", ["bike", '"bike"'])
def test_an_open_quote_does_not_swallow_the_rows_below(marks, later_note):
    header = HEADER.replace("\n", ",note\n")
    assert marks(f'{header}gate,b.avi,4,5,"big\nvan"\nyard,007,1,2,{later_note}')[1:] == [[(4, 5)], [(1, 2)]]
    with pytest.raises(MalcomError, match="line 2: a quote is not closed"):
        marks(f'{header}gate,b.avi,4,5,"big van\nyard,007,1,2,{later_note}')


def test_rows_and_files_that_are_passed_over_are_named(marks, tmp_path):
    with pytest.warns(MalcomWarning, match="passed over: gaet\\."):
        marks(HEADER + "gaet,b.avi,4,5\ngate,b.avi,7,8\nyard,007,,", only="gate")
    (tmp_path / "sites/gate/c.rec").touch()
    (tmp_path / "sites/gate/d.264").touch()
    with pytest.warns(MalcomWarning, match=r"left out \(1, such as c\.rec\)"):
        assert marks(HEADER + "gate,d.264,1,2")[2] == [(1, 2)]


def test_an_exponent_needs_no_fraction_when_no_digit_is_lost(marks):
    assert marks(HEADER + "gate,b.avi,5E+00,1.2E+01")[1] == [(5, 12)]
    with pytest.raises(MalcomError, match="not a frame number"):
        marks(HEADER + "gate,b.avi,5,1E+01")
