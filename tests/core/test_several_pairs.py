"""`malcom evaluate` with several pairs, and with the flags for harder questions."""

import json

import pytest

import malcom
from malcom.cli import main
from tests.read_back import csv_rows, pairs_cells_in_latex, pairs_cells_in_text, plain_metrics

pytestmark = pytest.mark.filterwarnings("ignore::malcom.MalcomWarning")
DETECTORS = ["baseline", "malcom"]


@pytest.fixture
def run(capsys):
    def call(*words):
        status = main(["evaluate", *map(str, words), "--detectors", ",".join(DETECTORS)])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def other_file(pair_file):
    other = pair_file.with_name("other.toml")
    other.write_text(pair_file.read_text().replace('Static = "noise"', 'Flipped = "generated:upside-down"'))
    return other


def test_json_is_a_list_of_what_each_pair_gives_alone(run, pair_file, other_file):
    flags = ["--json", "--errors", "--limit", 40, "--levels", 3, "--compressor", "zlib"]
    status, out, _ = run(pair_file, *flags, other_file)
    alone = [json.loads(run(each, *flags)[1]) for each in (pair_file, other_file)]
    assert status == 0
    for together, single in zip(json.loads(out), alone, strict=True):
        assert together.keys() == single.keys() and list(together["error_auroc"]) == DETECTORS
        assert all(together[key] == single[key] for key in single if key != "leaderboard")
    pair = malcom.open_pair(other_file, limit=40, levels=3, compressor="zlib")
    assert (alone[1]["compressor"], alone[1]["levels"]) == ("zlib", 3)
    (found,) = (row for row in alone[1]["results"] if (row["detector"], row["ood"]) == ("malcom", "Flipped"))
    assert found["auroc"] == pair.metrics("malcom", "Flipped").auroc


def test_one_command_writes_the_table_in_three_forms(run, pair_file, other_file, tmp_path):
    files = ["--out", tmp_path / "table.csv", "--latex", tmp_path / "table.tex"]
    for _ in range(2):  # the second run replaces the first's files
        status, out, _ = run(pair_file, other_file, *files)
        assert status == 0
    rows = {(row["pair"], row["ood"]): row for row in csv_rows((tmp_path / "table.csv").read_text())}
    shown = pairs_cells_in_text(out), pairs_cells_in_latex((tmp_path / "table.tex").read_text())
    for pair in map(malcom.open_pair, (pair_file, other_file)):
        for ood in pair.ood_sets:
            row = rows.pop((pair.name, ood))
            for name in DETECTORS:
                expected = plain_metrics(pair.scores(name, "test"), pair.scores(name, ood))
                assert {key: float(row[f"{key} {name}"]) for key in expected} == pytest.approx(expected)
                for cells in shown:
                    cell = cells[pair.name, ood, name, "AUPR-out"]
                    assert float(cell.strip("*")) == pytest.approx(100 * expected["aupr_out"], abs=0.051)
    assert not rows
    assert (
        "levels" not in out and "3 levels, lz78." in run(pair_file, "--levels", 3, "--compressor", "lz78")[1]
    )


@pytest.mark.slow
def test_the_csv_holds_the_error_aurocs_where_there_are_errors(run):
    flags = ["--errors", "--fit-size", 100, "--limit", 200, "--ood", "generated:noise:1"]
    (row,) = csv_rows(run("fashion", "--csv", *flags)[1])
    expected = json.loads(run("fashion", "--json", *flags)[1])["error_auroc"]
    assert {name: float(row[f"error_auroc {name}"]) for name in DETECTORS} == pytest.approx(expected)


def test_a_pair_that_fails_is_named_and_the_others_run(run, pair_file, other_file):
    other_file.write_text(other_file.read_text().replace("net.safetensors", "absent.safetensors"))
    status, out, _ = run("nowhere.toml", other_file, pair_file)
    assert status == 1
    assert {key[0] for key in pairs_cells_in_text(out)} == {"toy"}
    assert "nowhere.toml is left out" in out and "absent.safetensors" in out
    assert run("nowhere.toml", other_file)[:2] == (2, "")


def test_pairs_of_one_name_keep_their_own_rows(run, pair_file, other_file):
    other_file.write_text('name = "toy"\n' + other_file.read_text())
    rows = csv_rows(run(pair_file, other_file, "--csv", "--ood", "generated:blur:2")[1])
    assert [row["pair"] for row in rows] == [f"toy ({pair_file})", f"toy ({other_file})"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--scores", "scores.csv"], "take one pair"),
        (["--json", "--csv"], "Only one of"),
        (["--severity", "--csv"], "no place for --severity"),
        (["--out", "train.npz"], "own files"),
        (["--latex", "toy.toml"], "toy.toml"),
    ],
)
def test_bad_flags_are_refused_before_any_work(run, pair_file, other_file, monkeypatch, flags, message):
    monkeypatch.chdir(pair_file.parent)
    status, out, err = run(pair_file, other_file, *flags)
    assert (status, out) == (2, "")
    assert message in err and "Fitting" not in err


def test_fit_saves_the_compressor_and_levels(pair_file, tmp_path):
    flags = ["--detector", "malcom", "--compressor", "LZ78", "--levels", "3"]
    assert main(["fit", str(pair_file), "--out", str(tmp_path / "saved"), *flags]) == 0
    pair = malcom.open_pair(pair_file, compressor="lz78", levels=3)
    loaded = malcom.load(tmp_path / "saved", pair.definition.model)
    assert (loaded.compressor, loaded.levels) == ("lz78", 3)
    scores = loaded.score_files([pair_file.parent / "noise"])["score"]
    assert scores.tolist() == pytest.approx(pair.scores("malcom", "Static").tolist(), rel=1e-5)
