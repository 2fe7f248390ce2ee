import csv
import io

import numpy as np
import pytest

from malcom import MalcomError
from malcom.analysis import tables
from malcom.support.spreadsheet import read_numbers
from malcom.support.tables import as_csv
from malcom_dashboard.look import LineStyle
from malcom_dashboard.pages.compare import csv_files, outside_scores
from malcom_dashboard.pages.compare.outside_scores import read_score_file
from malcom_dashboard.pages.compare.ranking.compute import OwnDetector, Upload
from tests.analysis.toy_pair import FAINT, toy_pair_fixture  # noqa: F401


def contender(pair, text, ood="Static", encoding="utf-8", higher_is_in=False):
    upload = Upload("id", "mine.csv", text.encode(encoding), ood)
    file = read_score_file(upload.content, upload.name, pair)
    scores = file.read(file.columns[0])
    return OwnDetector(upload, scores, LineStyle(scores.name, "red"), higher_is_in).contender(pair, ood)


def written(rows, delimiter=","):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    return buffer.getvalue()


def filled_template(pair):
    header, *rows = csv.reader(io.StringIO(csv_files.template_csv(pair, [FAINT, "Static"])))
    return header, [[*row[:3], str(int(row[1]) + 0.5 * (row[0] != "test"))] for row in rows]


def test_our_own_scores_come_back_to_the_last_bit(toy_pair):
    text = csv_files.scores_csv(toy_pair, ["malcom", "baseline"], [FAINT, "Static"])
    file = read_score_file(text.encode(), "scores.csv", toy_pair)
    assert file.columns == ["malcom", "baseline"]
    for detector in file.columns:
        found = file.read(detector).against(toy_pair, FAINT)
        assert found.paired
        assert np.array_equal(found.in_scores, toy_pair.scores(detector, "test"))
        assert np.array_equal(found.out_scores, toy_pair.scores(detector, FAINT))
    assert contender(toy_pair, as_csv(tables.scores(toy_pair, ["energy"]))).paired


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "cp1252"), ("\t", "utf-16"), (",", "utf-8-sig")])
def test_a_template_sorted_and_saved_by_a_spreadsheet(toy_pair, delimiter, encoding):
    header, rows = filled_template(toy_pair)
    rows = [[row[0].upper(), *row[1:3], row[3].replace(".", ",")] for row in reversed(rows)]
    text = written([["My résults"], [], [name.title() for name in header], *rows, [""] * 4], delimiter)
    found = contender(toy_pair, text, FAINT, encoding)
    assert found.paired and found.name == "My_Detector"
    assert found.in_scores.tolist() == list(range(100))
    assert found.out_scores.tolist() == [index + 0.5 for index in range(40)]


def test_missing_images_undo_the_pairing_for_their_set_alone(toy_pair):
    header, rows = filled_template(toy_pair)
    rows[-1][3] = ""
    scores = read_score_file(written([header, *rows]).encode(), "mine.csv", toy_pair).read("my_detector")
    assert scores.empty_cells == 1
    assert scores.against(toy_pair, FAINT).paired
    assert not scores.against(toy_pair, "Static").paired
    assert len(scores.against(toy_pair, "Static").out_scores) == 29
    assert scores.against(toy_pair, "Uniform noise") is None


@pytest.mark.parametrize(
    "text",
    [
        "ood,score\n0,1.5\n1,7\n0,-2",
        "Score;Is OOD\n1,5;FALSCH\n7;WAHR\n-2;FALSCH",
        "in_distribution,score\nTRUE,1.5\nFALSE,7\nTRUE,-2",
        ",label,score\n0,ID,1.5\n1,OOD,7\n2,ID,-2",
        "set,index,score\nin,0,1.5\nout,1,7\nin,2,-2",
        "set,score\ntest,1.5\nStatic,7\ntest,−2",
        "label,ood,score\n3,0.0,15e-1\n,1.0,7\n8,0.0,-2",
    ],
)
def test_flags_and_scores_are_compared_unpaired(toy_pair, text):
    found = contender(toy_pair, text)
    assert (found.in_scores.tolist(), found.out_scores.tolist(), found.paired) == ([1.5, -2], [7], False)
    assert contender(toy_pair, text, higher_is_in=True).out_scores.tolist() == [-7]


def test_bad_files_are_refused_with_the_cause(toy_pair):
    causes = {
        "": "needs a header row",
        "0,1.5\n1,7": "needs a header row",
        "ood,score": "no rows",
        "ood,name\n0,a\n1,b": "no column of scores",
        csv_files.template_csv(toy_pair, [FAINT]): "the column 'my_detector' is empty",
        "ood,score\n0,1\n0,2": "for any OOD image",
        "ood,score\n1,1\n0,": "for any in-distribution test image",
        "label,score\n0,1\n1,2": "line 2: '0' under 'label' could mean in or out",
        "ood,score\n0,1\n2,2": "line 3: '2' under 'ood' is neither",
        "ood,score\n0,1\n\n1,nan": "line 4: 'nan' under 'score' is not a number",
        "ood,score\n0,1\n1,1e999": "line 3: .* too large",
        "ood,score\n0,1,5\n1,2,5": "line 2, has more cells",
        "set,index,score\ntest,0,1\nSVHN,0,2": "line 3: 'SVHN' .* nor a set of",
        "set,index,score\ntest,0,1\nStatic,30,2": "line 3: Static has no image 30",
        "set,index,score\ntest,-1,1\nStatic,0,2": "line 2: '-1' under 'index'",
        "set,index,score\ntest,4,1\nStatic,4,2\ntest,4,3": "line 4, repeats image 4 of test, from line 2",
        "set,index,image,score\nStatic,0,cat.png,2": "line 2: image 0 of Static is .* not 'cat.png'",
        "path,prediction,score,p_value,ood\na.png,cat,3.5,0.01,true": "a detector's own verdict",
        "PK\x03\x04": "Save the sheet as CSV",
        "ood,score\n" + "0,1\n" * (outside_scores.MAX_ROWS + 30): "limit of 500,000 rows",
    }
    for text, cause in causes.items():
        with pytest.raises(MalcomError, match=f"mine.csv.*{cause}"):
            contender(toy_pair, text)


def numbers(texts, delimiter=";"):
    return read_numbers(list(enumerate(texts.split("|"), 2)), "mine.csv", "score", delimiter).tolist()


@pytest.mark.parametrize(
    ("texts", "delimiter", "expected"),
    [
        ("1,234|0,5", ";", [1.234, 0.5]),
        ("5,664|7|-12,250", ";", [5.664, 7, -12.25]),
        ("1,234|0.5", ",", [1234, 0.5]),
        ("1.234|7,25", ";", [1234, 7.25]),
        ("1.234,5|1.234.567", ";", [1234.5, 1234567]),
        ("1\u202f234,5|1'000|,5|1,5E-03", ";", [1234.5, 1000, 0.5, 0.0015]),
        ("1.234|17", ",", [1.234, 17]),
        ("1.234|17.500", "\t", [1.234, 17.5]),
        ("12.5%|(3.5)|+2", ",", [0.125, -3.5, 2]),
    ],
)
def test_the_column_settles_its_decimal_mark(texts, delimiter, expected):
    assert numbers(texts, delimiter) == expected


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ("1.234|17", "line 2: '1.234' .* could mean 1.234 or 1234"),
        ("0,5|0.5", "line 3: '0.5' .* another decimal mark"),
        ("1|1_000", "line 3: .* not a number"),
        ("1|1 5", "line 3: .* not a number"),
    ],
)
def test_doubtful_numbers_are_refused_with_their_line(texts, cause):
    with pytest.raises(MalcomError, match=cause):
        numbers(texts)


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_only_semicolons_settle_a_doubtful_comma(delimiter):
    with pytest.raises(MalcomError, match=r"line 3: '1,234' .* could mean 1.234 or 1234"):
        numbers("7|1,234", delimiter)
