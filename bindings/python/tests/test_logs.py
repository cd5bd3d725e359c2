import array
import itertools
import pickle
import time
from datetime import datetime, timedelta, timezone

import pytest
import vinelog

NOON = datetime(2024, 1, 31, 12, tzinfo=timezone.utc)


def numbers(records):
    return [record.n for record in records]


def test_a_log_is_indexed_and_sliced_as_a_list_is(log):
    assert log and len(log) == 0 and log[:] == [] and list(log) == []
    model = [log.append(str(n)) for n in range(5)]
    assert [log[index].n for index in range(-5, 5)] == model * 2
    ends = [None, -9, -2, 0, 1, 4, 9]
    for cut in itertools.starmap(slice, itertools.product(ends, ends, [None, 2, -1, -3])):
        assert numbers(log[cut]) == model[cut], cut
    assert log.get(1) == log[0] and numbers(reversed(log)) == model[::-1]
    for index in [5, -6, 2**70]:
        with pytest.raises(IndexError):
            log[index]
    with pytest.raises(TypeError):
        log["1"]


def test_what_can_be_a_record(log):
    for data in [b"", "é\0", bytearray(b"\xff"), memoryview(b"abcd")[::2], array.array("H", [1])]:
        log.append(data)
    assert [record.data for record in log] == [b"", b"\xc3\xa9\0", b"\xff", b"ac", b"\1\0"]
    for wrong in [5, 21.5, None, {"a": 1}]:
        with pytest.raises(TypeError, match="json.dumps"):
            log.append(wrong)
    with pytest.raises(vinelog.BadInputError):
        log.append(bytes(2**20 + 1))
    assert len(log) == 5


def test_times_are_exact_and_need_a_zone(log):
    east = timezone(timedelta(hours=5, minutes=30))
    times = [
        datetime(1969, 12, 31, 23, 59, 59, 999_999, timezone.utc),
        NOON.astimezone(east),
        NOON + timedelta(0, 0, 1),
    ]
    for moment in times:
        log.append("", time=moment)
    assert [record.time for record in log] == times
    assert numbers(log.read(since=NOON, until=times[2])) == [2]
    assert numbers(log.read(until=datetime.max.replace(tzinfo=timezone.utc))) == [1, 2, 3]
    for wrong in [NOON.replace(tzinfo=None), NOON.replace(year=3000)]:
        with pytest.raises(vinelog.BadInputError):
            log.append("", time=wrong)


def test_making_a_log_that_exists(client):
    made = client.create("made", meta={"unit": "C"}, keep_for=timedelta(days=1))
    assert client.create("made", exist_ok=True) == made == client.log(made.id)
    assert (made.name, made.public, made.meta) == ("made@main", False, {"unit": "C"})
    for options in [{}, {"exist_ok": True, "public": True}]:
        with pytest.raises(vinelog.NameTakenError, match="made@main exists already"):
            client.create("made", **options)
    assert client.logs("mad*") == [made]
    made.delete()
    with pytest.raises(vinelog.NotFoundError):
        client.log("made")


def test_a_cursor_moves_when_it_is_committed(log):
    with log.writer() as writer:
        acks = [writer.send(str(n)) for n in range(3)]
    assert [ack.result() for ack in acks * 2] == [1, 2, 3] * 2
    with log.read(cursor="mine") as reader:
        next(reader)
        reader.commit()
        next(reader)
    assert numbers(log.read(cursor="mine")) == [2, 3]
    assert numbers(log.read(cursor="mine")) == [2, 3]


def test_a_reader_goes_on_after_a_timeout(log):
    reader = log.follow()
    with pytest.raises(TimeoutError):
        reader.next(0.01)
    log.append("late")
    assert reader.next(timedelta(minutes=1)).text == "late"


def test_and_after_trimmed_records(client):
    log = client.create("trimmed", keep_bytes=100_000)
    with log.writer() as writer:
        for _ in range(30):
            writer.send(bytes(10_000))
    while (first := log.info().first) < 21:
        time.sleep(0.1)
    reader = log.read(1)
    with pytest.raises(vinelog.TrimmedError) as raised:
        next(reader)
    assert pickle.loads(pickle.dumps(raised.value)).missed == range(1, first)
    assert numbers(reader) == numbers(log[:]) == numbers(log[-99:]) == list(range(first, 31))
    with pytest.raises(vinelog.TrimmedError):
        log[0]


def test_a_receipt_proves_one_record_of_one_log(client, log):
    log.append("secret")
    assert vinelog.check_receipt(log.prove(1), log.id) == log[0]
    assert log.verify() == 1
    with pytest.raises(vinelog.VerificationError):
        vinelog.check_receipt(log.prove(1), client.create("another").id)


def test_to_pandas(log):
    assert log.to_pandas().empty
    for seconds, data in enumerate(['{"speed": 61, "n": "theirs"}', "21.5", "on", b"\xff"]):
        log.append(data, time=NOON + timedelta(seconds=seconds))
    frame = log.to_pandas()
    assert list(frame.index) == [record.time for record in log] and list(frame["n"]) == [1, 2, 3, 4]
    columns = {name: list(frame[name].dropna()) for name in frame.columns[2:]}
    assert columns == {"speed": [61], "data.n": ["theirs"], "value": [21.5], "data": ["on", b"\xff"]}


def test_closing_a_client_flushes_and_closes_all(log):
    with vinelog.Client() as client:
        own = client.log(log.id)
        writer, reader, mailbox = own.writer(), own.follow(), client.mailbox()
        writer.send("last")
    assert log[-1].text == "last"
    client.close()
    for use in [client.sync, own.info, lambda: own.append(""), lambda: writer.send(""), reader.next, mailbox.next]:
        with pytest.raises(vinelog.ClosedError):
            use()


def test_a_failure_to_close_does_not_replace_an_exception(log, caplog):
    with pytest.raises(KeyboardInterrupt), vinelog.Client(server="127.0.0.1:1") as offline:
        offline.log(log.id).writer().send("waits")
        raise KeyboardInterrupt
    assert "saved in the journal" in caplog.text
    assert log.append("next") == 2
