"""Uses a server as mail programs do. Arguments: a function, the SMTP and POP3 addresses, the certificate, and files."""

import email
import email.policy
import poplib
import smtplib
import ssl
import subprocess
import sys
from pathlib import Path

FUNCTION, SMTP, POP3, CERTIFICATE, *FILES = sys.argv[1:]
TLS = ssl.create_default_context(cafile=CERTIFICATE)
poplib._MAXLINE = 1 << 20


def connect(kind, address):
    host, port = address.rsplit(":", 1)
    return kind(host, int(port), timeout=60)


def sender():
    smtp = connect(smtplib.SMTP, SMTP)
    smtp.starttls(context=TLS)
    smtp.login("ann@main", "ann secret")
    assert all(smtp.has_extn(name) for name in ["size", "8bitmime", "pipelining"])
    return smtp


def fetch():
    """Takes all of bob's messages, each as its lines."""
    pop = connect(poplib.POP3, POP3)
    assert {"STLS", "UIDL", "TOP"} <= pop.capa().keys()
    pop.stls(TLS)
    pop.user("bob@main")
    pop.pass_("bob secret")
    sizes = [int(line.split()[1]) for line in pop.list()[1]]
    assert pop.stat() == (len(sizes), sum(sizes))
    assert len({line.split()[1] for line in pop.uidl()[1]}) == len(sizes)
    messages = []
    for number, size in enumerate(sizes, 1):
        _, lines, octets = pop.retr(number)
        assert octets == size
        assert pop.top(number, 1)[1] == lines[: lines.index(b"") + 2]
        pop.dele(number)
        messages.append(lines)
    pop.quit()
    return messages


def curl(*args):
    options = ["--silent", "--show-error", "--noproxy", "*", "--ssl-reqd", "--cacert", CERTIFICATE]
    return subprocess.run(["curl", *options, *args], check=True, stdout=subprocess.PIPE).stdout


def round_trip():
    envelope = ["--user", "ann:ann secret", "--mail-from", "ann@main", "--mail-rcpt", "bob@main"]
    for file in FILES:
        sent = Path(file).read_bytes()
        with sender() as smtp:
            smtp.sendmail("ann@main", ["bob@main"], sent)
            smtp.sendmail("ann@main", ["bob@main"], b"".join(line + b"\r\n" for line in sent.splitlines()))
        ways = [[]] if b"\r" in sent else [[], ["--crlf"]]
        for way in ways:
            curl(f"smtp://{SMTP}", *envelope, *way, "--upload-file", file)
        first = curl(f"pop3://{POP3}/1", "--user", "bob:bob secret")
        messages = fetch()
        assert len(messages) == 2 + len(ways) and first.splitlines() == messages[0], file
        for way, (path, received, date, *rest) in enumerate(messages):
            assert path == b"Return-Path: <ann@main>" and received.startswith(b"Received: ") and date.startswith(b"\t")
            assert rest == sent.splitlines(), (file, way, rest[-3:])


def presented():
    expected = (
        "Return-Path Received From To Date Subject Message-ID MIME-Version Content-Type Content-Transfer-Encoding"
    )
    messages = fetch()
    assert len(messages) == len(FILES)
    for file, lines in zip(FILES, messages, strict=True):
        message = email.message_from_string(b"\r\n".join([*lines, b""]).decode(), policy=email.policy.default)
        assert message.keys() == expected.split() and not message.defects, lines
        assert [address.username for address in message["From"].addresses] == ['Zoë "<x>", y']
        assert "\n" not in message["Subject"] and max(map(len, lines)) <= 998
        assert message.get_payload(decode=True) == Path(file).read_bytes(), lines


def from_afar():
    TLS.check_hostname = False
    smtp = connect(smtplib.SMTP, SMTP)
    smtp.ehlo()
    assert not smtp.has_extn("auth") and smtp.docmd("AUTH PLAIN AGFubgBhbm4gc2VjcmV0")[0] == 538
    # What follows STARTTLS in the clear must not count as a command.
    assert smtp.send("STARTTLS\r\nQUIT\r\n") is None and smtp.getreply()[0] == 220
    smtp.sock, smtp.file = TLS.wrap_socket(smtp.sock), None
    assert smtp.ehlo()[0] == 250
    code, reply = smtp.docmd("AUTH PLAIN AGN5QGxhYgBjeUBsYWIgc2VjcmV0")
    assert code == 535 and b"does not hold the registry" in reply

    pop = connect(poplib.POP3, POP3)
    assert "USER" not in pop.capa()
    try:
        pop.user("bob")
        raise AssertionError("USER was taken in the clear")
    except poplib.error_proto as refusal:
        assert b"STLS" in refusal.args[0]
    with sender() as smtp:
        smtp.sendmail("ann@main", ["bob@main", "cy@lab"], "Subject: far\n\naway\n")
    assert [lines[-1] for lines in fetch()] == [b"away"]


{"round_trip": round_trip, "presented": presented, "from_afar": from_afar}[FUNCTION]()
