# TEMPORARY: the old names of Detector, until their users have moved.
# mypy: ignore-errors
from dataclasses import replace

from malcom.detectors import verdicts
from malcom.detectors.calibrated import fit_scorer
from malcom.detectors.heat import measure_heat_scale

NO_PREPROCESSING = (
    "was fitted on tensors, so it does not know how to prepare image files. Make one that does with "
    "`malcom fit PAIR --out FILE`, or with malcom.open_pair(PAIR).detector(NAME)."
)


class OldNames:
    _heat_scale = None
    compresses = property(lambda s: "lengths" in s.scorer.needs)
    uses_bank = property(lambda s: "patches" in s.scorer.needs)
    scorer_ = property(lambda s: s.calibrated_.scorer)
    locates_from_table = property(lambda s: s.scorer.locates_from_table)
    preprocessing_ = property(lambda s: s.extractor_.preprocessing)
    classes_ = property(lambda s: s.extractor_.classes)
    held_out_scores_ = property(lambda s: s.calibrated_.held_out_scores)
    notes_ = property(
        lambda s: s.calibrated_.notes,
        lambda s, notes: setattr(s, "calibrated_", replace(s.calibrated_, notes=notes)),
    )

    def __setattr__(self, key, value):
        if key == "false_alarm_rate_":
            key, value = "calibrated_", self.calibrated_.at_rate(value)
        object.__setattr__(self, "_heat_scale" if key == "heat_scale_" else key, value)

    def fit_table(self, table, held_out=None):
        self.calibrated_ = fit_scorer(self.scorer, table, held_out, 0.5, seed=self.seed)
        return self

    def calibrate_table(self, table, rate=0.05):
        self.calibrated_ = self.calibrated_.calibrate(table, rate)
        return self

    def split_by_class(self, _):
        self.calibrated_ = self.calibrated_.at_rate(self.false_alarm_rate_, True, self.classes_)
        return self

    def attach(self, extractor):
        matter = vars(self).get("predictions_matter_", extractor.predictions_matter)
        self.extractor_ = replace(extractor, predictions_matter=matter)
        return self

    def fitted_extractor(self):
        return self.extractor_

    def calibration(self):
        return self.calibrated_.held_out

    def score_table(self, table):
        return self.calibrated_.score(table)

    def p_value_table(self, table):
        return self.calibrated_.judge(table)["p_value"]

    def explain_table(self, row):
        return self.calibrated_.explain(row)

    def locate_table(self, table, maps=None):
        return self.calibrated_.locate(table, maps or {}, self.extractor_.image_size)

    def locates(self):
        return self.calibrated_.scorer.locates()

    def check_locates(self):
        self.calibrated_.check_locates()

    def was_fitted_on(self, table):
        return self.calibrated_.was_fitted_on(table)

    def drift_of(self, *columns):
        return self.calibrated_.drift(*columns, self.extractor_.shown_classes)

    def verdicts(self, images, table):
        return verdicts.file_verdicts(self.extractor_, self.calibrated_, images, table)

    def measure_heat_scale(self, normal):
        return measure_heat_scale(self.extractor_, self.calibrated_, normal, self.seed)
