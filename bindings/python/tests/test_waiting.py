"""Threads, signals, forks, exits and asyncio."""

import asyncio
import inspect
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import vinelog


def test_other_threads_run_while_one_waits_and_can_close_its_reader(log):
    reader, first = log.follow(), threading.Event()

    def follow():
        assert next(reader).text == "wake"
        first.set()
        next(reader)

    with ThreadPoolExecutor(9) as pool:
        following = pool.submit(follow)
        log.append("wake")
        assert first.wait(60)
        reader.close()
        assert isinstance(following.exception(), vinelog.ClosedError)
        assert sorted(pool.map(log.append, ["x"] * 50)) == list(range(2, 52))


def test_a_signal_interrupts_a_wait_and_the_reader_goes_on(log):
    reader = log.follow()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        next(reader)
    log.append("after")
    assert next(reader).text == "after"


def test_a_writer_that_is_never_closed_is_flushed_at_the_exit(log, python):
    program = python(f"log = vinelog.Client().log('{log.id}'); log.writer().send('a'); w = log.writer(); w.send('b')")
    assert program.communicate() == ("", "")
    assert [record.text for record in log] == ["a", "b"]


def test_a_program_ends_while_a_daemon_thread_follows(log, python):
    reader = f"vinelog.Client().log('{log.id}').follow()"
    program = python(f"import threading; threading.Thread(target=list, args=[{reader}], daemon=True).start()")
    assert (program.communicate(), program.returncode) == (("", ""), 0)


def test_the_child_of_a_fork_needs_a_client_of_its_own(log, python):
    program = python(f"""
import os, sys, warnings
warnings.simplefilter("ignore")
log = vinelog.Client().log('{log.id}')
writer = log.writer()
writer.append("parent")
if not os.fork():
    try:
        log.append("lost")
    except vinelog.ClosedError as error:
        print(error)
    vinelog.Client().log('{log.id}').append("child")
    sys.exit()
print(os.wait()[1])
writer.append("parent")
""")
    out, errors = program.communicate(timeout=60)
    assert "forked" in out and out.endswith("\n0\n") and errors == ""
    assert [record.text for record in log] == ["parent", "child", "parent"]


def test_asyncio_has_the_same_methods():
    for name in vinelog.aio.__all__:
        blocking, awaiting = (
            {
                key: list(inspect.signature(member).parameters)
                for key, member in inspect.getmembers(getattr(module, name), inspect.isfunction)
                if key[0] != "_"
            }
            for module in [vinelog, vinelog.aio]
        )
        assert blocking == awaiting


def test_asyncio_loses_no_record_to_cancelled_reads(log):
    async def write(own):
        async with await own.writer() as writer:
            for _ in range(100):
                await (await writer.send("x"))

    async def main():
        async with vinelog.aio.Client() as client:
            own = await client.log(log.id)
            reader, got = await own.follow(), []
            writing = asyncio.create_task(write(own))
            while len(got) < 100:
                taking = asyncio.ensure_future(anext(reader))
                await asyncio.sleep(0.001)
                taking.cancel()
                await asyncio.wait([taking])
                got += [] if taking.cancelled() else [taking.result().n]
            await writing
            assert got == [record.n async for record in own] == list(range(1, 101))
            assert await own[-2:] == [await own.get(99), await own[-1]]
            with pytest.raises(vinelog.NotFoundError):
                await client.log("nothing")

    asyncio.run(main())


def test_one_asyncio_client_serves_many_tasks_and_loops(log):
    client = vinelog.aio.Client()

    async def main():
        own = await client.log(log.id)
        return await asyncio.gather(*(own.append("x") for _ in range(200)))

    assert sorted(asyncio.run(main()) + asyncio.run(main())) == list(range(1, 401))
    asyncio.run(client.close())


def test_a_signal_handler_can_close_the_client_that_it_interrupted(log, python):
    program = python(f"""
import signal
client = vinelog.Client()
reader = client.log('{log.id}').follow()
signal.signal(signal.SIGALRM, lambda *_: client.close())
signal.setitimer(signal.ITIMER_REAL, 0.1)
next(reader)
""")
    assert "ClosedError: the reader is closed" in program.communicate(timeout=60)[1]


def test_a_forked_child_does_not_keep_a_cursor_that_its_parent_closed(log, python):
    program = python(f"""
import os
log, (waits, ends) = vinelog.Client().log('{log.id}'), os.pipe()
with log.read(cursor="mine"):
    if not os.fork():
        os.close(ends), os.read(waits, 1), os._exit(0)
log.read(cursor="mine")
""")
    program.communicate(timeout=60)
    assert program.returncode == 0


def test_a_busy_asyncio_writer_lets_other_tasks_run(log):
    async def main():
        async with vinelog.aio.Client() as client, await (await client.log(log.id)).writer() as writer:
            other = asyncio.create_task(asyncio.sleep(0))
            for _ in range(1000):
                await writer.send("")
            assert other.done()

    asyncio.run(main())
