"""Stored JSON as typed records."""

from typing import Any, TypeVar

import msgspec
import numpy as np

Record = TypeVar("Record")


def as_record(kind: type[Record], entries: object) -> Record:
    """A dataclass from parsed JSON, by the types of its fields. Arrays may be nested lists, which give doubles.

    Raises `ValueError`, which names the entry that is missing or wrong.
    """
    try:
        return msgspec.convert(entries, kind, dec_hook=_array)
    except msgspec.ValidationError as error:  # it is no ValueError in older releases
        raise ValueError(str(error)) from None


def _array(kind: type, value: Any) -> Any:
    """Arrays are the only fields of our records that msgspec does not know."""
    return value if isinstance(value, np.ndarray) else np.array(value, float)
