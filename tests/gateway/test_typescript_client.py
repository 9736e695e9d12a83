"""The TypeScript client, compiled as the manual says, in Chromium and Node.js."""

import json
import re
import shutil
import subprocess
import threading
import time
from pathlib import Path

import jwt
import pytest
from playwright.sync_api import sync_playwright

from tests.gateway.calls import SECRET, Answer, call, event, start_gateway, stored
from tests.gateway.front import BAD_GATEWAY, serving
from tests.site import until

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "browsers.md").read_text()
OPEN = """async ([url, id, options]) => {
    const { Client } = await import("/client.js");
    window.logged = [];
    window.tokens = [];
    const token = async (student) => tokens.shift() ?? (await fetch(`/token?student=${student}`)).text();
    const log = (message) => logged.push(message);
    window.client = new Client(url, { study: "algebra", token, log, timeoutMs: 30000, ...options });
    window.student = id && client.student(id);
    window.hints = (from, to, fields) => {
        for (let step = from; step < to; step++) student.hint({ step: String(step), ...fields });
    };
}"""
FLUSH = "client.flush(60000)"

pytestmark = pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("npx")), reason="needs chromium and npx")


def examples(language):
    return re.findall(f"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    shutil.copy(ROOT / "tutorloop" / "client.ts", folder)
    subprocess.run(examples("sh")[0], shell=True, cwd=folder, check=True, timeout=300)
    return (folder / "client.js").rename(folder / "client.mjs")


@pytest.fixture(scope="module")
def server(school, compiled):
    with serving({"/client.js": compiled.read_text()}) as front:
        settings = {"TUTORLOOP_TUTOR_TOKENS": f"algebra:{SECRET}", "TUTORLOOP_ALLOWED_ORIGINS": front.origin}
        front.gateway = start_gateway(school, TUTORLOOP_GATEWAY_TIMEOUT_S="30", **settings)
        yield front
        front.gateway.stop(grace_s=0)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def front(server):
    server.reset()
    return server


@pytest.fixture
def visit(browser, front):
    """Opens a student's lesson in a new tab of one browser profile, or again in `page`. No page may throw."""
    profile, thrown = browser.new_context(), []
    profile.on("weberror", lambda error: thrown.append(error.error))

    def visit(student, page=None, before="", **options):
        page = page or profile.new_page()
        page.goto(front.origin)
        page.evaluate(f"() => {{ {before} }}")
        page.evaluate(OPEN, [front.url, student, options])
        return page

    yield visit
    profile.close()
    assert not thrown


def steps(school, student, count):
    rows = stored(school, count, "select step from events where student = ? and type = 'hint' order by seq", student)
    return [int(step) for (step,) in rows]


def accepted_steps(front, student):
    """Quicker than `steps`, which waits for the warehouse."""
    return [int(one["step"]) for one in list(front.accepted.values()) if one["student"] == student and "step" in one]


def test_the_manuals_examples_work(front, visit):
    page = visit(None)
    lesson = examples("js")[0].replace("http://127.0.0.1:8040", front.url).replace("s17", "manual")
    page.add_script_tag(content=lesson, type="module")
    until(lambda: len(front.accepted) > 1)
    assert [one["type"] for one in list(front.accepted.values())[:2]] == ["decision_request", "shown"]

    curl = f"secret={SECRET}\n" + examples("sh")[1].replace("http://127.0.0.1:8040", front.gateway.url)
    minted = json.loads(subprocess.run(curl, shell=True, capture_output=True, check=True, timeout=60).stdout)
    exec(examples("python")[0].replace("s17", "offline"), offline := {"secret": SECRET})
    assert (minted["student"], minted["expires_in"]) == ("s17", 3600)
    assert call(front.gateway, "/v1/events", event("offline"), token=offline["token"]).json["accepted"] == 1


def test_a_backlog_over_1000_survives_an_outage_and_a_reload(school, front, visit):
    front.fail()
    page = visit("outage", timeoutMs=100)
    page.evaluate("hints(0, 1100)")
    fallback = "student.decide(['WE', 'PS'], {problem: 'p1'}).then((d) => (d.shown(), [d.action, d.isFallback]))"
    assert page.evaluate(fallback) == ["PS", True]
    assert page.evaluate("client.flush(50)") is False
    waiting = page.evaluate("client.unconfirmed()")

    assert visit("outage", page).evaluate("client.unconfirmed()") == waiting
    front.mend()
    assert page.evaluate("student.decide(['WE', 'PS'], {problem: 'p2'}).then((d) => d.isFallback)") is False
    assert steps(school, "outage", 1100) == list(range(1100))
    query = "select chosen_by from decisions where student = 'outage' and shown is not null"
    assert stored(school, 1, query) == [("fallback",)]
    assert max(len(post.events) for post in front.posts) < 128
    assert page.evaluate("localStorage.length") == 0


def test_events_whose_answer_was_lost_are_resent_unasked_and_count_once(school, front, visit):
    front.intercept = lambda post, forward: (forward(), BAD_GATEWAY)[len(front.posts) <= 2]
    page = visit("resent")
    page.evaluate("hints(0, 60)")
    assert steps(school, "resent", 60) == list(range(60))
    assert front.posts[0].events == front.posts[2].events


@pytest.mark.parametrize("leave", ["close", "navigate", "hide"])
def test_a_page_that_goes_away_hands_its_events_to_the_browser(front, visit, leave):
    """The first post hangs, so only a keepalive post can bring the events."""
    released = threading.Event()
    front.intercept = lambda post, forward: forward() if len(front.posts) > 1 else released.wait(60) and BAD_GATEWAY
    page = visit(leave)
    page.evaluate("hints(0, 1)")
    until(lambda: front.posts)
    page.evaluate("hints(1, 5); addEventListener('pagehide', () => hints(5, 6))")
    if leave == "close":
        page.close(run_before_unload=True)
    elif leave == "navigate":
        page.goto("about:blank")
    else:
        page.evaluate("hints(5, 6); Object.defineProperty(document, 'hidden', {value: true})")
        page.evaluate("document.dispatchEvent(new Event('visibilitychange', {bubbles: true}))")
    until(lambda: len(front.accepted) == 6, timeout_s=8)  # a hung post is given 10 s
    released.set()
    assert accepted_steps(front, leave) == list(range(6))


def test_what_exceeds_the_keepalive_limit_waits_for_the_next_visit(front, visit):
    released = threading.Event()
    front.intercept = lambda post, forward: forward() if len(front.posts) > 1 else released.wait(60) and BAD_GATEWAY
    page = visit("bulky")
    page.evaluate("hints(0, 90, {problem: 'é'.repeat(500)})")
    until(lambda: front.posts)
    page.goto("about:blank")
    assert 64_000 < until(lambda: front.posts[1:])[0].size <= 65_536
    released.set()
    assert visit("bulky").evaluate(FLUSH)
    assert accepted_steps(front, "bulky") == list(range(90))


@pytest.mark.parametrize("locks", [True, False])
def test_two_tabs_neither_lose_nor_reorder_each_others_events(school, front, visit, locks):
    front.fail()
    student, no_locks = f"tabs-{locks}", "" if locks else "delete Navigator.prototype.locks;"
    slow_clock = "const now = Date.now; Date.now = () => now() - 60000;"
    tabs = visit(student, before=no_locks), visit(student, before=no_locks + slow_clock)
    for turn in range(10):
        tabs[turn % 2].wait_for_function(f"localStorage.length == {30 * turn}")
        tabs[turn % 2].evaluate(f"hints({30 * turn}, {30 * turn + 30}, {{time: {time.time()}}})")
    front.mend()
    for tab in tabs:
        tab.evaluate("(time) => { window.decided = student.decide(['WE', 'PS'], {time}) }", time.time())
    assert [tab.evaluate("decided.then((d) => d.isFallback)") for tab in tabs] == [False, False]
    assert accepted_steps(front, student) == list(range(300))
    if not locks:  # the tabs then post copies, which the workers must drop
        assert steps(school, student, 300) == list(range(300))


def test_on_a_shared_computer_a_backlog_waits_for_its_own_student(front, visit):
    front.fail()
    page = visit("first")
    page.evaluate("hints(0, 3)")
    visit("second", page)
    front.reset()
    assert page.evaluate(f"hints(0, 2), {FLUSH}")
    second = next(post.token for post in front.posts if post.events[0]["student"] == "second")
    assert {one["student"] for post in front.posts if post.token == second for one in post.events} == {"second"}

    # A tab of the first student is still open, and the server now hands it the second's token.
    stale = visit(None)
    stale.evaluate("(token) => { tokens = Array(100).fill(token); client.student('first') }", second)
    stale.wait_for_function("logged.some((message) => message.includes('another student'))")
    assert page.evaluate(f"hints(2, 3), {FLUSH}")
    assert visit("first", stale).evaluate(FLUSH)
    assert accepted_steps(front, "first") == accepted_steps(front, "second") == [0, 1, 2]


def test_an_expired_token_is_replaced_within_a_decision(front, visit):
    expired = jwt.encode({"sub": "expired", "study": "algebra", "exp": 1}, jwt.Key.from_secret(SECRET))
    page = visit(None)
    decide = "(token) => (tokens.push(token), client.student('expired').decide(['WE', 'PS']).then((d) => d.isFallback))"
    assert page.evaluate(decide, expired) is False
    assert [post.token == expired for post in front.posts] == [True, False]
    assert page.evaluate("logged") == []


def test_a_refused_token_falls_back_at_once_and_keeps_the_events(front, visit):
    page = visit("refused", token="wrong")
    assert page.evaluate("student.decide(['WE', 'FWE']).then((d) => d.action)") == "WE"
    assert "missing or unknown" in page.evaluate("logged[0]")
    assert page.evaluate("localStorage.length") == 1


@pytest.mark.parametrize(
    ("student", "before"),
    [
        ("full", "for (let n = 1 << 22; n; n >>= 1) try { localStorage.setItem(n, 'x'.repeat(n)) } catch {}"),
        ("blocked", "Object.defineProperty(window, 'localStorage', {get() { throw new Error('blocked') }})"),
    ],
    ids=["full", "blocked"],
)
def test_events_are_delivered_without_storage(front, visit, student, before):
    assert visit(student, before=before).evaluate(f"hints(0, 3), {FLUSH}")
    assert accepted_steps(front, student) == [0, 1, 2]


def test_bad_events_are_logged_and_hold_up_no_others(front, visit):
    page = visit("careless")
    page.evaluate("""() => {
        const loop = {};
        loop.loop = loop;
        hints(0, 2);
        student.attempt(NaN);
        student.hint(loop);
        student.hint({problem: "x".repeat(262144)});
        student.hint({problem: "\\ud800"});
        student.score("posttest", 10, 10);
        hints(2, 4, {colour: "red", student: "someone else"});
    }""")
    assert page.evaluate(FLUSH) is False
    assert accepted_steps(front, "careless") == [0, 1, 2, 3]
    logged = "\n".join(page.evaluate("logged"))
    for fault in ("`correct` is NaN", "circular", "the limit is 262144", "malformed", "a `score` cannot", "`colour`"):
        assert logged.count(fault) == 1, logged
    assert page.evaluate("student.decide([]).then((d) => (d.shown(), d.action))") is None
    assert page.evaluate(FLUSH) is True


def in_node(compiled, front, script, **options):
    """What the script returns, and what the client logged."""
    source = f"""
        import {{ Client }} from {json.dumps(compiled.as_uri())};
        const logged = [], log = (message) => logged.push(message);
        const client = new Client("{front.url}", {{study: "algebra", timeoutMs: 30000, log, ...{json.dumps(options)}}});
        console.log(JSON.stringify([await (async () => {{ {script} }})(), logged]));
    """
    done = subprocess.run(["node", "--input-type=module"], input=source, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def accepting(**reply):
    def answer(post, forward):
        results = [{"id": one["id"], "status": "accepted"} for one in post.events]
        return Answer(200, {}, json.dumps(reply | {"results": results}).encode())

    return answer


def test_a_server_in_node_teaches_and_scores(compiled, front):
    script = """
        const student = client.student(8152, {class_id: "7b"});
        const decision = await student.decide(["WE", "PS"], {problem: "p1"});
        decision.shown();
        student.score("posttest", 8, 10);
        return [decision.reply.probability, await client.close()];
    """
    assert in_node(compiled, front, script, token=SECRET) == [[0.5, True], []]
    accepted = [(one["type"], one["student"], one["class_id"]) for one in front.accepted.values()]
    assert accepted == [(kind, "8152", "7b") for kind in ("decision_request", "shown", "score")]


def test_a_tutors_own_point_is_asked_echoed_and_rewarded(compiled, front):
    front.intercept = accepting(action="video", allowed=["text", "video"], point="help", payload={"clip": [1]})
    place = {"point": "help", "level": "step", "problem": "p", "step": "s", "phase": "training", "unit": "u"}
    asked = place | {"context": {"late": True}, "attributes": {"text": {"words": 9}, "video": {}}, "default": "text"}
    script = f"""
        const student = client.student("s");
        const decision = await student.decide(["text", "video"], {json.dumps(asked | {"fallback": "text"})});
        decision.shown();
        decision.reward(0);
        student.attempt(null);
        student.attempt(0.5);
        await client.close();
        return [decision.payload, decision.echo("text").chosen_by];
    """
    assert in_node(compiled, front, script) == [[{"clip": [1]}, "tutor"], []]
    sent = [one for post in front.posts for one in post.events]
    decision = sent[0]["id"]
    assert [{name: one[name] for name in one.keys() - {"id", "time", "student", "study"}} for one in sent] == [
        {"type": "decision_request", "allowed": ["text", "video"], **asked},
        {"type": "shown", "action": "video", "decision": decision, "chosen_by": "policy", **place},
        {"type": "reward", "decision": decision, "value": 0},
        {"type": "attempt", "correct": None},
        {"type": "attempt", "correct": 0.5},
    ]


def test_the_fallback_is_the_tutors_own_choice_and_an_outage_lets_node_exit(compiled, front):
    front.fail()
    script = """
        const asked = [
            [["a", "PS", "b", "c"], {default: "b", fallback: "c"}],
            [["a", "PS", "b"], {default: "b"}],
            [["tell", "elicit"], {}],
            [["a", "b"], {fallback: "z"}],
        ];
        return Promise.all(asked.map(async (one) => (await client.student("s").decide(...one)).action));
    """
    assert in_node(compiled, front, script, timeoutMs=50)[0] == ["c", "b", "elicit", "a"]


def test_large_events_travel_in_small_posts_and_a_full_queue_keeps_its_oldest(compiled, front):
    front.intercept = accepting()
    script = """
        for (let step = 0; step < 10; step++) client.student("s").hint({step, problem: "x".repeat(260000)});
        client.student("other").hint({step: 10});
        return client.close();
    """
    flushed, logged = in_node(compiled, front, script)
    assert (flushed, ["the queue is full" in message for message in logged]) == (False, [True, True])
    assert sorted(one["step"] for post in front.posts for one in post.events) == [*range(8), 10]
    assert max(post.size for post in front.posts) <= 262_144


def test_an_event_that_a_proxy_never_lets_through_is_given_up_alone(compiled, front):
    front.intercept = lambda post, forward: accepting()(post, forward) if post.size < 5000 else Answer(413, {}, b"")
    script = """
        for (let step = 0; step < 9; step++) client.student("s").hint({step, problem: "x".repeat(step == 4 && 5000)});
        return client.close();
    """
    flushed, (message,) = in_node(compiled, front, script)
    assert (flushed, "is lost: status 413" in message) == (False, True)
    assert [one["step"] for post in front.posts if post.size < 5000 for one in post.events] == [0, 1, 2, 3, 5, 6, 7, 8]
