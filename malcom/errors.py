"""What the package raises and warns."""


class MalcomError(ValueError):
    """Bad input. The message names what is wrong and is fit to show to a user."""


class MalcomWarning(UserWarning):
    """The work went on, but its result deserves a second look."""
