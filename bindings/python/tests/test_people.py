import contextlib
from datetime import datetime, timedelta, timezone

import pytest
import vinelog


@pytest.fixture
def guest(client, tmp_path):
    with vinelog.Client(tmp_path) as guest:
        guest.name = guest.registry.join(client.registry.add_user(tmp_path.name), label="phone")
        yield guest


def test_sharing(client, guest, log):
    log.append("one")
    with pytest.raises(vinelog.NotAllowedError):
        guest.log(log.id)[0]
    client.registry.create_group("readers")
    client.registry.add_to_group("readers", guest.name)
    log.share("readers")
    log.share(guest.name)
    assert guest.log(log.name)[0].text == "one" and set(log.readers()) >= {"readers@main", guest.name}
    assert log.unshare(guest.name) == ["readers@main"]
    assert client.unshare(log.name, "readers") == []
    with pytest.raises(vinelog.NotAllowedError):
        guest.log(log.id)[0]


def test_writing_for_another(client, guest):
    made = client.create("meter", writer=guest.name)
    guest.log("meter").accept_owner()
    guest.log("meter").append("7")
    assert made[-1].json() == 7


def test_the_registry(client, guest):
    registry = client.registry
    assert list(guest.registry.user().devices.values()) == ["phone"]
    assert registry.lookup(guest.name) in registry.users()
    guest.registry.set_password("a long secret")
    registry.authenticate(guest.name, "a long secret")
    with pytest.raises(vinelog.NotAllowedError):
        registry.authenticate(guest.name, "a guess")
    registry.set_profile(guest.name, contact="room 7")
    assert registry.user(guest.name).contact == "room 7"

    outer, inner = registry.create_group("outer"), registry.create_group("inner")
    registry.add_to_group("outer", "inner")
    registry.add_to_group("inner", guest.name)
    assert registry.members("outer") == [inner] and outer in registry.groups()
    assert [member.name for member in registry.members("outer", nested=True)] == [guest.name]
    assert registry.group_has("outer", guest.name)
    registry.remove_from_group("outer", "inner")
    assert not registry.group_has("outer", guest.name)
    with pytest.raises(vinelog.BadInputError, match="no role"):
        registry.members("outer", role="boss")
    registry.delete_group("outer")
    registry.remove_user(guest.name)
    for name in ["outer", guest.name]:
        with pytest.raises(vinelog.NotFoundError):
            registry.lookup(name)
    assert registry.create_registry("lab") in registry.registries()


def test_devices(guest, tmp_path_factory):
    with vinelog.Client(tmp_path_factory.mktemp("laptop")) as laptop:
        assert laptop.registry.join(guest.registry.invite_device(), label="laptop") == guest.name
    guest.registry.revoke_device("laptop")
    assert list(guest.registry.user().devices.values()) == ["phone"]


def test_values(client, guest):
    expires = client.put(b"\xff", b"\0", timedelta(hours=1))
    assert abs(expires - datetime.now(timezone.utc) - timedelta(hours=1)) < timedelta(minutes=5)
    guest.put(b"\xff", "theirs", 60)
    assert [(value.data, value.expires) for value in guest.get(b"\xff", by="admin")] == [(b"\0", expires)]
    client.remove(b"\xff", b"\0")
    assert [value.author for value in client.get(b"\xff")] == [guest.name]
    for ttl in [-1, float("nan"), float("inf"), timedelta(days=8)]:
        with pytest.raises(vinelog.BadInputError):
            client.put("key", "value", ttl)


def test_services(client, guest):
    client.registry.create_group("printers")
    client.registry.add_to_group("printers", guest.name)
    with guest.announce("printers", "10.0.0.7:631"):
        assert client.find("printers", "job").address == "10.0.0.7:631"
    with pytest.raises(vinelog.NotFoundError):
        client.find("printers")


def test_mail_stays_until_it_is_acknowledged(client, guest):
    sent = client.send_mail([guest.name], b"\0hot", token="once")
    assert client.send_mail(guest.name, b"\0hot", token="once") == sent
    with guest.mailbox(follow=True) as mailbox:
        first = next(mailbox)
    assert (first.id, first.sender, first.to, first.body) == (sent, "admin@main", [guest.name], b"\0hot")
    assert guest.poll_mail() == 1
    with guest.mailbox() as mailbox:
        assert next(mailbox) == first
        mailbox.acknowledge(first)
    assert list(guest.mailbox()) == []


def test_two_mailboxes_of_one_home_never_get_the_same_message(client, guest):
    for body in "abc":
        client.send_mail(guest.name, body)
    first, second = guest.mailbox(), guest.mailbox()
    while True:
        with contextlib.suppress(vinelog.TimedOutError):
            first.acknowledge(first.next(0))
            break
    with pytest.raises(vinelog.TimedOutError):
        second.next(0.5)
    for message in first:
        first.acknowledge(message)
    assert list(second) == []
