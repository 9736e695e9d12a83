"""A study from its roster to its report, on real Kafka."""

import csv
import json

from tests.tutorloop.classes import save_study


def test_a_study_runs_from_roster_to_report(served, tmp_path):
    save_study(served.home, "trial", arms={"rule": {"policy": "expert"}, "choice": {"policy": "student_choice"}})
    roster, arms, study = tmp_path / "roster.csv", tmp_path / "arms.csv", ("--study", "trial")
    served.run("simulate", *study, "--students", 21, "--roster", roster)
    roster.write_text(roster.read_text().replace("yes", "no", 1))
    assert "rule: 10 students" in served.run("assign", roster, *study, "--out", arms).stdout
    served.run("simulate", *study, "--students", 24)

    planned = {(row["student"], row["arm"] or None) for row in csv.DictReader(arms.read_text().splitlines())}
    assert planned < set(served.sql("SELECT DISTINCT student, arm FROM decisions"))
    flow = json.loads(served.run("report", *study, "--json").stdout)["flow"]
    assert [sum(row[key] for row in flow) for key in ("assigned", "unstratified", "in_progress")] == [23, 3, 0]
    assert "has taught the students of seed 1" in served.run("simulate", *study, "--seed", 1, check=False).stderr
