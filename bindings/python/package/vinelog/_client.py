"""A client's operations, for both flavours."""

import logging
import os
import weakref
from collections.abc import Iterable, Mapping
from datetime import datetime

from . import _native
from ._convert import Data, Duration, bytes_of, datetime_of, ms_of, names_of, number_of
from ._drive import Step
from ._errors import Error, JournaledError
from ._streams import Closing
from ._types import Provider, Value


class ClientBase:
    def __init__(self, home: str | os.PathLike[str] | None = None, server: str | None = None) -> None:
        """The defaults are those of the command: VINELOG_HOME, and VINELOG_SERVER or the home's own servers."""
        self._native = _native.Client(None if home is None else os.path.expanduser(home), server)
        self._open: weakref.WeakSet[Closing] = weakref.WeakSet()
        self._announcements: list[Closing] = []


async def close(self: ClientBase) -> None:
    failures = []
    for native in [*(child._closable for child in list(self._open)), self._native]:
        try:
            await Step(native.close())
        except Error as error:
            failures.append(error)
    # Any other error could have the caller append those records again.
    failures.sort(key=lambda error: not isinstance(error, JournaledError))
    for failure in failures[1:]:
        logging.getLogger("vinelog").error("%s", failure)
    if failures:
        raise failures[0]


async def sync(self: ClientBase) -> None:
    """Sends what waits in the home's journals, and gives new readers their keys."""
    await Step(self._native.sync())


def new_log(
    public: bool,
    meta: Mapping[str, str] | None,
    keep_for: Duration | None,
    keep_bytes: int | None,
    replicas: int | None,
    writer: str | None,
    device: str | None,
    exist_ok: bool,
) -> dict[str, object]:
    if not all(isinstance(text, str) for field in (meta or {}).items() for text in field):
        raise TypeError("the keys and values of meta are strings")
    return {
        "public": public,
        "meta": list((meta or {}).items()),
        "keep_seconds": None if keep_for is None else -(-ms_of(keep_for) // 1000),
        "keep_bytes": number_of(keep_bytes, "keep_bytes"),
        "replicas": number_of(replicas, "replicas", most=255),
        "writer": writer,
        "device": device,
        "exist_ok": exist_ok,
    }


async def share(self: ClientBase, logs: str, reader: str) -> None:
    """Lets a user or group read a log, or all of yours that match a pattern, now or later."""
    await Step(self._native.share(logs, reader))


async def unshare(self: ClientBase, logs: str, reader: str) -> list[tuple[str, str]]:
    """Takes that back. Returns each log that the reader can still read, and through whom."""
    return await Step(self._native.unshare(logs, reader))


async def put(self: ClientBase, key: Data, value: Data, ttl: Duration) -> datetime:
    """Puts a value beside any others under a key, and returns when it expires. All users can read it."""
    return datetime_of(await Step(self._native.put(bytes_of(key), bytes_of(value), ms_of(ttl))))


async def get(self: ClientBase, key: Data, *, by: str | None = None) -> list[Value]:
    """The values under a key. Any user can put under any key, so give `by` where it matters who did."""
    found = await Step(self._native.get(bytes_of(key), by))
    return [Value(data, author, author_id, datetime_of(expires)) for data, author, author_id, expires in found]


async def remove(self: ClientBase, key: Data, value: Data) -> None:
    """Removes a value that this user put."""
    await Step(self._native.remove(bytes_of(key), bytes_of(value)))


async def find(self: ClientBase, group: str, key: Data | None = None) -> Provider:
    """The member of a group who is responsible for a key, or else any who has announced an address."""
    return Provider(*await Step(self._native.find(group, None if key is None else bytes_of(key))))


async def send_mail(self: ClientBase, to: str | Iterable[str], body: Data, *, token: str | None = None) -> str:
    """Sends a message, and returns its id. For a week, the same again with the same token adds nothing."""
    return await Step(self._native.send_mail(names_of(to), bytes_of(body), token))


async def poll_mail(self: ClientBase) -> int:
    """How many messages wait."""
    return await Step(self._native.poll_mail())
