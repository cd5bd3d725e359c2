"""The operations of writers, readers, mailboxes and announcements, for both flavours."""

from __future__ import annotations

import logging
import weakref
from datetime import datetime
from typing import TYPE_CHECKING, Protocol

from . import _native
from ._convert import Data, Duration, bytes_of, datetime_of, ns_of, timeout_of
from ._drive import Step
from ._errors import ClosedError, Error
from ._frames import frame_of
from ._native import Record
from ._types import Message

if TYPE_CHECKING:
    import pandas

    from ._client import ClientBase


class Closable(Protocol):
    def close(self) -> _native.Call[None]: ...


class Closing:
    """What its client closes too."""

    def __init__(self, client: ClientBase, closable: Closable) -> None:
        self._closable = closable
        client._open.add(self)


class WriterBase(Closing):
    def __init__(self, client: ClientBase, native: _native.Writer) -> None:
        super().__init__(client, native)
        self._native = native
        weakref.finalize(self, _close_forgotten, native)


class ReaderBase(Closing):
    def __init__(self, client: ClientBase, native: _native.Reader) -> None:
        super().__init__(client, native)
        self._native = native


class MailboxBase(Closing):
    def __init__(self, client: ClientBase, follow: bool) -> None:
        self._native = client._native.mailbox(follow)
        super().__init__(client, self._native)


class AnnouncementBase(Closing):
    def __init__(self, client: ClientBase, native: _native.Announcement) -> None:
        super().__init__(client, native)
        # It stands until it is closed, whether or not the program keeps it.
        client._announcements.append(self)


def _close_forgotten(native: _native.Writer) -> None:
    """As with a file, what was sent is written when the writer is dropped or the program ends."""
    try:
        native.close().wait()
    except ClosedError:
        pass
    except Error as error:
        logging.getLogger("vinelog").error("a writer was not closed: %s", error)


async def append(self: WriterBase, data: Data, *, time: datetime | None = None) -> int:
    """Sends a record, and returns its number once a majority of the replicas has synced it."""
    ack = await Step(self._native.send(bytes_of(data), ns_of(time)))
    return await Step(ack.result(None))


async def flush(self: WriterBase) -> None:
    """Waits until all that was sent is acknowledged. JournaledError says that it is safe in the journal instead."""
    await Step(self._native.flush())


async def next_record(self: ReaderBase, timeout: Duration | None = None) -> Record | None:
    """The next record, or None at the end. After TimedOutError and TrimmedError the reader can go on."""
    if record := self._native.next_ready():
        return record
    await Step(self._native.ready(timeout_of(timeout)))
    return self._native.next_ready() or await Step(self._native.next())


async def commit(self: ReaderBase) -> None:
    """Saves, durably, that the cursor has dealt with every record so far."""
    await Step(self._native.commit())


async def to_pandas(self: ReaderBase) -> pandas.DataFrame:
    """The remaining records, by time: `log`, `n`, and the fields of JSON objects, or else `value` or `data`."""
    frame_of([])  # Without pandas, this fails before a record is taken.
    records = []
    while record := self._native.next_ready() or await Step(self._native.next()):
        records.append(record)
    return frame_of(records)


async def next_message(self: MailboxBase, timeout: Duration | None = None) -> Message | None:
    """The next message, or None at the end. It stays on the servers until it is acknowledged."""
    await Step(self._native.ready(timeout_of(timeout)))
    parts = await Step(self._native.next())
    if parts is None:
        return None
    message_id, sender, to, time, returns, body = parts
    return Message(message_id, sender, to, datetime_of(time), returns, body)


async def acknowledge(self: MailboxBase, message: Message) -> None:
    """Has the servers delete a message. This home never shows it again."""
    await Step(self._native.acknowledge(message.id))
