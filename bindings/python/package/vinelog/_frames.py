"""Records as a pandas table."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from ._native import Record

if TYPE_CHECKING:
    import pandas

_OWN_COLUMNS = ("time", "log", "n", "data")


def frame_of(records: list[Record]) -> pandas.DataFrame:
    try:
        import pandas
    except ImportError:
        raise ImportError("to_pandas() needs pandas, which is not installed") from None

    times = pandas.to_datetime([record.time_ns for record in records], unit="ns", utc=True).rename("time")
    rows = [{"log": record.log, "n": record.n, **_fields(record.data)} for record in records]
    return pandas.DataFrame(rows, index=times, columns=None if rows else ["log", "n"])


def _fields(data: bytes) -> dict[str, object]:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return {"data": data}
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {"data": text}
    if isinstance(value, dict):
        # A field that is named like a column of ours, or like what that is renamed to, gets out of the way.
        return {f"data.{key}" if key.replace("data.", "") in _OWN_COLUMNS else key: item for key, item in value.items()}
    return {"value": value} if type(value) in (int, float) else {"data": text}
