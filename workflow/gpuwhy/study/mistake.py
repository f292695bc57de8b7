"""A mistake in a study's settings, and where it is."""

Where = tuple[str | int, ...]  # the place of a value in the study file


class Mistake(Exception):
    """`resolve` turns it into the error that the user sees."""

    def __init__(self, where: Where, message: str) -> None:
        self.where, self.message = where, message
