"""What the package raises and warns."""


class MalcomError(ValueError):
    """Bad input. The message names what is wrong and is fit to show to a user."""


class MalcomWarning(UserWarning):
    """The work went on, but its result should be checked."""


class NotFittedError(MalcomError):
    """A detector was used before `fit`, or asked for verdicts before `calibrate`."""


class UnknownDetectorError(MalcomError):
    """No detector has this name."""


class ScorerError(MalcomError):
    """One detector raised or gave unusable scores. Others can still run."""


class NotApplicableError(ScorerError):
    """A detector needs what this network does not have, such as logits."""


class CannotLocateError(MalcomError):
    """A detector's score cannot be split over the places of an image."""


class DamagedFileError(MalcomError):
    """A saved file is cut off, or holds values that do not fit together."""
