"""The operations on users, groups and registries, for both flavours."""

import socket
from datetime import timedelta

from . import _native
from ._client import ClientBase
from ._convert import Duration, ms_of
from ._drive import Step
from ._types import Entry, Role, User

_WEEK = timedelta(days=7)


class RegistryBase:
    def __init__(self, client: ClientBase) -> None:
        self._native = client._native.registry()


async def _entries(call: _native.Call[list[tuple[str, str, str]]]) -> list[Entry]:
    return [Entry(*parts) for parts in await Step(call)]


async def user(self: RegistryBase, name: str | None = None) -> User:
    """The user who has a name or id, or else the one whose device this home is."""
    full_name, user_id, devices, contact, inboxes, forward = await Step(self._native.user(name))
    return User(full_name, user_id, dict(devices), contact, inboxes, forward)


async def join(self: RegistryBase, invite: str, *, name: str | None = None, label: str | None = None) -> str:
    """Makes this home a user's device, and returns the user's name. `name` is for an open registry's invite."""
    return await Step(self._native.join(invite, name, socket.gethostname() if label is None else label))


async def lookup(self: RegistryBase, name: str) -> Entry:
    """The user, group or log that has a name or id."""
    return Entry(*await Step(self._native.lookup(name)))


async def users(self: RegistryBase, registry: str | None = None) -> list[Entry]:
    """The users of one registry, or of all."""
    return await _entries(self._native.users(registry))


async def add_user(self: RegistryBase, name: str, *, valid_for: Duration = _WEEK) -> str:
    """Makes a user, and returns the invite with which their first device joins."""
    return await Step(self._native.add_user(name, ms_of(valid_for)))


async def invite_device(self: RegistryBase, *, valid_for: Duration = _WEEK) -> str:
    """An invite with which another device becomes this same user."""
    return await Step(self._native.invite_device(ms_of(valid_for)))


async def revoke_device(self: RegistryBase, device: str, *, user: str | None = None) -> None:
    """Ends a device, given its label or key. The logs that it wrote are closed, and keys that only it has are lost."""
    await Step(self._native.revoke_device(user, device))


async def remove_user(self: RegistryBase, name: str) -> None:
    """Removes a user, and all their rights."""
    await Step(self._native.remove_user(name))


async def set_profile(
    self: RegistryBase,
    name: str,
    *,
    contact: str | None = None,
    inboxes: list[str] | None = None,
    forward: list[str] | None = None,
) -> None:
    """Changes a user's addresses. None leaves one as it is, and an empty value clears it."""
    await Step(self._native.set_profile(name, contact, inboxes, forward))


async def set_password(self: RegistryBase, password: str, *, user: str | None = None) -> None:
    """Sets a user's password, or else this user's own."""
    await Step(self._native.set_password(user, password))


async def authenticate(self: RegistryBase, user: str, password: str) -> None:
    """Raises NotAllowedError unless that is the user's password."""
    await Step(self._native.authenticate(user, password))


async def groups(self: RegistryBase, registry: str | None = None) -> list[Entry]:
    """The groups of one registry, or of all."""
    return await _entries(self._native.groups(registry))


async def create_group(self: RegistryBase, name: str) -> Entry:
    """Makes a group that this user owns."""
    return Entry(*await Step(self._native.create_group(name)))


async def delete_group(self: RegistryBase, name: str) -> None:
    """Deletes a group, and so ends all that was shared with it."""
    await Step(self._native.delete_group(name))


async def add_to_group(self: RegistryBase, group: str, *names: str, role: Role = "member") -> None:
    """Adds users and groups: all of them, or none. `Client.sync` then gives them their keys."""
    await Step(self._native.add_to_group(group, role, list(names)))


async def remove_from_group(self: RegistryBase, group: str, *names: str, role: Role = "member") -> None:
    """Removes them: all of them, or none."""
    await Step(self._native.remove_from_group(group, role, list(names)))


async def members(self: RegistryBase, group: str, *, role: Role = "member", nested: bool = False) -> list[Entry]:
    """Those on one of its lists. With `nested`, the users in them at any depth."""
    return await _entries(self._native.members(group, role, nested))


async def group_has(self: RegistryBase, group: str, name: str) -> bool:
    """Whether someone is a member, at any depth. Where that cannot be found out, it raises."""
    return await Step(self._native.group_has(group, name))


async def registries(self: RegistryBase) -> list[Entry]:
    """The group in `gv` of each registry."""
    return await _entries(self._native.registries())


async def create_registry(self: RegistryBase, name: str) -> Entry:
    """Makes a registry that this user administers."""
    return Entry(*await Step(self._native.create_registry(name)))
