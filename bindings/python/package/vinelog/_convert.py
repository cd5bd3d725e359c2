"""From Python's values to those of the native part, and back."""

import operator
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import SupportsFloat

from ._errors import BadInputError

Data = bytes | bytearray | memoryview | str
"""A string is stored as UTF-8."""

Duration = timedelta | float
"""A number is in seconds."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_LIMIT = 2**63


def bytes_of(data: Data) -> bytes:
    if isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    try:
        return memoryview(data).tobytes()
    except TypeError:
        kind = type(data).__name__
        raise TypeError(f"give bytes or a string, not {kind}; str() or json.dumps() makes one") from None


def ns_of(time: datetime | None) -> int | None:
    """For a record's own time."""
    ns = bound_of(time)
    if ns is not None and abs(ns) >= _LIMIT - 1:
        raise BadInputError(f"{time} is not between the years 1678 and 2261")
    return ns


def bound_of(time: datetime | None) -> int | None:
    """For the end of a range, which may lie beyond any record's time."""
    if time is None:
        return None
    if not isinstance(time, datetime):
        raise TypeError(f"a time is a datetime, not {type(time).__name__}")
    if time.utcoffset() is None:
        raise BadInputError(f"{time} has no zone\nhint: give it a tzinfo, or call astimezone() if it is local")
    # A pandas Timestamp has more digits.
    ns = (time - _EPOCH) // _MICROSECOND * 1000 + int(getattr(time, "nanosecond", 0))
    return max(-_LIMIT, min(ns, _LIMIT - 1))


def datetime_of(ns: int) -> datetime:
    return _EPOCH + ns // 1000 * _MICROSECOND


def ms_of(duration: Duration) -> int:
    seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(seconds, SupportsFloat):
        raise TypeError(f"a duration is a timedelta or seconds, not {type(duration).__name__}")
    if not seconds >= 0:
        raise BadInputError(f"a duration cannot be {duration}")
    return round(min(seconds * 1000, _LIMIT))


def timeout_of(timeout: Duration | None) -> int | None:
    return None if timeout is None else ms_of(timeout)


def number_of(number: int | None, name: str, *, least: int = 0, most: int = _LIMIT - 1) -> int | None:
    if number is not None and not least <= operator.index(number) <= most:
        raise BadInputError(f"{name} cannot be {number}")
    return number


def names_of(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
