"""What the name of a folder or class says: good, faulty, or masks."""

import re
from collections.abc import Collection
from functools import lru_cache

WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]+")
GOOD = {"good", "ok", "okay", "normal", "nominal", "flawless", "faultless", "intact", "良品", "正常"}
FAULTY = {
    *("bad", "ng", "nok", "notok", "ko", "nio", "def", "defect", "defective", "defected", "fault", "faulty"),
    *("anomaly", "anomalies", "anomalous", "abnormal", "outlier", "broken", "damage", "damaged", "flaw"),
    *("flawed", "fail", "failed", "failure", "reject", "rejected"),
    *("crack", "scratch", "scratches", "stain", "dent", "contamination"),
    *("defekt", "schlecht", "不良", "不良品", "異常", "异常"),
}
# These are names of ordinary classes too, so they count only beside their opposite.
PERHAPS_GOOD = {
    *("pass", "passed", "accept", "accepted", "clean", "free", "healthy", "fresh", "perfect"),
    *("io", "gut", "conform", "conforme", "conforming", "compliant"),
}
PERHAPS_FAULTY = {
    *("cracked", "scratched", "stained", "dented", "contaminated", "bent", "break", "burr", "chip"),
    *("chipped", "cut", "dirt", "dirty", "disease", "diseased", "hole", "missing", "rotten", "rust"),
    *("scrap", "spot"),
}
# Capitals and dots that separate no words: iO, n.i.O. and nOK.
ABBREVIATION = re.compile(r"(?<![a-z])(n[._]?)?(i\.?o|ok)(?![a-z])", re.IGNORECASE)
ANSWERS = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "y", "positive", "pos"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", "n", "negative", "neg"), False),
}
RANDOM_ID = re.compile(r"\d[A-Za-z]+\d+[A-Za-z]")
NEGATIONS = ("no", "non", "not", "un", "without")
MASK_WORDS = {
    *("mask", "masks", "gt", "ground", "truth", "groundtruth", "label", "labels", "seg", "segmentation"),
    *("segmentations", "annotation", "annotations"),
}
IMAGE_WORDS = {"image", "images", "img", "imgs"}


@lru_cache(4096)
def words_of(name: str) -> tuple[str, ...]:
    """The words and numbers of `name`, in lower case: "MT_BlowHole2" has mt, blow, hole and 2."""
    return tuple(word.lower() for word in WORD.findall(name))


def says_good(name: str, perhaps: bool = False) -> bool:
    """Whether `name` is like "ok" or "defect_free". With `perhaps`, one like "pass" counts too."""
    return _verdict(name, perhaps) is True


def says_faulty(name: str, perhaps: bool = False) -> bool:
    """Whether `name` is like "NG" or "not_ok". With `perhaps`, one like "hole" counts too."""
    return _verdict(name, perhaps) is False


def are_answers(names: Collection[str]) -> bool:
    """Whether `names` are like "yes" and "no": the two answers to a question that they do not state."""
    return len(names) == 2 and {ANSWERS.get(name.lower()) for name in names} == {True, False}


def are_opposites(names: Collection[str]) -> bool:
    """Whether `names` are two answers, or a name and its negation. Either may be the good one."""
    spelt = {"".join(words_of(name)) for name in names}
    return are_answers(names) or any(spelt == {name, no + name} for name in spelt for no in NEGATIONS)


@lru_cache(4096)
def _verdict(name: str, perhaps: bool) -> bool | None:
    """True for good, False for faulty, and None for a name that says neither or both."""
    good, faulty = (GOOD | PERHAPS_GOOD, FAULTY | PERHAPS_FAULTY) if perhaps else (GOOD, FAULTY)
    spelt = ABBREVIATION.sub(lambda found: re.sub("[._]", "", found[0].lower()), name)
    words, said = ("", *words_of(spelt), ""), set[bool]()
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        if word == "free" and said:
            continue
        # "defects" and "undamaged", but not "kos" and "nook".
        singular = {word.removesuffix("s")} & faulty if len(word) > 3 else set()
        negated = {
            word.removesuffix("free"),
            *(word.removeprefix(each).removesuffix("s") for each in NEGATIONS if word.startswith(each)),
        } - {word, "ok", "ko", "ng"}
        for forms, flipped in (({word, *singular}, before in NEGATIONS or after == "free"), (negated, True)):
            if forms & good or forms & faulty:
                said.add(bool(forms & good) != flipped)
                break
    return said.pop() if len(said) == 1 and not RANDOM_ID.search(name) else None
