"""tutorloop's other packages have common names, and Python takes a user's own module of that name first."""

from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("features", "registry", "streams", "trainer")


class Shadowed(ImportError):
    """Another module has the name of one of tutorloop's packages."""


def check_own_packages() -> None:
    installed = Path(__file__).resolve().parents[1]
    for name in PACKAGES:
        if (found := _place_of(name)) and found.resolve() != installed / name:
            raise Shadowed(
                f"{found} hides tutorloop's own package `{name}`, so tutorloop cannot load."
                f" Rename it, as to my_{found.name}, or work in another folder; then restart Python"
            )


def _place_of(name: str) -> Path | None:
    """The folder or file that `import name` would give. Nothing in it is run."""
    spec = find_spec(name)
    place = next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None
    return Path(place) if place else None
