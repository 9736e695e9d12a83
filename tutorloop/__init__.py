"""Lets an intelligent tutor learn how to teach. `Workspace` does in Python what the commands do."""

from importlib import import_module
from typing import TYPE_CHECKING

from tutorloop.shadowing import check_own_packages

if TYPE_CHECKING:
    from tutorloop.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        """Loads the API's classes on first use: `tutorloop.client` must import beside a tutor's own features.py."""
        if name[:1].isupper() or name == "__all__":
            check_own_packages()
            if hasattr(api := import_module("tutorloop.api"), name):
                return getattr(api, name)
        raise AttributeError(f"module 'tutorloop' has no attribute {name!r}; the commands are methods of Workspace()")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
