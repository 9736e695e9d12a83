import subprocess
from pathlib import Path

from tests.gateway.calls import SECRET, stored
from tests.gateway.front import BAD_GATEWAY, serving

EXAMPLE = Path(__file__).parents[2] / "examples" / "clients" / "node.mjs"


def test_the_node_example_recovers_from_a_backlog_over_1000(school, guarded, monkeypatch):
    """Each of the 340 problems of the outage leaves a request, an echo and an attempt."""
    monkeypatch.setenv("TUTORLOOP_TOKEN", SECRET)
    with serving() as front:
        front.gateway = guarded
        front.intercept = lambda post, forward: BAD_GATEWAY if len(front.posts) <= 340 else forward()
        source = EXAMPLE.read_text().replace('"trial"', '"algebra"').replace("node-1", "backlogged")
        command = ["node", "--input-type=module", "-", front.url, "345"]
        done = subprocess.run(command, input=source, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-500:]
    assert max(len(post.events) for post in front.posts) < 128
    query = "select problem, chosen_by from decisions where student = 'backlogged' and shown is not null order by seq"
    problems, chosen_by = zip(*stored(school, 345, query), strict=True)
    assert problems == tuple(f"p{number}" for number in range(1, 346))
    assert (set(chosen_by[:340]), chosen_by[-1]) == ({"fallback"}, "policy")
