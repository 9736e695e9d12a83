"""The gate between a version and real students."""

from datetime import UTC, datetime

from features.contract.errors import UserError
from features.contract.study import Study
from registry.serving.deployment import CHAMPION
from registry.store import Registry
from trainer.evidence.record import Evidence


class Unproven(UserError):
    """The version has neither a `better` verdict nor a reason to override that."""


def promote_version(
    registry: Registry, study: Study, version: int, evidence: Evidence | None, override: str | None = None
) -> None:
    """Move `champion` on a `better` verdict or a stated reason, and tag the version with which it was."""
    verdict, reason = evidence.verdict if evidence else "insufficient_evidence", (override or "").strip()
    if verdict != "better" and not reason:
        raise Unproven(
            f"{study.name} version {version} was not promoted: the verdict is {verdict}. To gather evidence, set"
            " serving.challenger_share in the study file; serving.shadow logs its choices without showing them."
            ' To promote it anyway, give --override "the reason"'
        )
    tags = {"promoted_at": datetime.now(UTC).isoformat(timespec="seconds"), "promoted_with": verdict}
    registry.set_tags(study.name, version, tags | ({"override_reason": reason} if reason else {}))
    registry.set_alias(study.name, CHAMPION, version)
