import numpy as np
import pytest

from malcom.data.sources import open_images
from malcom.support.errors import MalcomError, MalcomWarning

NAMES = ["cat/1.png", "dog/my dog, 2.JPG", "猫/café.png"]
A, B, C = NAMES
PLAIN = f"{A} 0\n{B} 12\n{C} -1\n"
SPELLINGS = {
    "plain": PLAIN,
    "CRLF and no last newline": PLAIN.replace("\n", "\r\n").strip(),
    "backslashes": PLAIN.replace("/", "\\"),
    "decomposed accents": PLAIN.replace("é", "e\u0301"),
    "blank lines and comments": f"# photos\n\n  {A}   0  # like x.png\n \t\n# cat/9.png 4\n{B}\t12\n{C}\n\n",
    "quotes": f'"{A}" 0\n\'{B}\' "12"\n“{C}” -1\n',
    "header": f"path label\n{PLAIN}",
    "commas": f'{A},0\n"{B}",12\n{C},\n,\n',
    "a comma in a path": f"file,class\n{A},0\n{B},12\n{C},NA\n",
    "semicolons": f"sep=;\nDatei;Klasse\n{A};0,0\n{B};12,0\n{C};−1\n;\n",
    "tabs": f"image\tlabel\n{A}\t0.0\nimage\tlabel\n{B}\t12.0\n{C}\tnan\n",
    "full-width digits": f"{A} ０\n{B} １２\n{C} -1",
    "label first": f'Label,File Name\n0,{A}\n12,"{B}"\n-1,{C}\n',
    "pandas index": f',path,width,label\n0,{A},32,0\n1,"{B}",32,12\n2,{C},32,\n',
    "exponents in a code fence": f"```\n{A} 0.0e+00\n{B} 1.2E+01\n{C} -1e+00\n```",
    "whole lines in quotes": "".join(f'"{line}"\n' for line in PLAIN.splitlines()),
}


@pytest.fixture
def listed(tmp_path, write_files, pixels):
    write_files(tmp_path, dict(zip(NAMES, pixels, strict=False)))

    def open_list(text, encoding="utf-8", name="list.txt", **options):
        write_files(tmp_path, {name: text.encode(encoding)})
        return open_images(name, tmp_path, **options)

    return open_list


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_the_same(listed, read_all, pixels, spelling, encoding):
    images = listed(SPELLINGS[spelling], encoding)
    assert [images.name(index) for index in range(len(images))] == NAMES
    assert (images.labels.tolist(), images.classes) == ([0, 12, -1], None)
    np.testing.assert_array_equal(read_all(images), pixels[:3])


@pytest.mark.parametrize("text", [f"{A} tabby cat\n{B} C#\n{C} -1", f'{A},"tabby cat"\n{B}, C#\n{C}'])
def test_named_labels(listed, text):
    images = listed(text)
    assert (images.labels.tolist(), images.classes) == ([1, 0, -1], ("C#", "tabby cat"))


def test_a_stray_word_among_numbers_is_pointed_out(listed):
    with pytest.warns(MalcomWarning, match="mix numbers and names, such as '#REF!'"):
        assert listed(f"{A},0\n{B},#REF!").classes == ("#REF!", "0")


def test_paths_alone(listed):
    assert listed("\n".join(NAMES)).labels is None


def test_a_title_is_passed_over_aloud(listed):
    with pytest.warns(MalcomWarning, match="line 1.*My holiday"):
        assert len(listed(f"My holiday\n{PLAIN}")) == 3


def test_paths_may_be_absolute_or_start_from_the_pair_file(listed, tmp_path, read_all, pixels):
    np.testing.assert_array_equal(read_all(listed(f"{tmp_path / A} 0", name="a/b/list.txt")), pixels[:1])
    np.testing.assert_array_equal(read_all(listed(PLAIN, name="a/b/list.txt")), pixels[:3])


def test_a_missing_file_is_skipped(listed, colour):
    batch = listed(f"{A} 0\ngone.png 1\n{B} 2").read([0, 1, 2], colour)
    assert batch.indices.tolist() == [0, 2]
    assert batch.skipped[0][1].endswith("gone.png does not exist.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n# nothing\n", "lists no image files"),
        ("gone.png 1", "there is no .*gone.png"),
        (f"{A} 0\ncat/2 0", "line 2: it names no image file"),
        (f"{A} 0.5", "the label 0.5"),
        (f"{A} 1,000", "the label 1,000"),
        (f"{A},0,train", "more than one value"),
        (f"path,age,sex\n{A},3,f", "which column holds the label"),
        (f"path,width,label\n{B},32,1", "do not fit the header"),
    ],
)
def test_an_unclear_list_gets_a_message(listed, text, cause):
    with pytest.raises(MalcomError, match=cause):
        listed(text)


def test_a_confined_list_stays_in_its_folder(listed, tmp_path, write_files, pixels):
    upload = write_files(tmp_path / "upload", {"own.png": pixels[0]})
    (upload / "link.png").symlink_to(tmp_path / A)
    assert len(listed("own.png", name="upload/list.txt", confine=upload)) == 1
    for path in (f"../{A}", "..\\absent.png", tmp_path / A, "~/a.png", "link.png"):
        with pytest.raises(MalcomError, match="leads outside"):
            listed("own.png\n" * 101 + f"{path}\n", name="upload/list.txt", confine=upload)
    with pytest.raises(MalcomError, match="were not found"):
        listed(A, name="upload/list.txt", confine=upload)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("file,label,Split\na.png,3,train\nb.png,4,Test\n", [4]),
        ("subset;file\ntrain;a.png\nval;b.png\n", None),
    ],
)
def test_a_column_of_splits_is_heeded(tmp_path, write_files, pixels, text, labels):
    write_files(tmp_path, {"a.png": pixels[0], "b.png": pixels[1], "all.csv": text.encode()})
    path = tmp_path / "all.csv"
    test = open_images(path, split="test")
    assert (len(test), test.name(0), test.labels if test.labels is None else test.labels.tolist()) == (
        1,
        "b.png",
        labels,
    )
    assert open_images(f"{path}#train").name(0) == "a.png"
    assert len(open_images(path, split="all")) == 2


def test_a_coordinate_is_no_label(tmp_path, write_files, pixels):
    write_files(tmp_path, {"a.png": pixels[0], "points.csv": b"filename,x,y\na.png,3,4"})
    with pytest.raises(MalcomError, match="which column holds the label is not clear"):
        open_images(tmp_path / "points.csv")


@pytest.fixture
def eight(tmp_path, write_files, pixels):
    """Open a list beside the images train/a0.png to train/a7.jpg."""
    write_files(tmp_path, {f"train/a{n}.{'jpg' if n == 7 else 'png'}": pixels[0] for n in range(8)})

    def open_list(lines, name="list.csv", split="train"):
        (tmp_path / name).write_text("\n".join(lines))
        return open_images(tmp_path / name, split=split)

    return open_list


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        (("cat", "dog"), "cat|dog"),
        (("cat", "dog"), '"cat, dog"'),
        *((("0", "1"), odd) for odd in ("1.5", "x", "0 1")),
    ],
)
def test_one_odd_label_costs_only_itself(eight, usual, odd):
    labels = [*usual, odd, *usual]
    with pytest.warns(MalcomWarning, match=r"unlike the others.*train/a2\.png"):
        images = eight(["path,label", *(f"train/a{n}.png,{label}" for n, label in enumerate(labels))])
    assert (images.labels.tolist(), images.multi_label) == ([0, 1, -1, 0, 1], False)


def test_rows_of_an_unknown_split_are_named(eight):
    splits = ["train", "Training", "test", "trian", "", "dev"]
    lines = ["path,split", *(f"train/a{n}.png,{split}" for n, split in enumerate(splits))]
    with pytest.warns(MalcomWarning, match=r"2 rows .* left out.*'trian' \(1\), '' \(1\)"):
        assert [len(eight(lines, split=split)) for split in ("train", "validation", "test")] == [2, 1, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("train.csv", ["id,label", "a0,cat", "a7,dog"]),
        ("trainLabels.csv", ["id_code;diagnosis", "a0;cat", "a7;dog"]),
        ("labels.csv", ["label,width,ImageId", "cat,32,a0", "dog,32,a7"]),
        ("train.csv", ["id,label", ",(kind)", "a0,cat", "a7,dog"]),
        ("list.txt", ["train/a0 cat", "train/a7 dog"]),
    ],
)
def test_ids_without_a_suffix_find_their_files(eight, name, lines):
    images = eight(lines, name)
    assert [images.location(index)[-12:] for index in range(len(images))] == ["train/a0.png", "train/a7.jpg"]
    assert (images.labels.tolist(), images.classes) == ([0, 1], ("cat", "dog"))


def test_an_id_without_a_file_is_skipped_by_name(eight, colour):
    batch = eight(["id,label", "a0,0", "gone,1"]).read([0, 1], colour)
    assert (batch.indices.tolist(), batch.skipped[0][1][-20:]) == ([0], "gone does not exist.")
