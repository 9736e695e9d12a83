"""Evidence for registered versions: against the champion, and mindful of whom each model was fitted on."""

import json
from dataclasses import dataclass

import numpy as np

from features.contract.errors import UserError
from features.contract.study import Study
from registry.policy import Mask, Policy
from registry.serving.deployment import CHAMPION
from registry.store import Registry
from trainer.advantage import learner as default
from trainer.corpus import Corpus
from trainer.evidence.assessment import LOGGING, Champion, assess
from trainer.evidence.record import Evidence
from trainer.fitted_students import ROSTER_FILE, Roster, read_roster
from trainer.learner import Fit, Learner, Progress, silent
from trainer.settings import TrainSettings
from trainer.split import Trial, cross_fitted, fold_of, held_out

EVIDENCE_FILE, LATEST_FILE = "evidence.json", "evidence-latest.json"


@dataclass(frozen=True)
class Judge:
    registry: Registry
    study: Study
    key: bytes
    progress: Progress = silent

    def fit(self, corpus: Corpus, learner: Learner, settings: TrainSettings) -> tuple[Fit, Evidence]:
        """The default learner is quick enough to refit, so it gets every student. Any other never sees a fifth."""
        refit = settings.recipe == "default"
        fitted = ~corpus.unfinished & (refit | (fold_of(corpus) > 0))
        fit = learner(students := corpus.take(fitted), settings, self.progress)
        evidence = self._assess(corpus, self._trial(fit.policy, corpus, fitted, refit=refit), None, [])
        fit.report.metrics |= evidence.metrics()
        fit.report.files[EVIDENCE_FILE] = evidence.model_dump_json(indent=2).encode()
        fit.report.files[ROSTER_FILE] = Roster.of(students, self.key).model_dump_json().encode()
        return fit, evidence

    def evaluate(self, corpus: Corpus, version: int) -> Evidence:
        """Judge a version on today's corpus, and store the result with it."""
        name, doubts = self.study.name, []
        policy, fitted = self._load(name, version, corpus)
        if fitted is None:
            fitted = np.zeros(len(corpus), bool)
            doubts = ["This home cannot tell whom the version was fitted on, so the estimates may flatter it."]
        tags = self.registry.tags(name, version)
        trial = self._trial(policy, corpus, fitted, refit=tags.get("recipe") == "default")
        evidence = self._assess(corpus, trial, version, doubts)
        if not doubts:
            self.registry.write(name, version, LATEST_FILE, evidence.model_dump_json(indent=2).encode())
        self.registry.set_tags(name, version, version_tags(evidence, tags))
        return evidence

    def serving(self) -> tuple[str, int] | None:
        """The study's champion, or else the one that it inherits."""
        for name in self.study.lineage:
            if version := self.registry.version_of(name, CHAMPION):
                return name, version
        return None

    def _trial(self, policy: Policy, corpus: Corpus, fitted: Mask, *, refit: bool) -> Trial:
        """Once a version has met as many new students as it was fitted on, they alone judge it."""
        finished = np.isfinite(corpus.outcome)
        if refit and (finished & ~fitted).sum() < (finished & fitted).sum():
            return cross_fitted(policy, corpus, fitted, lambda part: default.fit(part).policy, self.progress)
        return held_out(policy, ~fitted)

    def _assess(self, corpus: Corpus, trial: Trial, version: int | None, doubts: list[str]) -> Evidence:
        self.progress("Weighing the evidence", 0)
        champion, serving = None, self.serving()
        if serving and serving != (self.study.name, version):
            try:
                policy, fitted = self._load(*serving, corpus)
                unseen = np.ones(len(corpus), bool) if fitted is None else ~fitted
                champion = Champion("{} version {}".format(*serving), held_out(policy, unseen))
            except UserError as error:
                doubts = [*doubts, f"The champion cannot be compared: {error}."]
        looks = self._looks(champion.name if champion else LOGGING)
        exploration = self.study.serving.exploration
        evidence = assess(corpus, trial, exploration=exploration, champion=champion, looks=looks, doubts=doubts)
        self.progress("Weighing the evidence", 1)
        return evidence

    def _load(self, name: str, version: int, corpus: Corpus) -> tuple[Policy, Mask | None]:
        policy = self.registry.policy(name, version)
        if missing := [feature for feature in policy.features if feature not in corpus.features]:
            raise UserError(
                f"{name} version {version} reads {len(missing)} features that the corpus lacks, such as {missing[0]!r};"
                " train a new version"
            )
        roster = read_roster(self.registry, name, version)
        return policy, roster.members(corpus, self.key) if roster else None

    def _looks(self, against: str) -> list[int]:
        name = self.study.name
        tags = (self.registry.tags(name, version) for version in self.registry.versions(name))
        return [students for each in tags for students in json.loads(each.get("looks", "{}")).get(against, [])]


def version_tags(evidence: Evidence, earlier: dict[str, str] | None = None) -> dict[str, str]:
    """The verdict, and every class size at which the version was judged against each policy."""
    looks = json.loads((earlier or {}).get("looks", "{}"))
    looks[evidence.against] = sorted({*looks.get(evidence.against, []), evidence.headline.students})
    return {"verdict": evidence.verdict, "verdict_against": evidence.against, "looks": json.dumps(looks)}
