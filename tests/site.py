"""A real broker, and one installation on it: a home, its own topics, and services as real processes."""

import os
import subprocess
import time
import urllib.request
from functools import partial

from features.warehouse import Warehouse
from streams.kafka.link import open_link
from tutorloop.settings import Settings
from tutorloop.stack.jars import kafka_jars
from tutorloop.stack.kafka_node import prepare_node
from tutorloop.stack.processes import TUTORLOOP, Process, accepts, free_port, healthy


def kafka_process(folder, port, **options):
    folder.mkdir(parents=True, exist_ok=True)
    command = prepare_node(kafka_jars(), folder, port, **options)
    return Process("kafka", command, folder / "kafka.log", partial(accepts, port), cwd=folder)


def until(condition, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return value


class Site:
    def __init__(self, broker, folder, **settings):
        settings = {"broker": broker, "topic_prefix": f"t{os.urandom(4).hex()}", "partitions": 3} | settings
        self.settings = Settings(TUTORLOOP_HOME=folder, **settings)
        self.home, self.kafka = self.settings.home, self.settings.kafka
        self.env = {f"TUTORLOOP_{key.upper()}": str(value) for key, value in (settings | {"home": folder}).items()}
        self.processes = []

    def start(self, *arguments, wait=True, program=TUTORLOOP, port_variable="TUTORLOOP_HEALTH_PORT", **env):
        """Start a service, such as `start("worker")`. Its `url` is where /health answers."""
        port, name = free_port(), f"{arguments[0].lstrip('-')}-{len(self.processes)}"
        url = f"http://127.0.0.1:{port}"
        env = self.env | {port_variable: str(port)} | env
        log = self.home.folder("logs") / f"{name}.log"
        process = Process(name, [*program, *arguments], log, partial(healthy, f"{url}/health"), env)
        process.url = url
        process.start()
        self.processes.append(process)
        if wait:
            process.wait_until_ready()
        return process

    def serve(self):
        """A worker and a sink."""
        started = [self.start(service, wait=False) for service in ("worker", "sink")]
        for process in started:
            process.wait_until_ready()
        return started

    def run(self, *arguments, check=True):
        command = [*TUTORLOOP, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=300)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def get(self, process, path):
        with urllib.request.urlopen(process.url + path) as response:
            return response.read().decode()

    def link(self):
        return open_link(self.kafka)

    def sql(self, query, *parameters):
        with Warehouse(self.home).connect() as connection:
            return connection.execute(query, parameters).fetchall()

    def close(self):
        for process in self.processes:
            process.stop(grace_s=0)
