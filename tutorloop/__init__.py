"""Lets an intelligent tutor learn how to teach. `Workspace` does in Python what the commands do."""

from typing import TYPE_CHECKING

from tutorloop.shadowing import check_own_packages

if TYPE_CHECKING:
    from tutorloop.api import (
        Assignment,
        Evaluation,
        Explanation,
        Export,
        Import,
        NotPromoted,
        PowerPlan,
        Promotion,
        Report,
        Result,
        Rollback,
        Status,
        Training,
        UserError,
        Workspace,
    )

__all__ = [
    "Assignment",
    "Evaluation",
    "Explanation",
    "Export",
    "Import",
    "NotPromoted",
    "PowerPlan",
    "Promotion",
    "Report",
    "Result",
    "Rollback",
    "Status",
    "Training",
    "UserError",
    "Workspace",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loads the API on first use: `tutorloop.client` must import even beside a tutor's own features.py."""
        if name not in __all__:
            raise AttributeError(f"module 'tutorloop' has no attribute {name!r}")
        check_own_packages()
        from tutorloop import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return __all__
