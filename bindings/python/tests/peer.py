"""Writes lines of `TIME HEX` to a log, or prints it as `N TIME HEX`. It exits as the command would."""

import sys

import pandas
import vinelog

job, name = sys.argv[1:]
try:
    with vinelog.Client() as client:
        log = client.log(name)
        if job == "write":
            with log.writer() as writer:
                for line in sys.stdin:
                    time, data = line.split(" ")
                    writer.send(bytes.fromhex(data), time=pandas.Timestamp(int(time), tz="UTC"))
        else:
            reader = log.read()
            try:
                for record in reader:
                    print(record.n, record.time_ns, record.data.hex())
            except vinelog.VerificationError:
                list(reader)
except vinelog.VerificationError as error:
    print(error, file=sys.stderr)
    sys.exit(3)
except vinelog.JournaledError as error:
    print(error.waiting, "wait:", error, file=sys.stderr)
    sys.exit(7)
