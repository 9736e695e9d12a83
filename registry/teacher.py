"""What a worker does, in process and without Kafka: for simulations, tests and notebooks."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import json

from features.contract.errors import UserError
from features.contract.events import validate
from features.contract.study import Study
from features.fold import Fold
from registry.policy import Policy
from registry.serving.decide import answer
from registry.serving.deployment import Deployment, ServedModel, mismatch


class Teacher:
    """Teaches one study. `policies` maps an alias, such as `champion`, to a policy; they count as version 1, 2, ..."""

    def __init__(self, study: Study, policies: Mapping[str, Policy] | None = None) -> None:
        models = {}
        for version, (alias, policy) in enumerate((policies or {}).items(), start=1):
            if fault := mismatch(policy, study):
                raise UserError(f"{alias} cannot serve the study {study.name}: {fault}")
            models[alias] = ServedModel(study.name, version, policy)
        self.deployment = Deployment(study, models)
        self.fold = Fold(lambda name: study, answering=True)

    def send(self, events: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """Apply the events and return the replies to the requests among them. Their records collect in `fold`."""
        for event in events:
            self.fold.apply(validate({"study": self.deployment.study.name} | event))
        return [json.decode(reply) for _, reply in answer(self.fold, lambda name: self.deployment)]
