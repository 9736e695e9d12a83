import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.gateway.calls import SECRET, call, stored
from tests.site import until
from tutorloop import client as client_module
from tutorloop.client import AsyncClient, Client, Undelivered

EXAMPLES = Path(__file__).parents[2] / "examples" / "clients"
ECHOES = (
    "select action, shown, chosen_by, overridden from decisions where student = ? and shown is not null order by seq"
)


@contextmanager
def unreliable(gateway, fate):
    """A proxy. For each post, `fate(path)` says `pass`, `refuse`, or `lose`: pass it on and lose the answer."""

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body, verdict = self.rfile.read(int(self.headers["Content-Length"])), fate(self.path)
            answer = (502, None, b"<h1>Bad Gateway</h1>") if verdict == "refuse" else call(gateway, self.path, body)
            if verdict != "lose":
                self.send_response_only(answer[0])
                self.end_headers()
                self.wfile.write(answer[2])

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_each_students_events_arrive_once_and_in_order_through_a_bad_network(school, gateway):
    def teach(name):
        student = client.student(name)
        for number in range(60):
            student.attempt(True, step=str(number))
            if number % 20 == 19:
                decision = student.decide(["WE", "PS"])
                assert not decision.is_fallback
                decision.shown()

    names, fates = [f"bumpy-{n}" for n in range(4)], iter(["lose", "pass", "refuse", "pass"] * 1000)
    with (
        unreliable(gateway, lambda _: next(fates)) as url,
        Client(url, timeout_s=60) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(teach, names))
        client.flush(60)
    rows = stored(
        school, 4 * 66, "select coalesce(step, type) from events where student like 'bumpy-%' order by student, seq"
    )
    expected = [
        name for start in (0, 20, 40) for name in (*map(str, range(start, start + 20)), "decision_request", "shown")
    ]
    assert [name for (name,) in rows] == expected * 4


def test_a_tutors_slips_are_caught_or_mended(gateway):
    with Client(gateway.url) as client:
        for allowed in ("WE", ["we", "ps"]):
            with pytest.raises(ValueError, match="give a list of actions"):
                client.student("slips").decide(allowed)
        assert not client.student("slips").decide(["WE"], time=datetime.now()).is_fallback


def test_an_override_is_echoed_as_the_tutors(school, gateway):
    with Client(gateway.url, timeout_s=60) as client:
        kept = json.dumps(client.student("overruled").decide(["WE"], problem="p1").echo("PS"))
        client.student("overruled").send(**json.loads(kept))
    assert stored(school, 1, ECHOES, "overruled") == [("WE", "PS", "tutor", True)]


def test_a_fallback_is_logged_and_reaches_the_warehouse_after_the_outage(school, gateway, caplog):
    fate = ["refuse"]
    with unreliable(gateway, lambda _: fate[0]) as url, Client(url, timeout_s=0.1) as client:
        decision = client.student("stranded").decide(["WE", "PS"], problem="p1")
        assert (decision.action, decision.is_fallback) == ("PS", True)
        decision.shown()
        with pytest.raises(Undelivered, match="2 events are unconfirmed") as undelivered:
            client.flush(0.05)
        assert [event["type"] for event in undelivered.value.events] == ["decision_request", "shown"]
        fate[0] = "pass"
    assert f"request {decision.id} falls back to PS" in caplog.text
    assert [row[1:3] for row in stored(school, 1, ECHOES, "stranded")] == [("PS", "fallback")]


async def test_the_async_client_falls_back_on_silence_without_blocking_the_loop():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = AsyncClient(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.3)
        asking = asyncio.create_task(client.student("s").decide(["tell", "elicit"], step="a"))
        await asyncio.sleep(0)
        assert not asking.done()
        assert (await asking).action == "elicit"
        with pytest.raises(Undelivered):
            await client.close(0)


def test_a_student_who_chooses_is_echoed_as_such(school, gateway):
    (school.home.folder("studies") / "choice.toml").write_text('[arms.main]\npolicy = "student_choice"\n')
    with Client(gateway.url, study="choice", timeout_s=60) as client:
        until(lambda: client.student("scout").decide(["WE", "PS"]).action is None)
        decision = client.student("chooser").decide(["WE", "PS"])
        with pytest.raises(ValueError, match="pass their choice"):
            decision.shown()
        decision.shown("WE")
    assert [row[:3] for row in stored(school, 1, ECHOES, "chooser")] == [(None, "WE", "student")]


def test_a_wrong_token_keeps_the_events_and_says_why(guarded, caplog):
    client = Client(guarded.url, token="wrong", timeout_s=60)
    assert client.student("s").decide(["WE", "FWE"], fallback="FWE").action == "FWE"
    assert "token is missing or unknown" in caplog.text
    with pytest.raises(Undelivered, match="token is missing or unknown"):
        client.close(0.2)


def test_a_rejected_event_is_logged_and_holds_up_nothing(guarded, caplog):
    with Client(guarded.url, token=SECRET, timeout_s=60) as client:
        student = client.student(99)
        student.hint(words=-1)
        student.hint(skill="sums")
        student.hint(skill="sums")
        assert student.decide(["tell", "PS"]).is_fallback
        assert student.decide(["WE"]).reply["study"] == "algebra"
        for unsendable in (float("nan"), "\ud83d", "x" * 270_000):
            with pytest.raises(ValueError):
                student.hint(step=unsendable)
    assert "is rejected: words:" in caplog.text
    assert caplog.text.count("`skill` is not a field") == 1


def test_a_full_queue_is_loud(gateway, monkeypatch, caplog):
    monkeypatch.setattr(client_module, "MAX_QUEUED", 2)
    with unreliable(gateway, lambda _: "refuse") as url:
        client = Client(url, timeout_s=60)
        client.student("s").hint()
        client.student("s").hint()
        assert client.student("s").decide(["PS"]).is_fallback
        with pytest.raises(Undelivered, match="2 events are unconfirmed and 1 were lost"):
            client.close(0)
    assert "is lost" in caplog.text


def test_a_copy_needs_no_package_survives_a_fork_and_flushes_at_exit(school, gateway, tmp_path):
    shutil.copy(client_module.__file__, tmp_path)
    (tmp_path / "tutor.py").write_text(
        "import os, sys, client\n"
        "shared = client.Client(sys.argv[1])\n"
        "shared.student('copy-before').hint()\n"
        "shared.flush()\n"
        "child = os.fork()\n"
        "shared.student('copy-parent' if child else 'copy-child').hint()\n"
        "child and os.wait()\n"
    )
    subprocess.run([sys.executable, "-S", "tutor.py", gateway.url], cwd=tmp_path, check=True, timeout=60)
    rows = stored(school, 3, "select student from events where student like 'copy-%' order by student")
    assert rows == [("copy-before",), ("copy-child",), ("copy-parent",)]


@pytest.mark.parametrize(
    ("program", "example", "students"),
    [
        (sys.executable, "python_client.py", "python-%"),
        (sys.executable, "python_async.py", "async-%"),
        (sys.executable, "confluent.py", "confluent-%"),
        ("sh", "curl.sh", "curl-%"),
        ("node", "node.mjs", "node-%"),
    ],
    ids=["python", "async", "confluent", "curl", "node"],
)
def test_an_example_is_answered_and_echoes_what_it_showed(school, gateway, program, example, students):
    where = [school.kafka.broker, school.kafka.topic_prefix] if example == "confluent.py" else [gateway.url]
    env = os.environ | {"NO_PROXY": "127.0.0.1"}
    done = subprocess.run([program, EXAMPLES / example, *where], env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    printed = sorted((*line.split(), "policy") for line in done.stdout.splitlines() if line.startswith("p"))
    query = "select problem, action, chosen_by from decisions where student like ? and shown = action order by all"
    assert stored(school, len(printed), query, students) == printed
    assert not school.sql("select * from rejects where student like ?", students)
