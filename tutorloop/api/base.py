"""What all of a workspace's methods share."""

import logging
import os
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from features.contract.study import Study
    from features.logs.readers.inputs import File
    from features.warehouse import Warehouse
    from registry.store import Registry

PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = "PathLike | pl.DataFrame | pl.LazyFrame | pd.DataFrame"


class WorkspaceBase:
    def __init__(self, home: PathLike | None = None, *, say: Callable[[str], None] | None = None) -> None:
        """`home` defaults to TUTORLOOP_HOME, else ./.tutorloop. `say` is told each step; by default, the log is."""
        from tutorloop.settings import load_settings

        self._settings = load_settings(None if home is None else Path(home))
        self._say = say or logging.getLogger("tutorloop").info

    def __repr__(self) -> str:
        return f"Workspace({str(self.home)!r})"

    @property
    def home(self) -> Path:
        return self._settings.home.path

    def _study(self, study: PathLike) -> "Study":
        return self._settings.home.resolve(os.fspath(study))

    def _warehouse(self) -> "Warehouse":
        from features.warehouse import Warehouse

        return Warehouse(self._settings.home)

    @cached_property
    def _registry(self) -> "Registry":
        from registry.store import Registry

        return Registry(self._settings.tracking_uri)


def as_file(data: Data, name: str) -> "File":
    """`name` is what messages call a frame."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser()
    from features.logs.readers.data_frames import frame_as_file

    return frame_as_file(data, name)


def listed(names: Iterable[int | str] | int | str) -> list[str]:
    """One name is not a list of its letters."""
    return [str(name) for name in ([names] if isinstance(names, int | str) else names)]
