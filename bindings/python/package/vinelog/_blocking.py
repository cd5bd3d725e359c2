"""The client whose methods wait. They release the GIL meanwhile, and Ctrl-C interrupts them."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, overload

from . import _client, _log, _native, _registry, _streams
from ._convert import Data, Duration, bytes_of, ns_of, timeout_of
from ._drive import blocking
from ._errors import logged_if
from ._native import Record
from ._types import Message

if TYPE_CHECKING:
    import pandas
    from typing_extensions import Self


class _Context:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        with logged_if(raised[0] is not None):
            self.close()


class Client(_client.ClientBase, _Context):
    """One home's way to its network. It connects when it first needs to. Any number of threads may share it."""

    def close(self) -> None:
        """Closes it and all that was opened from it. JournaledError says that records still wait in the journal."""
        blocking(_client.close)(self)

    @property
    def registry(self) -> Registry:
        """Users, groups and registries."""
        return Registry(self)

    def create(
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
        return Log(self, self._native.create(name, new).wait())

    def log(self, name: str) -> Log:
        """Opens a log by its name or id, offline too if this home has used it."""
        return Log(self, self._native.log(name).wait())

    def logs(self, pattern: str = "*", *, owner: str | None = None) -> list[Log]:
        """Your logs that match a pattern, or those of `owner` that you may read."""
        return [Log(self, native) for native in self._native.logs(pattern, owner).wait()]

    def read(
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
        return Reader(self, self._native.read(logs, query).wait())

    def follow(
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
        return Reader(self, self._native.read(logs, query).wait())

    def announce(self, group: str, address: str) -> Announcement:
        """Announces this user, a member of the group, at an address, until that or the client is closed."""
        return Announcement(self, self._native.announce(group, address).wait())

    def mailbox(self, *, follow: bool = False) -> Mailbox:
        """This user's mail, the oldest first. With `follow` it waits for more."""
        return Mailbox(self, follow)

    sync = blocking(_client.sync)
    share = blocking(_client.share)
    unshare = blocking(_client.unshare)
    put = blocking(_client.put)
    get = blocking(_client.get)
    remove = blocking(_client.remove)
    find = blocking(_client.find)
    send_mail = blocking(_client.send_mail)
    poll_mail = blocking(_client.poll_mail)


class Registry(_registry.RegistryBase):
    """Users, groups and registries."""

    user = blocking(_registry.user)
    join = blocking(_registry.join)
    lookup = blocking(_registry.lookup)
    users = blocking(_registry.users)
    add_user = blocking(_registry.add_user)
    invite_device = blocking(_registry.invite_device)
    revoke_device = blocking(_registry.revoke_device)
    remove_user = blocking(_registry.remove_user)
    set_profile = blocking(_registry.set_profile)
    set_password = blocking(_registry.set_password)
    authenticate = blocking(_registry.authenticate)
    groups = blocking(_registry.groups)
    create_group = blocking(_registry.create_group)
    delete_group = blocking(_registry.delete_group)
    add_to_group = blocking(_registry.add_to_group)
    remove_from_group = blocking(_registry.remove_from_group)
    members = blocking(_registry.members)
    group_has = blocking(_registry.group_has)
    registries = blocking(_registry.registries)
    create_registry = blocking(_registry.create_registry)


class Log(_log.LogBase):
    """A log whose name and metadata are verified. It is indexed as a list is, so index 0 is record 1."""

    def writer(self) -> Writer:
        """Opens a writer, which sends many records without waiting for each."""
        return Writer(self._client, self._native.writer().wait())

    def read(
        self,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
    ) -> Reader:
        """The records from the number `start` on, where -1 is the newest, or else all that are kept."""
        return Reader(self._client, self._native.read(_log.query(start, count, since, until, False, cursor)).wait())

    def follow(
        self,
        start: int | None = None,
        count: int | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        cursor: str | None = None,
    ) -> Reader:
        """The same, and then each new one. Without `start` or `since`, it starts after the newest."""
        return Reader(self._client, self._native.read(_log.query(start, count, since, until, True, cursor)).wait())

    def to_pandas(self, *, since: datetime | None = None, until: datetime | None = None) -> pandas.DataFrame:
        """As `Reader.to_pandas`."""
        return self.read(since=since, until=until).to_pandas()

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> list[Record]: ...
    def __getitem__(self, index: int | slice) -> Record | list[Record]:
        return blocking(_log.sliced)(self, index) if isinstance(index, slice) else blocking(_log.at)(self, index)

    def __iter__(self) -> Reader:
        return self.read()

    def __len__(self) -> int:
        return self.info().size

    def __bool__(self) -> bool:
        return True

    append = blocking(_log.append)
    get = blocking(_log.get)
    info = blocking(_log.info)
    backlog = blocking(_log.backlog)
    prove = blocking(_log.prove)
    verify = blocking(_log.verify)
    share = blocking(_log.share)
    unshare = blocking(_log.unshare)
    readers = blocking(_log.readers)
    accept_owner = blocking(_log.accept_owner)
    delete = blocking(_log.delete)


class _Stream(_streams.Closing, _Context):
    def close(self) -> None:
        """Closes it. A writer is flushed first, and raises JournaledError if records still wait in the journal."""
        self._closable.close().wait()


class Ack:
    """The outcome of one record that was sent."""

    __slots__ = ("_native",)

    def __init__(self, native: _native.Ack) -> None:
        self._native = native

    def result(self, timeout: Duration | None = None) -> int:
        """Waits as `append` does, and returns the record's number."""
        return self._native.result(timeout_of(timeout)).wait()


class Writer(_streams.WriterBase, _Stream):
    """Appends to one log. Records are stored in the order in which they are sent, each once."""

    def send(self, data: Data, *, time: datetime | None = None) -> Ack:
        """Queues a record, and waits only while the queue is full."""
        payload, time_ns = data if type(data) is bytes else bytes_of(data), None if time is None else ns_of(time)
        return Ack(self._native.try_send(payload, time_ns) or self._native.send(payload, time_ns).wait())

    append = blocking(_streams.append)
    flush = blocking(_streams.flush)


class Reader(_streams.ReaderBase, _Stream):
    """Verified records, in their log's order. A failure raises each time that it is asked, and is never the end."""

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> Record:
        item = self._native.next_ready() or self.next()
        if item is None:
            raise StopIteration
        return item

    next = blocking(_streams.next_record)
    commit = blocking(_streams.commit)
    to_pandas = blocking(_streams.to_pandas)


class Mailbox(_streams.MailboxBase, _Stream):
    """This user's mail. What is not acknowledged is shown again by the next mailbox."""

    def __iter__(self) -> Mailbox:
        return self

    def __next__(self) -> Message:
        item = self.next()
        if item is None:
            raise StopIteration
        return item

    next = blocking(_streams.next_message)
    acknowledge = blocking(_streams.acknowledge)


class Announcement(_streams.AnnouncementBase, _Stream):
    """It renews itself until it is closed."""
