"""Running an operation in either flavour.

Each is written once, as a coroutine that awaits `Step(call)`. `blocking` makes a plain method of it, which waits for
each call, and `awaiting` one for asyncio.
"""

import asyncio
import functools
import itertools
import weakref
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, ParamSpec, TypeVar, cast

from . import _native
from ._errors import Error

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Step(Generic[_T]):
    def __init__(self, call: _native.Call[_T]) -> None:
        self._call = call

    def __await__(self) -> Generator[Any, Any, _T]:
        return cast(_T, (yield self._call))


def blocking(operation: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, _T]:
    @functools.wraps(operation)
    def method(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        steps = operation(*args, **kwargs)
        try:
            call = steps.send(None)
            while True:
                try:
                    result = call.wait()
                except Error as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(result)
        except StopIteration as end:
            return cast(_T, end.value)
        finally:
            steps.close()

    return method


def awaiting(operation: Callable[_P, Coroutine[Any, Any, _T]]) -> Callable[_P, Coroutine[Any, Any, _T]]:
    @functools.wraps(operation)
    async def method(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        steps = operation(*args, **kwargs)
        try:
            call = steps.send(None)
            while True:
                try:
                    result = await run(call)
                except Error as error:
                    call = steps.throw(error)
                else:
                    call = steps.send(result)
        except StopIteration as end:
            return cast(_T, end.value)
        finally:
            steps.close()

    return method


class _Waker:
    """Wakes the calls of one event loop."""

    def __init__(self) -> None:
        self.bell = _native.Bell()
        self.keys = itertools.count(1)
        self.waiting: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for key in self.bell.take():
            woken = self.waiting.get(key)
            if woken and not woken.done():
                woken.set_result(None)


_wakers: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waker] = weakref.WeakKeyDictionary()


async def run(call: _native.Call[_T]) -> _T:
    loop = asyncio.get_running_loop()
    waker = _wakers.get(loop)
    if waker is None:
        waker = _wakers[loop] = _Waker()
        loop.add_reader(waker.bell.fileno(), waker.wake)
    key = next(waker.keys)
    try:
        while (ended := call.poll(waker.bell, key)) is None:
            waker.waiting[key] = loop.create_future()
            await waker.waiting[key]
        return ended[0]
    finally:
        waker.waiting.pop(key, None)
        call.cancel()
