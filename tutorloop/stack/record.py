"""How other commands find the stack that runs on a home."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from filelock import FileLock, Timeout

from features.contract.errors import UserError
from features.warehouse.home import Home, write_atomically


@dataclass
class StackRecord:
    broker: str
    pid: int = field(default_factory=os.getpid)
    health: dict[str, str] = field(default_factory=dict)
    """Each service's health URL."""
    pages: dict[str, str] = field(default_factory=dict)

    def save(self, home: Home) -> None:
        write_atomically(home.path / "stack.json", json.dumps(asdict(self)).encode())


@contextmanager
def exclusive_role(home: Home, role: str) -> Iterator[None]:
    """Be the only process with this role on the home. The lock ends with the process, however that ends."""
    lock = FileLock(home.folder("locks") / role)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise UserError(
            f"a {role} is already running on {home.path}; stop it first, or set TUTORLOOP_HOME to another folder"
        ) from None
    try:
        yield
    finally:
        lock.release()


def running_stack(home: Home) -> StackRecord | None:
    if not (home.path / "stack.json").exists():
        return None
    try:
        with FileLock(home.folder("locks") / "stack", blocking=False):
            return None
    except Timeout:
        return StackRecord(**json.loads((home.path / "stack.json").read_bytes()))
