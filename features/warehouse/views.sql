-- What the study files say. The row with an empty name stands for every study without a file.
CREATE VIEW stored.rules AS
FROM (VALUES $rules) AS t(study, simulated, outcome, pretest, posttest, dropped_after_days);
CREATE VIEW stored.full_marks AS FROM (VALUES $full_marks) AS t(study, test, max_score);
CREATE VIEW stored.exclusions AS FROM (VALUES $exclusions) AS t(study, pattern, reason);

-- A log that was imported and later replayed into the same study counts once, as it was served.
CREATE VIEW stored.replayed AS
SELECT study, student, id FROM stored.events
WHERE source = 'live' AND seq IS NOT NULL AND study IN (SELECT study FROM stored.imports);

-- Workers drop resends within a window. Late events, scores and enrolments pass it, and are made unique here.
CREATE VIEW events AS
WITH certain AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NOT NULL AND type NOT IN ('score', 'enrol')
), doubtful AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NULL OR type IN ('score', 'enrol')
    QUALIFY row_number() OVER (PARTITION BY study, student, id ORDER BY source <> 'live', seq NULLS LAST) = 1
), mixed AS (
    SELECT DISTINCT study FROM stored.replayed
), resent AS (
    SELECT study, student, id FROM certain WHERE id IN (SELECT id FROM stored.events WHERE seq IS NULL)
)
-- The first branch takes nearly every row, and reads no ids.
SELECT *, false AS late FROM certain WHERE source = 'live' OR study NOT IN (FROM mixed)
UNION ALL
SELECT *, false FROM (FROM certain WHERE source <> 'live' AND study IN (FROM mixed))
ANTI JOIN stored.replayed USING (study, student, id)
UNION ALL
SELECT *, seq IS NULL FROM doubtful ANTI JOIN resent USING (study, student, id);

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

-- Points that come without full marks take those on which the rest of the test's scores agree.
CREATE VIEW scores AS
SELECT study, student, test, latest.score,
       coalesce(latest.max_score, full_marks.max_score,
                if(latest.score > 0 AND latest.score < 1, NULL, agreed)) AS max_score,
       sat_at, graded_at
FROM (
    SELECT study, student, test, min(time) AS sat_at, max(time) AS graded_at,
           last({'score': score, 'max_score': max_score} ORDER BY time, received NULLS FIRST, seq) AS latest
    FROM events WHERE type = 'score' GROUP BY ALL
) LEFT JOIN stored.full_marks USING (study, test) LEFT JOIN (
    SELECT study, test, min(max_score) AS agreed FROM stored.events WHERE type = 'score'
    GROUP BY ALL HAVING min(max_score) = max(max_score)
) USING (study, test);

CREATE VIEW episodes AS
WITH worked AS (
    SELECT study, student, min(time) AS started, max(time) AS last_seen, bool_or(type = 'finish') AS finished,
           arg_max(class_id, time) AS class_id
    FROM stored.events WHERE type NOT IN ('score', 'enrol') GROUP BY ALL
), enrolled AS (
    SELECT study, student, arg_min(arm, (time, seq)) AS arm, arg_min(stratum, (time, seq)) AS stratum,
           arg_max(class_id, (time, seq)) AS class_id, arg_max(consent, (time, seq)) AS consent,
           nullif(arg_max(excluded, (time, seq)), 'no') AS excluded, max(time) AS last_seen
    FROM events WHERE type IN ('score', 'enrol') GROUP BY ALL
), served AS (
    SELECT study, student, arg_min(arm, seq) AS arm FROM stored.decisions GROUP BY ALL
), tabled AS (
    SELECT study, student, sum(reward) AS outcome, any_value(pretest) AS pretest
    FROM stored.table_decisions GROUP BY ALL
), students AS (
    SELECT study, student, coalesce(served.arm, enrolled.arm) AS arm, stratum,
           coalesce(enrolled.class_id, worked.class_id) AS class_id, coalesce(consent, true) AS consent,
           enrolled.excluded AS stated_exclusion, started, coalesce(worked.last_seen, enrolled.last_seen) AS last_seen,
           finished, tabled.outcome AS table_outcome, tabled.pretest AS table_pretest
    FROM worked FULL JOIN enrolled USING (study, student) FULL JOIN tabled USING (study, student)
    LEFT JOIN served USING (study, student)
), ruled AS (
    SELECT students.*, rules.* EXCLUDE (study) FROM students JOIN stored.rules
    ON rules.study = if(students.study IN (SELECT study FROM stored.rules), students.study, '')
), tested AS (
    -- Scores become shares only if every one in the study has a maximum or lies within 0 to 1.
    SELECT ruled.*, pre.score AS pre, post.score AS post, pre.max_score AS pre_max, post.max_score AS post_max,
           post.sat_at,
           bool_and((pre.max_score IS NOT NULL OR coalesce(pre.score, 0) BETWEEN 0 AND 1)
               AND (post.max_score IS NOT NULL OR coalesce(post.score, 0) BETWEEN 0 AND 1)
           ) OVER (PARTITION BY ruled.study) AS shares
    FROM ruled
    LEFT JOIN scores AS pre ON (pre.study, pre.student, pre.test) = (ruled.study, ruled.student, ruled.pretest)
    LEFT JOIN scores AS post ON (post.study, post.student, post.test) = (ruled.study, ruled.student, ruled.posttest)
), scaled AS (
    SELECT * REPLACE (pre / if(shares, coalesce(pre_max, 1), 1) AS pre,
                      post / if(shares, coalesce(post_max, 1), 1) AS post),
           CASE WHEN outcome = 'posttest' THEN outcome WHEN NOT shares THEN 'gain'
                WHEN outcome = 'auto' THEN 'sqrt_nlg' ELSE outcome END AS measure
    FROM tested
), judged AS (
    SELECT *,
           coalesce(table_outcome, CASE
               WHEN measure = 'posttest' THEN post
               WHEN measure = 'gain' THEN post - pre
               WHEN pre < 1 THEN (post - pre) / if(measure = 'nlg', 1 - pre, sqrt(1 - pre)) END) AS value,
           coalesce(
               if(consent, NULL, 'no consent'), stated_exclusion,
               (SELECT min(reason) FROM stored.exclusions AS x WHERE x.study = scaled.study AND student GLOB pattern),
               if(shares AND greatest(pre, post) > 1.5, 'score far above full marks', NULL),
               if(table_outcome IS NULL AND measure LIKE '%nlg' AND pre >= 1, 'perfect pretest', NULL)) AS excluded
    FROM scaled
)
SELECT study, student,
       CASE WHEN excluded IS NOT NULL THEN 'excluded'
            WHEN value IS NOT NULL THEN 'complete'
            WHEN post IS NOT NULL THEN 'awaiting_outcome'
            WHEN coalesce(epoch(now()) - epoch(last_seen) > dropped_after_days * 86400, true) THEN 'dropped'
            WHEN finished THEN 'awaiting_outcome'
            ELSE 'active' END AS status,
       arm, class_id, stratum, consent, excluded, coalesce(table_pretest, pre) AS pretest, post AS posttest,
       if(excluded IS NULL, value, NULL) AS outcome, if(table_outcome IS NULL, measure, 'table') AS measure,
       started, last_seen, sat_at AS posttest_at, simulated
FROM judged;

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

-- A tutor may leave out the problem and which visit it is; both follow from the events before.
CREATE VIEW transactions AS
WITH placed AS (
    SELECT * REPLACE (last_value(problem IGNORE NULLS) OVER log AS problem),
           row_number() OVER log AS position,
           count(*) FILTER (type NOT IN ('attempt', 'hint', 'tell') AND level IS DISTINCT FROM 'step') OVER log AS breaks,
           (epoch_us(time) - lag(epoch_us(time)) OVER log) / 1e6 AS gap_s
    FROM events WHERE NOT late AND type NOT IN ('score', 'enrol')
    WINDOW log AS (PARTITION BY study, student ORDER BY source = 'live', seq ROWS UNBOUNDED PRECEDING)
), described AS (
    SELECT * REPLACE (last_value(curriculum_level IGNORE NULLS) OVER same_problem AS curriculum_level),
           last_value(if(type = 'shown' AND level = 'problem', action, NULL) IGNORE NULLS) OVER same_problem AS shown
    FROM placed
    WINDOW same_problem AS (PARTITION BY study, student, problem ORDER BY position ROWS UNBOUNDED PRECEDING)
), work AS (
    SELECT *, (problem, breaks) IS DISTINCT FROM
              lag((problem, breaks)) OVER (PARTITION BY study, student ORDER BY position) AS opens
    FROM described WHERE type IN ('attempt', 'hint', 'tell')
)
SELECT study, student, id, position, time, session, class_id, phase, curriculum_level, problem,
       coalesce(problem_view, count(*) FILTER (opens) OVER (
           PARTITION BY study, student, problem ORDER BY position)) AS problem_view,
       shown, step, skills,
       CASE WHEN correct THEN 'correct' WHEN NOT correct THEN 'incorrect' ELSE type END AS outcome,
       if(gap_s BETWEEN 0 AND 600, gap_s, NULL) AS duration_s
FROM work;

-- Where a tutor names no steps, each one runs until it is solved or told.
CREATE VIEW student_steps AS
WITH numbered AS (
    SELECT *, if(step IS NULL, count(*) FILTER (outcome IN ('correct', 'tell')) OVER (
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
