"""Signed, encrypted logs on servers that nobody has to trust. `vinelog.aio` has the same for asyncio."""

from . import _native, aio
from ._blocking import Ack, Announcement, Client, Log, Mailbox, Reader, Registry, Writer
from ._errors import (
    BadInputError,
    ClosedError,
    Error,
    JournaledError,
    NameTakenError,
    NoRecordError,
    NotAllowedError,
    NotFoundError,
    TimedOutError,
    TrimmedError,
    TryLaterError,
    UnknownOutcomeError,
    VerificationError,
)
from ._log import check_receipt
from ._native import Record
from ._types import Entry, Info, Message, Provider, User, Value

__version__ = _native.VERSION
__all__ = [
    "Ack",
    "Announcement",
    "BadInputError",
    "Client",
    "ClosedError",
    "Entry",
    "Error",
    "Info",
    "JournaledError",
    "Log",
    "Mailbox",
    "Message",
    "NameTakenError",
    "NoRecordError",
    "NotAllowedError",
    "NotFoundError",
    "Provider",
    "Reader",
    "Record",
    "Registry",
    "TimedOutError",
    "TrimmedError",
    "TryLaterError",
    "UnknownOutcomeError",
    "User",
    "Value",
    "VerificationError",
    "Writer",
    "aio",
    "check_receipt",
]
