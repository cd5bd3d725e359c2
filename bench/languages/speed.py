"""Appends COUNT records in a pipeline and replays them, and prints both rates a second. The records come from FILE."""

import sys
import time
from itertools import cycle, islice
from pathlib import Path

import vinelog


def main(name: str, count: int, pool: bytes) -> None:
    records = [pool[at : at + 128] for at in range(0, len(pool), 128)]
    with vinelog.Client() as client:
        log = client.create(name)
        started = time.perf_counter()
        with log.writer() as writer:
            for data in islice(cycle(records), count):
                ack = writer.send(data)
        assert ack.result() == count
        written = time.perf_counter()
        for record, data in zip(log, islice(cycle(records), count), strict=True):
            assert record.data == data
        print(count / (written - started), count / (time.perf_counter() - written))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).read_bytes())
