"""Model versions: training, evaluation, promotion and rollback."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from features.contract.errors import UserError
from tutorloop.api.base import PathLike, WorkspaceBase
from tutorloop.api.results import Result
from tutorloop.api.verdicts import Evaluation, NotPromoted, Promotion, Rollback, Training, training_text

if TYPE_CHECKING:
    from features.contract.study import Study
    from registry.policy import Policy
    from trainer.learner import Learner

RANDOM = "random"


class ModelMethods(WorkspaceBase):
    def train(
        self,
        *,
        study: PathLike = "default",
        recipe: str | None = None,
        seed: int | None = None,
        device: str | None = None,
        settings: Mapping[str, Any] | None = None,
        learner: "Learner | None" = None,
    ) -> Training:
        """Learn a policy from the students who have finished, and register it as the challenger.

        `settings` changes any other, as in `{"dqn.k": 3}`. A `learner` of your own stands in for the recipe's.
        """
        from trainer.settings import train_settings

        chosen, changes = self._study(study), _changes(settings, recipe=recipe, seed=seed, device=device)
        train_settings(chosen.training, changes)  # a wrong setting is named before MLflow has loaded

        from trainer import pipeline
        from tutorloop.progress import show_progress

        with show_progress() as progress:
            run = pipeline.train(self._warehouse(), self._registry, chosen, changes, progress, learner=learner)
        return Training(run.study, run.version, run.evidence, run, text=training_text(run))

    def training_settings(
        self,
        *,
        study: PathLike = "default",
        recipe: str | None = None,
        seed: int | None = None,
        device: str | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The settings that `train` would use."""
        from trainer.settings import train_settings

        changes = _changes(settings, recipe=recipe, seed=seed, device=device)
        return train_settings(self._study(study).training, changes).in_use()

    def evaluate(self, version: int | str = "challenger", *, study: PathLike = "default") -> Evaluation:
        """Estimate, from today's corpus, how much better a version would teach than what now serves.

        `version` is a number, an alias, or `random` for the uniformly random policy.
        """
        chosen = self._study(study)
        return self._evaluate(chosen, None if version == RANDOM else self._version(chosen, version))

    def promote(
        self, version: int | str = "challenger", *, study: PathLike = "default", override: str | None = None
    ) -> Promotion:
        """Make a version the champion if its verdict is `better`, or `override` gives a reason. Else `NotPromoted`."""
        from registry.serving.deployment import CHAMPION, serving_notes
        from trainer.promotion import Unproven, promote_version

        chosen = self._study(study)
        name, number = chosen.name, self._version(chosen, version)
        if number == self._registry.version_of(name, CHAMPION):
            return Promotion(name, number, None, text=f"{name} version {number} is already the champion.")
        evaluation = None
        try:
            shown: Result = (evaluation := self._evaluate(chosen, number))
        except UserError as error:
            shown = Result(text=f"There is no evidence: {error}")
        try:
            promote_version(self._registry, chosen, number, evaluation.evidence if evaluation else None, override)
        except Unproven as error:
            raise NotPromoted(str(error), shown) from None
        text = f"{shown}\n\n{name} version {number} is now the champion."
        text = "\n".join([text, *serving_notes(self._registry.policy(name, number), chosen)])
        return Promotion(name, number, evaluation, text=text)

    def rollback(self, *, study: PathLike = "default", all: bool = False) -> Rollback:
        """Make the previous champion the champion again; or with `all`, undo every promotion."""
        from registry.serving.deployment import CHAMPION

        chosen = self._study(study)
        if not all:
            number = self._registry.roll_back(chosen.name, CHAMPION)
            return Rollback(chosen.name, number, text=f"{chosen.name} version {number} is the champion again.")
        if self._registry.version_of(chosen.name, CHAMPION):
            self._registry.clear_alias(chosen.name, CHAMPION)
        inherited = "by the champion of a study in its train_on, or else " * bool(chosen.train_on)
        return Rollback(chosen.name, None, text=f"{chosen.name} has no champion, so it is taught {inherited}at random.")

    def policy(self, version: int | str = "champion", *, study: PathLike = "default") -> "Policy":
        """A version's policy, as workers run it."""
        chosen = self._study(study)
        return self._registry.policy(chosen.name, self._version(chosen, version))

    def _version(self, study: "Study", reference: int | str) -> int:
        if version := self._registry.version_of(study.name, reference):
            return version
        known = self._registry.versions(study.name)
        remedy = (
            f"its versions run from {known[0]} to {known[-1]}"
            if known
            else "run `tutorloop train`, or name another --study"
        )
        raise UserError(f"the study {study.name} has no version {reference!r}; {remedy}")

    def _evaluate(self, study: "Study", version: int | None) -> Evaluation:
        from trainer import pipeline
        from trainer.evidence.text import render
        from tutorloop.progress import show_progress

        with show_progress() as progress:
            evidence = pipeline.evaluate(self._warehouse(), self._registry, study, version, progress)
        policy = f"version {version}" if version else "under the uniformly random policy"
        title = f"{study.name} {policy}{' (simulated students)' * study.is_simulated}"
        return Evaluation(study.name, version, evidence, text=f"{title}\n{render(evidence)}")


def _changes(settings: Mapping[str, Any] | None, **named: object) -> dict[str, Any]:
    return {**(settings or {}), **{name: value for name, value in named.items() if value is not None}}
