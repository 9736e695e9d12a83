import os

import pytest

from tests.site import Site, kafka_process
from tutorloop.stack.processes import free_port


@pytest.fixture(scope="session", autouse=True)
def no_settings_from_the_shell():
    for name in [name for name in os.environ if name.startswith("TUTORLOOP_") or name == "MLFLOW_TRACKING_URI"]:
        del os.environ[name]


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The address of a real Apache Kafka node."""
    port = free_port()
    node = kafka_process(tmp_path_factory.mktemp("kafka"), port)
    node.start()
    try:
        node.wait_until_ready()
        yield f"127.0.0.1:{port}"
    finally:
        node.stop(grace_s=0)


@pytest.fixture
def site(broker, tmp_path):
    site = Site(broker, tmp_path / "home")
    yield site
    site.close()


@pytest.fixture(scope="module")
def served(broker, tmp_path_factory):
    """A site with a worker and a sink, shared by a module. Tests keep apart by study or student."""
    site = Site(broker, tmp_path_factory.mktemp("home"))
    try:
        site.serve()
        yield site
    finally:
        site.close()
