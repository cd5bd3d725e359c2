"""The same as speed.py, with nats-py on JetStream at ADDRESS."""

import asyncio
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import nats
from nats.js.api import AckPolicy, ConsumerConfig

PULL_MESSAGES = 5000


async def main(address: str, count: int, pool: bytes) -> None:
    records = [pool[at : at + 128] for at in range(0, len(pool), 128)]
    connection = await nats.connect(address)
    stream = connection.jetstream(publish_async_max_pending=4000)
    await stream.add_stream(name="speed")
    started = time.perf_counter()
    for data in islice(cycle(records), count):
        ack = await stream.publish_async("speed", data)
    await stream.publish_async_completed()
    assert (await ack).seq == count
    written = time.perf_counter()

    consumer = await stream.pull_subscribe("speed", config=ConsumerConfig(ack_policy=AckPolicy.NONE))
    expected, left = cycle(records), count
    while left:
        for message in await consumer.fetch(min(left, PULL_MESSAGES), timeout=30):
            assert message.data == next(expected)
            left -= 1
    print(count / (written - started), count / (time.perf_counter() - written))
    await connection.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]).read_bytes()))
