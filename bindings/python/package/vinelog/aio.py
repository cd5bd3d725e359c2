"""The client for asyncio. It has the classes and methods of `vinelog`, and whatever may wait is awaited.

Cancelling the wait for a record loses none. A record whose `append` is cancelled may still be stored.
"""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import AsyncIterator, Coroutine, Generator, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, overload

from . import _client, _log, _native, _registry, _streams
from ._convert import Data, Duration, bytes_of, ns_of, timeout_of
from ._drive import awaiting, run
from ._errors import logged_if
from ._native import Record
from ._types import Message

if TYPE_CHECKING:
    import pandas
    from typing_extensions import Self

__all__ = ["Ack", "Announcement", "Client", "Log", "Mailbox", "Reader", "Registry", "Writer"]

# Sending and reading seldom have to wait, so other tasks are given a turn now and then.
_turns = itertools.cycle([False] * 255 + [True])


class _Context:
    async def close(self) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *raised: object) -> None:
        with logged_if(raised[0] is not None):
            await self.close()


class Client(_client.ClientBase, _Context):
    """One home's way to its network. It connects when it first needs to."""

    async def close(self) -> None:
        """Closes it and all that was opened from it. JournaledError says that records still wait in the journal."""
        await awaiting(_client.close)(self)

    @property
    def registry(self) -> Registry:
        """Users, groups and registries."""
        return Registry(self)

    async def create(
        self,
        name: str,
        *,
        public: bool = False,
        meta: Mapping[str, str] | None = None,
        keep_for: Duration | None = None,
        keep_bytes: int | None = None,
        replicas: int | None = None,
        writer: str | None = None,
        device: str | None = None,
        exist_ok: bool = False,
    ) -> Log:
        """Makes a log. With `exist_ok` it opens one of yours that exists, offline too, unless `public` differs."""
        new = _client.new_log(public, meta, keep_for, keep_bytes, replicas, writer, device, exist_ok)
        return Log(self, await run(self._native.create(name, new)))

    async def log(self, name: str) -> Log:
        """Opens a log by its name or id, offline too if this home has used it."""
        return Log(self, await run(self._native.log(name)))

    async def logs(self, pattern: str = "*", *, owner: str | None = None) -> list[Log]:
        """Your logs that match a pattern, or those of `owner` that you may read."""
        return [Log(self, native) for native in await run(self._native.logs(pattern, owner))]

    async def read(
        self,
        logs: str,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
        owner: str | None = None,
    ) -> Reader:
        """As `Log.read`, for a log or for all that match a pattern."""
        query = _log.query(start, count, since, until, False, cursor, owner)
        return Reader(self, await run(self._native.read(logs, query)))

    async def follow(
        self,
        logs: str,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
        owner: str | None = None,
    ) -> Reader:
        """As `Log.follow`. A pattern also takes in the logs that are made later."""
        query = _log.query(start, count, since, until, True, cursor, owner)
        return Reader(self, await run(self._native.read(logs, query)))

    async def announce(self, group: str, address: str) -> Announcement:
        """Announces this user, a member of the group, at an address, until that or the client is closed."""
        return Announcement(self, await run(self._native.announce(group, address)))

    def mailbox(self, *, follow: bool = False) -> Mailbox:
        """This user's mail, the oldest first. With `follow` it waits for more."""
        return Mailbox(self, follow)

    sync = awaiting(_client.sync)
    share = awaiting(_client.share)
    unshare = awaiting(_client.unshare)
    put = awaiting(_client.put)
    get = awaiting(_client.get)
    remove = awaiting(_client.remove)
    find = awaiting(_client.find)
    send_mail = awaiting(_client.send_mail)
    poll_mail = awaiting(_client.poll_mail)


class Registry(_registry.RegistryBase):
    """Users, groups and registries."""

    user = awaiting(_registry.user)
    join = awaiting(_registry.join)
    lookup = awaiting(_registry.lookup)
    users = awaiting(_registry.users)
    add_user = awaiting(_registry.add_user)
    invite_device = awaiting(_registry.invite_device)
    revoke_device = awaiting(_registry.revoke_device)
    remove_user = awaiting(_registry.remove_user)
    set_profile = awaiting(_registry.set_profile)
    set_password = awaiting(_registry.set_password)
    authenticate = awaiting(_registry.authenticate)
    groups = awaiting(_registry.groups)
    create_group = awaiting(_registry.create_group)
    delete_group = awaiting(_registry.delete_group)
    add_to_group = awaiting(_registry.add_to_group)
    remove_from_group = awaiting(_registry.remove_from_group)
    members = awaiting(_registry.members)
    group_has = awaiting(_registry.group_has)
    registries = awaiting(_registry.registries)
    create_registry = awaiting(_registry.create_registry)


class Log(_log.LogBase):
    """A log whose name and metadata are verified. It is indexed as a list is, so index 0 is record 1."""

    async def writer(self) -> Writer:
        """Opens a writer, which sends many records without waiting for each."""
        return Writer(self._client, await run(self._native.writer()))

    async def read(
        self,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
    ) -> Reader:
        """The records from the number `start` on, where -1 is the newest, or else all that are kept."""
        return Reader(self._client, await run(self._native.read(_log.query(start, count, since, until, False, cursor))))

    async def follow(
        self,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
    ) -> Reader:
        """The same, and then each new one. Without `start` or `since`, it starts after the newest."""
        return Reader(self._client, await run(self._native.read(_log.query(start, count, since, until, True, cursor))))

    async def to_pandas(self, *, since: datetime | None = None, until: datetime | None = None) -> pandas.DataFrame:
        """As `Reader.to_pandas`."""
        return await (await self.read(since=since, until=until)).to_pandas()

    @overload
    def __getitem__(self, index: int) -> Coroutine[Any, Any, Record]: ...
    @overload
    def __getitem__(self, index: slice) -> Coroutine[Any, Any, list[Record]]: ...
    def __getitem__(self, index: int | slice) -> Coroutine[Any, Any, Record | list[Record]]:
        return awaiting(_log.sliced)(self, index) if isinstance(index, slice) else awaiting(_log.at)(self, index)

    # A `for` loop would otherwise ask for each index in turn, for ever.
    __iter__ = None

    async def __aiter__(self) -> AsyncIterator[Record]:
        async with await self.read() as reader:
            async for record in reader:
                yield record

    append = awaiting(_log.append)
    get = awaiting(_log.get)
    info = awaiting(_log.info)
    backlog = awaiting(_log.backlog)
    prove = awaiting(_log.prove)
    verify = awaiting(_log.verify)
    share = awaiting(_log.share)
    unshare = awaiting(_log.unshare)
    readers = awaiting(_log.readers)
    accept_owner = awaiting(_log.accept_owner)
    delete = awaiting(_log.delete)


class _Stream(_streams.Closing, _Context):
    async def close(self) -> None:
        """Closes it. A writer is flushed first, and raises JournaledError if records still wait in the journal."""
        await run(self._closable.close())


class Ack:
    """The outcome of one record that was sent. Await it for the record's number."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Ack) -> None:
        self._native = native

    def __await__(self) -> Generator[Any, None, int]:
        return self.result().__await__()

    async def result(self, timeout: Duration | None = None) -> int:
        """The same, for a limited time."""
        return await run(self._native.result(timeout_of(timeout)))


class Writer(_streams.WriterBase, _Stream):
    """Appends to one log. Records are stored in the order in which they are sent, each once."""

    async def send(self, data: Data, *, time: datetime | None = None) -> Ack:
        """Queues a record, and waits only while the queue is full."""
        if next(_turns):
            await asyncio.sleep(0)
        payload, time_ns = data if type(data) is bytes else bytes_of(data), None if time is None else ns_of(time)
        return Ack(self._native.try_send(payload, time_ns) or await run(self._native.send(payload, time_ns)))

    append = awaiting(_streams.append)
    flush = awaiting(_streams.flush)


class Reader(_streams.ReaderBase, _Stream):
    """Verified records, in their log's order. A failure raises each time that it is asked, and is never the end."""

    def __aiter__(self) -> Reader:
        return self

    async def __anext__(self) -> Record:
        if next(_turns):
            await asyncio.sleep(0)
        item = self._native.next_ready() or await self.next()
        if item is None:
            raise StopAsyncIteration
        return item

    next = awaiting(_streams.next_record)
    commit = awaiting(_streams.commit)
    to_pandas = awaiting(_streams.to_pandas)


class Mailbox(_streams.MailboxBase, _Stream):
    """This user's mail. What is not acknowledged is shown again by the next mailbox."""

    def __aiter__(self) -> Mailbox:
        return self

    async def __anext__(self) -> Message:
        item = await self.next()
        if item is None:
            raise StopAsyncIteration
        return item

    next = awaiting(_streams.next_message)
    acknowledge = awaiting(_streams.acknowledge)


class Announcement(_streams.AnnouncementBase, _Stream):
    """It renews itself until it is closed."""
