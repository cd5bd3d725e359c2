"""What operations return."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Role = Literal["member", "owner", "friend"]


@dataclass(frozen=True)
class Info:
    """How far a log has come, verified."""

    size: int
    """The number of the newest record."""
    first: int
    """The number of the oldest that is kept."""
    checkpoint: str
    """The newest checkpoint, as a signed note."""


@dataclass(frozen=True)
class Entry:
    """A user, a group or a log."""

    name: str
    id: str
    kind: str


@dataclass(frozen=True)
class User:
    """A person, a device or a server."""

    name: str
    id: str
    devices: dict[str, str]
    """The label of each, by its key."""
    contact: str | None
    inboxes: list[str]
    forward: list[str]


@dataclass(frozen=True)
class Value:
    """A value that its author signed, and that has not expired."""

    data: bytes
    author: str
    author_id: str
    expires: datetime


@dataclass(frozen=True)
class Provider:
    """A member of a group who has announced an address."""

    address: str
    name: str
    id: str


@dataclass(frozen=True)
class Message:
    """One message. Its sender is by the servers' word."""

    id: str
    sender: str
    to: list[str]
    time: datetime
    returns: str | None
    """The id of the message that it brings back, if it does."""
    body: bytes
