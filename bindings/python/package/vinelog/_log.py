"""A log's operations, for both flavours."""

import operator
from collections.abc import Mapping
from datetime import datetime
from types import MappingProxyType

from . import _native
from ._client import ClientBase
from ._convert import Data, bound_of, bytes_of, ns_of, number_of
from ._drive import Step
from ._errors import NoRecordError
from ._native import Record
from ._types import Info

Query = tuple[int | None, int | None, int | None, int | None, bool, str | None, str | None]


class LogBase:
    name: str
    """Its full name."""
    id: str
    """64 hex digits, which are all that one needs to verify it."""
    public: bool
    """Whether its records are unencrypted."""
    meta: Mapping[str, str]
    """The fields that it was made with."""

    def __init__(self, client: ClientBase, native: _native.Log) -> None:
        self._client, self._native = client, native
        self.name, self.id, self.public, meta = native.describe()
        self.meta = MappingProxyType(meta)

    def __repr__(self) -> str:
        return f"<Log {self.name!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LogBase) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)


def query(
    start: int | None,
    count: int | None,
    since: datetime | None,
    until: datetime | None,
    follows: bool,
    cursor: str | None,
    owner: str | None = None,
) -> Query:
    return _signed(start, "start"), number_of(count, "count"), bound_of(since), bound_of(until), follows, cursor, owner


def _signed(number: int | None, name: str) -> int | None:
    return number_of(number, name, least=-(2**63))


async def append(self: LogBase, data: Data, *, time: datetime | None = None) -> int:
    """Appends a record, and returns its number once a majority of the replicas has synced it."""
    return await Step(self._native.append(bytes_of(data), ns_of(time)))


async def get(self: LogBase, n: int) -> Record:
    """The record with a number, from 1. A negative one counts from the end."""
    _signed(n, "n")
    return await Step(self._native.get(n))


async def info(self: LogBase) -> Info:
    """Asks how far the log has come."""
    return Info(*await Step(self._native.info()))


async def at(self: LogBase, index: int) -> Record:
    index, size = operator.index(index), (await info(self)).size
    if not -size <= index < size:
        raise NoRecordError(f"{self.name} has no index {index}: it has {size} records")
    return await get(self, index % size + 1)


async def sliced(self: LogBase, indexes: slice) -> list[Record]:
    known = await info(self)
    numbers = range(1, known.size + 1)[indexes]
    if not numbers:
        return []
    first, last = sorted((numbers[0], numbers[-1]))
    # An open or relative start asks for whatever is kept, as a read does.
    lowest = indexes.start if numbers.step > 0 else indexes.stop
    if lowest is None or lowest < 0:
        first = max(first, known.first)
    if first > last:
        return []
    reader, records = await Step(self._native.read(query(first, last - first + 1, None, None, False, None))), []
    while record := reader.next_ready() or await Step(reader.next()):
        if record.n in numbers:
            records.append(record)
    return records if numbers.step > 0 else records[::-1]


async def backlog(self: LogBase) -> int:
    """How many of its records wait in this home's journal. This asks no server."""
    return await Step(self._native.backlog())


async def prove(self: LogBase, n: int) -> str:
    """A receipt for the record with a number. It opens that record and no other, to anyone who knows the log's id."""
    _signed(n, "n")
    return await Step(self._native.prove(n))


async def verify(self: LogBase) -> int:
    """Verifies every record that is kept, and returns how many those are."""
    return await Step(self._native.verify())


async def share(self: LogBase, reader: str) -> None:
    """Lets a user or group read it."""
    await Step(self._client._native.share(self.id, reader))


async def unshare(self: LogBase, reader: str) -> list[str]:
    """Takes that back, and moves to a new key. Returns those through whom the reader can still read it."""
    return [through for _, through in await Step(self._client._native.unshare(self.id, reader))]


async def readers(self: LogBase) -> list[str]:
    """The users and groups that it is shared with."""
    return await Step(self._native.readers())


async def accept_owner(self: LogBase) -> None:
    """Agrees to write it for another user, who owns it and can read it."""
    await Step(self._native.accept_owner())


async def delete(self: LogBase) -> None:
    """Deletes it and all its records, for good."""
    await Step(self._native.delete())


def check_receipt(receipt: str | bytes, log_id: str) -> Record:
    """The record that a receipt proves. This needs no home and no server."""
    return _native.check_receipt(bytes_of(receipt), log_id)
