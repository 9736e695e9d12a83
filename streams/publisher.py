"""Watches the study files and the registry, and ships each change to the workers through Kafka."""

import asyncio
import logging
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from msgspec import msgpack

from features.errors import UserError
from features.home import Home
from features.study import Study
from features.warehouse import Warehouse
from registry.deployment import CHAMPION, wanted_models
from registry.policy import BrokenModel
from registry.store import Registry, RegistryError
from streams.cluster import MAX_RECORD_BYTES, Cluster, producer
from streams.deployments import Shipment, Shipped, latest_shipments, point_to

POLL_S = 1.0
MAX_MODEL_BYTES = MAX_RECORD_BYTES // 4
log = logging.getLogger(__name__)


class Publisher:
    def __init__(self, cluster: Cluster, home: Home, tracking_uri: str) -> None:
        self._cluster, self._home, self._tracking_uri = cluster, home, tracking_uri
        self._registry: Registry | None = None
        self._shipped: dict[str, Shipment] = {}
        self._refusals: dict[tuple[str, int, tuple[str, ...]], str] = {}
        self._complaints: set[str] = set()
        self.ready = False

    async def run(self, stop: asyncio.Event) -> None:
        kafka = self._cluster.kafka
        async with producer(kafka) as writer:
            for name, (offset, shipment) in (await latest_shipments(kafka)).items():
                self._shipped[name] = shipment
                await point_to(writer, kafka, offset, self._cluster.layout.partitions)  # a crash may have cut it short
            while not stop.is_set():
                for name, shipment in (await asyncio.to_thread(self._changes)).items():
                    await self._ship(writer, name, shipment)
                self.ready = True
                with suppress(TimeoutError):
                    await asyncio.wait_for(stop.wait(), POLL_S)

    async def _ship(self, writer: AIOKafkaProducer, name: str, shipment: Shipment) -> None:
        kafka = self._cluster.kafka
        sent = await writer.send_and_wait(kafka.topic("deployments"), msgpack.encode(shipment), name.encode(), 0)
        await point_to(writer, kafka, sent.offset, self._cluster.layout.partitions)
        self._shipped[name] = shipment
        log.info("study %s serves %s", name, {alias: model.version for alias, model in shipment.models.items()})
        for alias, reason in shipment.refused.items():
            log.error("study %s: %s is refused: %s", name, alias, reason)

    def _changes(self) -> dict[str, Shipment]:
        complaints: set[str] = set()
        names = {path.stem for path in self._home.study_files()} | self._shipped.keys()
        try:
            self._registry = self._registry or Registry(self._tracking_uri)
            names |= {name for name in self._registry.names() if Study.is_name(name)}
        except RegistryError as error:
            self._registry = None
            complaints.add(f"{error}; the last good models keep serving")
        changes = {}
        for name in sorted(names):
            try:
                study = self._home.study(name)
            except UserError as error:
                complaints.add(f"{error}; the last good version of the file keeps serving")
                if name not in self._shipped:
                    continue
                study = self._shipped[name].study
            if (shipment := self._shipment(study, complaints)) != self._shipped.get(name):
                changes[name] = shipment
        for complaint in complaints - self._complaints:
            log.error("%s", complaint)
        self._complaints = complaints
        if changes:
            Warehouse(self._home).refresh_views()
        return changes

    def _shipment(self, study: Study, complaints: set[str]) -> Shipment:
        """What should serve. An alias that cannot be followed keeps the version that it had."""
        last = self._shipped.get(study.name) or Shipment("", {}, {})
        shipment = Shipment(study.model_dump_json(), {}, {})
        for alias in sorted(wanted_models(study)):
            model = last.models.get(alias)
            if model and shipment.study_json != last.study_json and self._refusal(model, study):
                model = None
            try:
                model = self._follow(study, alias, model)
            except BrokenModel as error:
                shipment.refused[alias] = str(error)
            except RegistryError as error:
                complaints.add(f"{error}; the last good model keeps serving")
            if model:
                shipment.models[alias] = model
        return shipment

    def _follow(self, study: Study, alias: str, serving: Shipped | None) -> Shipped | None:
        if not (registry := self._registry):
            return serving
        for name in study.lineage if alias == CHAMPION else (study.name,):
            if (version := registry.version_of(name, alias)) is None:
                continue
            if serving and (serving.name, serving.version) == (name, version):
                return serving
            if (key := (name, version, study.slots)) not in self._refusals:
                model = Shipped(name, version, registry.load(name, version))
                if not (fault := self._refusal(model, study)):
                    registry.history(name, alias)  # notes a move made in MLflow's UI, for rollback
                    return model
                self._refusals[key] = fault
            raise BrokenModel(f"{name} version {version}: {self._refusals[key]}")
        return None

    def _refusal(self, model: Shipped, study: Study) -> str | None:
        if len(model.weights) > MAX_MODEL_BYTES:
            return f"it has {len(model.weights):,} bytes; the limit is {MAX_MODEL_BYTES:,}"
        try:
            model.unpack(study)
        except BrokenModel as error:
            return str(error)
        return None
