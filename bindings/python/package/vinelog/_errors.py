"""One exception for each kind of error. Each message gives the cause, and often what to do."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Any failure of Vinelog."""


class BadInputError(Error, ValueError):
    """An argument is malformed or past a limit."""


class VerificationError(Error):
    """A server sent what the writer did not sign: the log is altered, rolled back or forked."""


class NotFoundError(Error, LookupError):
    """There is no such log, record, user or group."""


class NoRecordError(NotFoundError, IndexError):
    """An index is past the end of a log."""


class TrimmedError(Error):
    """Records were trimmed before they were read. A reader can go on after this."""

    missed: range
    """Their numbers."""


class NotAllowedError(Error):
    """This home lacks the right, or a password is wrong."""


class NameTakenError(Error):
    """Another user, group or log has the name."""


class TryLaterError(Error):
    """Nothing was done: no server answers, or you are over your share."""


class JournaledError(Error):
    """Records are safe in the journal, and not yet acknowledged. Do not append them again."""

    waiting: int
    """How many."""


class UnknownOutcomeError(Error):
    """It was sent, and no answer came."""


class TimedOutError(Error, TimeoutError):
    """Nothing came in the time that was given. Ask again."""


class ClosedError(Error, ValueError):
    """The object is closed, or was opened before a fork."""


_BY_STATUS: dict[int, type[Error]] = {
    2: BadInputError,
    3: VerificationError,
    4: NotFoundError,
    5: NotAllowedError,
    6: TryLaterError,
    7: JournaledError,
    8: UnknownOutcomeError,
    9: TrimmedError,
    10: NameTakenError,
    11: TimedOutError,
    12: ClosedError,
}


def of_fault(status: int, message: str, numbers: tuple[int, int]) -> Error:
    error = _BY_STATUS.get(status, Error)(message)
    if isinstance(error, JournaledError):
        error.waiting = numbers[0]
    elif isinstance(error, TrimmedError):
        error.missed = range(numbers[0], numbers[1] + 1)
    return error


@contextmanager
def logged_if(is_unwinding: bool) -> Iterator[None]:
    """A failure to close must not take the place of an exception that is on its way, such as KeyboardInterrupt."""
    try:
        yield
    except Error as error:
        if not is_unwinding:
            raise
        logging.getLogger("vinelog").error("%s", error)
