"""The error that ends a scan, and its wording for users."""

import contextlib
from collections.abc import Iterator

LONGEST_MESSAGE = 2000  # a message may quote what a peer sent


class ScanError(ValueError):
    """The input cannot be processed. The message names the cause."""


def describe(error: BaseException) -> str:
    """One line for the user: the message of an expected error, or the kind and message of any other."""
    expected = isinstance(error, (ValueError, OSError)) and str(error)
    return one_line(str(error) if expected else f"{type(error).__name__}: {error}")


def one_line(text: str) -> str:
    """A message of bounded length, fit for a terminal."""
    return " ".join(printable(text[:LONGEST_MESSAGE]).split())


def printable(text: str) -> str:
    """Text without the control characters that neither a terminal nor XML should get."""
    return "".join(character if character.isprintable() else " " for character in text)


@contextlib.contextmanager
def reading(name: object) -> Iterator[None]:
    """Name the file in any error that a library raises over it. Damaged files raise errors of every kind."""
    try:
        yield
    except ScanError:
        raise
    except Exception as error:
        raise ScanError(f"{name} cannot be read: {describe(error)}") from None
