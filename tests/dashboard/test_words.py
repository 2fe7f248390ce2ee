from malcom_dashboard import words


def test_titles_that_differ_only_in_the_middle_stay_apart():
    titles = [f"resnet50_finetuned_{a}_energy_without_{b}_augmentation_final" for a in "xy" for b in "12"]
    short = words.told_apart([*titles, "MALCOM"])
    assert len(set(short)) == 5 and short[-1] == "MALCOM" and max(map(len, short)) <= 40
