"""Teach one student through the Python client: python python_client.py [GATEWAY_URL]"""

import os
import sys

from tutorloop.client import Client  # or copy that one file into your tutor

with Client(*sys.argv[1:], study="trial", token=os.environ.get("TUTORLOOP_TOKEN")) as client:
    student = client.student("python-1")
    student.score("pretest", 4, max_score=10)
    for problem in ("p1", "p2", "p3"):
        decision = student.decide(["WE", "PS"], problem=problem)
        print(problem, decision.action)
        decision.shown()
        if decision.action == "PS":
            student.attempt(correct=False, step="add", skills=["addition"])
            student.hint(step="add", skills=["addition"])
            student.attempt(correct=True, step="add", skills=["addition"])
    student.score("posttest", 8, max_score=10)
