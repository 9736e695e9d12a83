"""Watches the study files and the registry, and publishes each change to the workers through Kafka."""

import asyncio
import logging
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from msgspec import msgpack

from features.contract.errors import UserError
from features.contract.study import Study
from features.warehouse import Warehouse
from features.warehouse.home import Home
from registry.layers import BrokenModel
from registry.serving.deployment import CHAMPION, wanted_models
from registry.store import Registry, RegistryError
from streams.control.deployments import DeploymentRecord, ModelRecord, latest_deployments, point_to
from streams.kafka.clients import MAX_RECORD_BYTES, producer
from streams.kafka.topics import Cluster

POLL_S = 1.0
MAX_MODEL_BYTES = MAX_RECORD_BYTES // 4
log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, cluster: Cluster, home: Home, tracking_uri: str) -> None:
        self._cluster, self._home, self._tracking_uri = cluster, home, tracking_uri
        self._registry: Registry | None = None
        self._published: dict[str, DeploymentRecord] = {}
        self._refusals: dict[tuple[str, int, tuple[str, ...]], str] = {}
        self._logged_errors: set[str] = set()
        self.ready = False

    async def run(self, stop: asyncio.Event) -> None:
        kafka = self._cluster.kafka
        async with producer(kafka) as writer:
            for name, (offset, deployment) in (await latest_deployments(kafka)).items():
                self._published[name] = deployment
                await point_to(writer, kafka, offset, self._cluster.layout.partitions)  # a crash may have cut it short
            while not stop.is_set():
                for name, deployment in (await asyncio.to_thread(self._changes)).items():
                    await self._publish(writer, name, deployment)
                self.ready = True
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), POLL_S)

    async def _publish(self, writer: AIOKafkaProducer, name: str, deployment: DeploymentRecord) -> None:
        kafka = self._cluster.kafka
        sent = await writer.send_and_wait(kafka.topic("deployments"), msgpack.encode(deployment), name.encode(), 0)
        await point_to(writer, kafka, sent.offset, self._cluster.layout.partitions)
        self._published[name] = deployment
        log.info("study %s serves %s", name, {alias: model.version for alias, model in deployment.models.items()})
        for alias, reason in deployment.refused.items():
            log.error("study %s: %s is refused: %s", name, alias, reason)

    def _changes(self) -> dict[str, DeploymentRecord]:
        errors: set[str] = set()
        names = {path.stem for path in self._home.study_files()} | self._published.keys()
        try:
            self._registry = self._registry or Registry(self._tracking_uri)
            names |= {name for name in self._registry.names() if Study.is_name(name)}
        except RegistryError as error:
            self._registry = None
            errors.add(f"{error}; the last good models keep serving")
        changes = {}
        for name in sorted(names):
            try:
                study = self._home.study(name)
            except UserError as error:
                errors.add(f"{error}; the last good version of the file keeps serving")
                if name not in self._published:
                    continue
                study = self._published[name].study
            if (deployment := self._wanted(study, errors)) != self._published.get(name):
                changes[name] = deployment
        for message in errors - self._logged_errors:
            log.error("%s", message)
        self._logged_errors = errors
        if changes:
            Warehouse(self._home).refresh_views()
        return changes

    def _wanted(self, study: Study, errors: set[str]) -> DeploymentRecord:
        """What should serve. An alias that cannot be followed keeps the version that it had."""
        last = self._published.get(study.name) or DeploymentRecord("", {}, {})
        deployment = DeploymentRecord(study.model_dump_json(), {}, {})
        for alias in sorted(wanted_models(study)):
            model = last.models.get(alias)
            if model and deployment.study_json != last.study_json and self._refusal(model, study):
                model = None
            try:
                model = self._follow(study, alias, model)
            except BrokenModel as error:
                deployment.refused[alias] = str(error)
            except RegistryError as error:
                errors.add(f"{error}; the last good model keeps serving")
            if model:
                deployment.models[alias] = model
        return deployment

    def _follow(self, study: Study, alias: str, serving: ModelRecord | None) -> ModelRecord | None:
        if not (registry := self._registry):
            return serving
        if not (found := registry.first_with(alias, study.lineage if alias == CHAMPION else (study.name,))):
            return None
        name, version = found
        if serving and (serving.name, serving.version) == found:
            return serving
        if (key := (name, version, study.slots)) not in self._refusals:
            model = ModelRecord(name, version, registry.load(name, version))
            if not (fault := self._refusal(model, study)):
                registry.history(name, alias)  # notes a move made in MLflow's UI, for rollback
                return model
            self._refusals[key] = fault
        raise BrokenModel(f"{name} version {version}: {self._refusals[key]}")

    def _refusal(self, model: ModelRecord, study: Study) -> str | None:
        if len(model.weights) > MAX_MODEL_BYTES:
            return f"it has {len(model.weights):,} bytes; the limit is {MAX_MODEL_BYTES:,}"
        try:
            model.unpack(study)
        except BrokenModel as error:
            return str(error)
        return None
