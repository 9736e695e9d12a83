-- What the study files say. The row with an empty name stands for every study without a file.
CREATE VIEW stored.rules AS
FROM (VALUES $rules) AS t(study, simulated, outcome, pretest, posttest, dropped_after_days);
CREATE VIEW stored.full_marks AS FROM (VALUES $full_marks) AS t(study, test, max_score);
CREATE VIEW stored.exclusions AS FROM (VALUES $exclusions) AS t(study, pattern, reason);

-- A log that was imported and later replayed into the same study counts once, as it was served.
CREATE VIEW stored.replayed AS
SELECT study, student, id FROM stored.events
WHERE source = 'live' AND seq IS NOT NULL AND study IN (SELECT study FROM stored.imports);

-- Workers drop resends within a student's recent ids. Late events, scores and enrolments get past that, and are made unique here.
CREATE VIEW events AS
WITH counted AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NOT NULL AND NOT $administrative
), unchecked AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NULL OR $administrative
    QUALIFY row_number() OVER (PARTITION BY study, student, id ORDER BY source <> 'live', seq NULLS LAST) = 1
), mixed AS (
    SELECT DISTINCT study FROM stored.replayed
), resent AS (
    SELECT study, student, id FROM counted WHERE id IN (SELECT id FROM stored.events WHERE seq IS NULL)
)
-- The first branch takes nearly every row, and reads no ids.
SELECT *, false AS late FROM counted WHERE source = 'live' OR study NOT IN (FROM mixed)
UNION ALL
SELECT *, false FROM (FROM counted WHERE source <> 'live' AND study IN (FROM mixed))
ANTI JOIN stored.replayed USING (study, student, id)
UNION ALL
SELECT *, seq IS NULL FROM unchecked ANTI JOIN resent USING (study, student, id);

CREATE VIEW stored.echoes AS
SELECT study, student, decision AS id, action AS shown, chosen_by, propensity AS stated_propensity
FROM stored.events WHERE type = 'shown' AND seq IS NOT NULL
QUALIFY row_number() OVER (PARTITION BY study, student, decision ORDER BY source <> 'live', seq DESC) = 1;

CREATE VIEW decisions AS
WITH once AS NOT MATERIALIZED (
    FROM stored.decisions WHERE source = 'live'
    UNION ALL
    FROM stored.decisions ANTI JOIN stored.replayed USING (study, student, id) WHERE source <> 'live'
), echoed AS NOT MATERIALIZED (
    SELECT *, coalesce(shown = action AND chosen_by = 'policy', false) AS followed
    FROM once LEFT JOIN stored.echoes USING (study, student, id)
)
SELECT study, student, id, time, seq, source, level, problem, step, skill, allowed, arm, action, shown, chosen_by,
       action IS NOT NULL AND shown IS NOT NULL AND NOT followed AND stated_propensity IS NULL AS overridden,
       if(followed, CASE action $chance_of_action END, stated_propensity) AS propensity,
       NOT followed AND stated_propensity IS NOT NULL AS own_draw,
       $probabilities, $q_values, critical, model, model_version, shadow_version, shadow_action, message,
       received, latency_ms, $features
FROM echoed
UNION ALL BY NAME
SELECT * EXCLUDE (pretest), 'tutor' AS chosen_by, false AS overridden, true AS own_draw FROM stored.table_decisions;

-- The grade that counts, as it was sent. Within `stored`, a bare `events` would be the table with its resends.
CREATE VIEW stored.grades AS
SELECT study, student, test, latest.score, latest.max_score, sat_at, graded_at FROM (
    SELECT study, student, test, min(time) AS sat_at, max(time) AS graded_at,
           last({'score': score, 'max_score': max_score} ORDER BY time, received NULLS FIRST, seq) AS latest
    FROM main.events WHERE type = 'score' GROUP BY ALL
);

-- Points that come without full marks take those on which the rest of the test's scores agree.
CREATE VIEW scores AS
SELECT study, student, test, score,
       coalesce(grades.max_score, full_marks.max_score, if(score > 0 AND score < 1, NULL, agreed)) AS max_score,
       sat_at, graded_at
FROM stored.grades LEFT JOIN stored.full_marks USING (study, test) LEFT JOIN (
    SELECT study, test, min(max_score) AS agreed FROM stored.events WHERE type = 'score'
    GROUP BY ALL HAVING min(max_score) = max(max_score)
) USING (study, test);

-- Each grade on its study's scale, and its gains over the pretest. Episodes and the report both read these.
CREATE VIEW stored.gains AS
WITH named AS (
    SELECT scores.*, test = pretest AS is_pretest, test = posttest AS is_posttest,
           max_score IS NOT NULL OR score BETWEEN 0 AND 1 AS has_share
    FROM main.scores JOIN stored.rules
    ON rules.study = if(scores.study IN (SELECT study FROM stored.rules), scores.study, '')
), studied AS (
    -- Scores become shares only if every pretest and post-test in the study has a maximum or lies within 0 to 1.
    SELECT *, bool_and(has_share OR NOT (is_pretest OR is_posttest)) OVER (PARTITION BY study) AS shares,
           shares AND bool_and(has_share) OVER (PARTITION BY study, test) AS is_share
    FROM named
), scaled AS (
    SELECT *, score / if(is_share, coalesce(max_score, 1), 1) AS value FROM studied
), paired AS (
    SELECT *, any_value(value) FILTER (is_pretest) OVER (PARTITION BY study, student) AS pre FROM scaled
)
SELECT study, student, test, is_pretest, is_posttest, shares, sat_at, value, pre, value - pre AS gain,
       CASE WHEN is_share AND pre < 1 THEN (value - pre) / sqrt(1 - pre) END AS sqrt_nlg,
       CASE WHEN is_share AND pre < 1 THEN (value - pre) / (1 - pre) END AS nlg
FROM paired;

-- What the researcher has said of each student. As in a worker, the first arm to arrive stays, and of the rest the
-- last to arrive counts. Only between separate logs, live or imported, do the senders' clocks decide.
CREATE VIEW stored.enrolments AS
SELECT study, student, arg_min(arm, arrival) AS arm, arg_min(stratum, arrival) AS stratum,
       arg_max(class_id, arrival) AS class_id, arg_max(consent, arrival) AS consent,
       nullif(arg_max(excluded, arrival), 'no') AS excluded, max(time) AS last_seen
FROM (
    SELECT *, (max(time) OVER log, coalesce(received, 'epoch'), seq) AS arrival FROM main.events WHERE $administrative
    WINDOW log AS (PARTITION BY study, student, source, type ORDER BY received, seq)
) GROUP BY ALL;

CREATE VIEW episodes AS
WITH worked AS (
    SELECT study, student, min(time) AS started, max(time) AS last_seen, bool_or(type = 'finish') AS finished,
           arg_max(class_id, time) AS class_id
    FROM stored.events WHERE NOT $administrative GROUP BY ALL
), served AS (
    SELECT study, student, arg_min(arm, seq) AS arm FROM stored.decisions GROUP BY ALL
), tabled AS (
    SELECT study, student, sum(reward) AS outcome, any_value(pretest) AS pretest
    FROM stored.table_decisions GROUP BY ALL
), tested AS (
    SELECT study, student, any_value(shares) AS shares, any_value(pre) AS pre,
           any_value({'value': value, 'sat_at': sat_at, 'gain': gain, 'sqrt_nlg': sqrt_nlg, 'nlg': nlg})
               FILTER (is_posttest) AS post
    FROM stored.gains GROUP BY ALL
), students AS (
    SELECT study, student, coalesce(served.arm, enrolled.arm) AS arm, stratum,
           coalesce(enrolled.class_id, worked.class_id) AS class_id, coalesce(consent, true) AS consent,
           enrolled.excluded AS stated_exclusion, started, coalesce(worked.last_seen, enrolled.last_seen) AS last_seen,
           finished, tabled.outcome AS table_outcome, tabled.pretest AS table_pretest, pre, post,
           coalesce(bool_and(tested.shares) OVER (PARTITION BY study), true) AS shares
    FROM worked FULL JOIN stored.enrolments AS enrolled USING (study, student) FULL JOIN tabled USING (study, student)
    LEFT JOIN served USING (study, student) LEFT JOIN tested USING (study, student)
), ruled AS (
    SELECT students.*, simulated, dropped_after_days,
           CASE WHEN outcome = 'posttest' THEN outcome WHEN NOT shares THEN 'gain'
                WHEN outcome = 'auto' THEN 'sqrt_nlg' ELSE outcome END AS measure
    FROM students JOIN stored.rules
    ON rules.study = if(students.study IN (SELECT study FROM stored.rules), students.study, '')
), measured AS (
    SELECT *,
           coalesce(table_outcome, CASE measure WHEN 'posttest' THEN post.value WHEN 'gain' THEN post.gain
                                                WHEN 'nlg' THEN post.nlg ELSE post.sqrt_nlg END) AS value,
           coalesce(
               if(consent, NULL, 'no consent'), stated_exclusion,
               (SELECT min(reason) FROM stored.exclusions AS x WHERE x.study = ruled.study AND student GLOB pattern),
               if(shares AND greatest(pre, post.value) > 1.5, 'score far above full marks', NULL),
               if(table_outcome IS NULL AND measure LIKE '%nlg' AND pre >= 1, 'perfect pretest', NULL)) AS excluded
    FROM ruled
)
SELECT study, student,
       CASE WHEN excluded IS NOT NULL THEN 'excluded'
            WHEN value IS NOT NULL THEN 'complete'
            WHEN post IS NOT NULL THEN 'awaiting_outcome'
            WHEN coalesce(epoch(now()) - epoch(last_seen) > dropped_after_days * 86400, true) THEN 'dropped'
            WHEN finished THEN 'awaiting_outcome'
            ELSE 'active' END AS status,
       arm, class_id, stratum, consent, excluded, coalesce(table_pretest, pre) AS pretest, post.value AS posttest,
       if(excluded IS NULL, value, NULL) AS outcome, if(table_outcome IS NULL, measure, 'table') AS measure,
       started, last_seen, post.sat_at AS posttest_at, simulated
FROM measured;

CREATE VIEW transitions AS
WITH inside AS (
    SELECT decisions.* EXCLUDE ($probabilities), $drawn_probabilities, outcome, measure,
           row_number() OVER run AS position, lead(id) OVER run IS NULL AS done
    FROM decisions JOIN episodes USING (study, student)
    WHERE coalesce(time <= posttest_at, true) OR measure = 'table'
    WINDOW run AS (PARTITION BY study, student, level ORDER BY source = 'live', seq)
)
SELECT study, student, level, position, id, shown AS action, if(own_draw, shown, action) AS decided,
       CASE WHEN measure = 'table' THEN reward WHEN done THEN outcome WHEN outcome IS NOT NULL THEN 0 END AS reward,
       done,
       * EXCLUDE (study, student, level, position, id, shown, action, reward, done, outcome, measure, own_draw,
                  $q_values, message, shadow_version, shadow_action, received, latency_ms)
FROM inside;

-- A tutor may leave out the problem and which visit it is; both follow from the events before. What ends a visit
-- comes from the fold's own table, in features/stages.py.
CREATE VIEW transactions AS
WITH triggered AS (
    SELECT *, CASE WHEN type IN $work THEN 'work'
                   WHEN type = 'decision_request' OR (type = 'shown' AND decision = id) THEN level || '_decision'
                   WHEN type = 'shown' THEN level || '_shown'
                   WHEN type IN ('problem_start', 'restart') THEN type ELSE 'end' END AS trigger
    FROM events WHERE NOT late AND NOT $administrative
), placed AS (
    SELECT * REPLACE (last_value(if(trigger = 'step_shown', NULL, problem) IGNORE NULLS) OVER log AS problem),
           row_number() OVER log AS position,
           count(*) FILTER (trigger IN $leaves_a_worked_problem) OVER log AS breaks,
           (epoch_us(time) - lag(epoch_us(time)) OVER log) / 1e6 AS gap_s
    FROM triggered
    WINDOW log AS (PARTITION BY study, student ORDER BY source = 'live', seq ROWS UNBOUNDED PRECEDING)
), described AS (
    SELECT * REPLACE (last_value(curriculum_level IGNORE NULLS) OVER same_problem AS curriculum_level),
           last_value(if(type = 'shown' AND level = 'problem', action, NULL) IGNORE NULLS) OVER same_problem AS shown,
           position - row_number() OVER same_problem AS events_elsewhere
    FROM placed
    WINDOW same_problem AS (PARTITION BY study, student, problem ORDER BY position ROWS UNBOUNDED PRECEDING)
), work AS (
    SELECT *, (problem, breaks, events_elsewhere) IS DISTINCT FROM
              lag((problem, breaks, events_elsewhere)) OVER (PARTITION BY study, student ORDER BY position) AS opens
    FROM described WHERE trigger = 'work'
)
SELECT study, student, id, position, time, session, class_id, phase, curriculum_level, problem,
       coalesce(problem_view, count(*) FILTER (opens) OVER (
           PARTITION BY study, student, problem ORDER BY position)) AS problem_view,
       shown, step, skills,
       CASE WHEN correct THEN 'correct' WHEN NOT correct THEN 'incorrect' ELSE type END AS outcome,
       if(gap_s BETWEEN 0 AND $max_working_gap_s, gap_s, NULL) AS duration_s
FROM work;

-- As in DataShop, a named step is one row however often it is revisited. An unnamed one ends as it does in the fold.
CREATE VIEW student_steps AS
WITH numbered AS (
    SELECT *, if(step IS NULL, count(*) FILTER (outcome IN $ends_a_step) OVER (
                  PARTITION BY study, student, problem, problem_view, step ORDER BY position
                  ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), 0) AS unnamed
    FROM transactions
), steps AS (
    SELECT study, student, curriculum_level, problem, problem_view, step, min(position) AS position,
           arg_min(shown, position) AS shown, min(time) AS first_time,
           min(time) FILTER (outcome = 'correct') AS correct_time, max(time) AS end_time, sum(duration_s) AS duration_s,
           arg_min(outcome, position) AS first_attempt, count(*) FILTER (outcome = 'incorrect') AS incorrects,
           count(*) FILTER (outcome = 'hint') AS hints, count(*) FILTER (outcome = 'correct') AS corrects,
           arg_min(skills, position) AS skills
    FROM numbered GROUP BY study, student, curriculum_level, problem, problem_view, step, unnamed
), practised AS (
    SELECT study, student, position, place,
           row_number() OVER (PARTITION BY study, student, skill ORDER BY position) AS opportunity
    FROM (SELECT study, student, position, unnest(skills) AS skill, generate_subscripts(skills, 1) AS place FROM steps)
), counted AS (
    SELECT study, student, position, list(opportunity ORDER BY place) AS opportunities FROM practised GROUP BY ALL
)
FROM steps LEFT JOIN counted USING (study, student, position);

CREATE VIEW rejects AS
SELECT * REPLACE (if(time < now() - INTERVAL $raw_reject_days DAY, NULL, raw) AS raw) FROM stored.rejects;

CREATE VIEW imports AS FROM stored.imports;

-- Each partition switches on its own, within moments of the others. This takes the first.
CREATE VIEW promotions AS
WITH deployed AS (
    SELECT study, alias, deployment, model, model_version, min(time) AS since FROM stored.changes GROUP BY ALL
), moved AS (
    FROM deployed
    QUALIFY (model, model_version) IS DISTINCT FROM
        lag((model, model_version)) OVER (PARTITION BY study, alias ORDER BY deployment)
)
SELECT study, alias, model, model_version, since,
       lead(since) OVER (PARTITION BY study, alias ORDER BY deployment) AS until
FROM moved QUALIFY model_version IS NOT NULL;
