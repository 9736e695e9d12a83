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

CREATE VIEW stored.episodes AS
WITH designs AS (
    FROM stored.designs
), worked AS (
    SELECT study, student, min(time) AS started, max(time) AS last_seen, bool_or(type = 'finish') AS finished,
           arg_max(class_id, time) AS class_id
    FROM stored.events WHERE NOT $untimed GROUP BY ALL
), served AS (
    SELECT study, student, arg_min(arm, seq) AS arm FROM stored.decisions GROUP BY ALL
), tabled AS (
    SELECT study, student, avg(reward) AS mean_reward, sum(reward) + (count(*) - count(reward)) * mean_reward AS outcome,
           any_value(pretest) AS pretest
    FROM stored.table_decisions GROUP BY ALL
), tested AS (
    SELECT study, student, unit, any_value(shares) AS shares, any_value(first_pre) AS first_pre, any_value(pre) AS pre,
           any_value({'value': value, 'sat_at': sat_at, 'gain': gain, 'sqrt_nlg': sqrt_nlg, 'nlg': nlg})
               FILTER (is_posttest) AS post
    FROM stored.gains GROUP BY ALL
), pretested AS (
    SELECT study, student, any_value(shares) AS shares, any_value(first_pre) AS first_pre FROM tested GROUP BY ALL
), units AS (
    SELECT study, student, unit, min(time) AS started, max(time) AS last_seen FROM (
        SELECT study, student, unit, time FROM stored.decisions WHERE study IN (SELECT study FROM designs WHERE by_unit)
        UNION ALL SELECT study, student, unit, NULL FROM tested WHERE post IS NOT NULL
    ) GROUP BY ALL
), students AS (
    SELECT study, student, unit, coalesce(served.arm, enrolled.arm) AS arm, stratum,
           coalesce(enrolled.class_id, worked.class_id) AS class_id, coalesce(consent, true) AS consent,
           enrolled.excluded AS stated_exclusion, if(unit IS NULL, worked.started, units.started) AS started,
           coalesce(if(unit IS NULL, NULL, units.last_seen), worked.last_seen, enrolled.last_seen) AS last_seen,
           finished, tabled.outcome AS table_outcome, tabled.pretest AS table_pretest, mean_reward AS table_mean,
           first_pre,
           coalesce(bool_and(pretested.shares) OVER (PARTITION BY study), true) AS shares
    FROM worked FULL JOIN stored.enrolments AS enrolled USING (study, student) FULL JOIN tabled USING (study, student)
    LEFT JOIN served USING (study, student) LEFT JOIN pretested USING (study, student)
    LEFT JOIN units USING (study, student)
), ruled AS (
    SELECT students.*, coalesce(tested.pre, students.first_pre) AS pre, post,
           simulated, dropped_after_days, by_unit, rewarded, test_weight,
           if(test_weight <> 0, post.sat_at, NULL) AS ends_at,
           CASE WHEN outcome = 'posttest' OR (outcome = 'auto' AND tested_by_unit AND NOT has_pretest) THEN 'posttest'
                WHEN NOT students.shares THEN 'gain' WHEN outcome = 'auto' THEN 'sqrt_nlg' ELSE outcome END AS test_measure
    FROM students JOIN designs ON designs.study = if(students.study IN (SELECT study FROM designs), students.study, '')
    LEFT JOIN tested ON tested.study = students.study AND tested.student = students.student
        AND tested.unit IS NOT DISTINCT FROM students.unit
), earning AS (
    -- A missing reward counts as the mean of the episode's others.
    SELECT ruled.study, ruled.student, ruled.unit, avg(reward) AS mean_reward, avg(reward) * count(*) AS earned
    FROM ruled JOIN stored.earned ON earned.study = ruled.study AND earned.student = ruled.student
        AND earned.unit IS NOT DISTINCT FROM ruled.unit
    WHERE coalesce(time <= ends_at, true) GROUP BY ALL
), measured AS (
    SELECT ruled.*, coalesce(table_mean, mean_reward) AS mean_reward,
           if(test_weight = 0, 0, test_weight * CASE test_measure WHEN 'posttest' THEN post.value WHEN 'gain' THEN post.gain
                                                                  WHEN 'nlg' THEN post.nlg ELSE post.sqrt_nlg END) AS from_test,
           coalesce(table_outcome, from_test + if(rewarded, earned, 0)) AS value,
           coalesce(
               if(consent, NULL, 'no consent'), stated_exclusion,
               (SELECT min(reason) FROM stored.exclusions AS x WHERE x.study = ruled.study AND ruled.student GLOB pattern),
               if(test_weight <> 0 AND shares AND greatest(pre, post.value) > 1.5, 'score far above full marks', NULL),
               if(test_weight <> 0 AND table_outcome IS NULL AND test_measure LIKE '%nlg' AND pre >= 1,
                  'perfect pretest', NULL)) AS excluded
    FROM ruled LEFT JOIN earning ON earning.study = ruled.study AND earning.student = ruled.student
        AND earning.unit IS NOT DISTINCT FROM ruled.unit
)
SELECT study, student,
       CASE WHEN excluded IS NOT NULL THEN 'excluded'
            WHEN value IS NOT NULL THEN 'complete'
            WHEN post IS NOT NULL THEN 'awaiting_outcome'
            WHEN coalesce(epoch(now()) - epoch(last_seen) > dropped_after_days * 86400, true) THEN 'dropped'
            WHEN finished THEN 'awaiting_outcome'
            ELSE 'active' END AS status,
       arm, class_id, stratum, consent, excluded, coalesce(table_pretest, pre) AS pretest, post.value AS posttest,
       if(excluded IS NULL, value, NULL) AS outcome,
       CASE WHEN table_outcome IS NOT NULL THEN 'table' WHEN test_weight = 0 THEN 'reward'
            WHEN rewarded THEN test_measure || '+reward' ELSE test_measure END AS measure,
       started, last_seen, post.sat_at AS posttest_at, simulated, unit,
       by_unit, rewarded, ends_at, mean_reward, if(excluded IS NULL, from_test, NULL) AS from_test
FROM measured;

CREATE VIEW episodes AS SELECT * EXCLUDE (by_unit, rewarded, ends_at, mean_reward, from_test) FROM stored.episodes;

-- A post-test outside every unit stands for the whole course. Without one, the units' mean does.
CREATE VIEW students AS
WITH ranked AS (
    SELECT *, list_position(['complete', 'active', 'awaiting_outcome', 'dropped', 'excluded'], status) AS rank,
           dense_rank() OVER (PARTITION BY study, student ORDER BY rank, unit IS NOT NULL OR posttest IS NULL) = 1 AS counts
    FROM episodes
)
SELECT study, student, arg_min(status, rank) AS status, arm, class_id, stratum, consent,
       min(excluded) FILTER (counts) AS excluded, avg(pretest) FILTER (counts) AS pretest,
       avg(posttest) FILTER (counts) AS posttest, avg(outcome) FILTER (counts) AS outcome,
       arg_min(measure, rank) AS measure, min(started) AS started, max(last_seen) AS last_seen,
       max(posttest_at) AS posttest_at, simulated, count(unit) AS units
FROM ranked GROUP BY ALL;

CREATE VIEW transitions AS
WITH inside AS (
    SELECT decisions.* EXCLUDE ($probabilities) REPLACE (episodes.unit AS unit, if(own_draw, NULL, probabilities) AS probabilities),
           $drawn_probabilities, row_number() OVER run AS position, lead(decisions.id) OVER run IS NULL AS done,
           CASE WHEN measure = 'table' THEN decisions.reward WHEN excluded IS NOT NULL THEN NULL
                WHEN rewarded THEN earned.reward WHEN outcome IS NOT NULL THEN 0 END AS own_reward,
           if(done AND measure <> 'table', from_test, 0) AS final_reward, if(excluded IS NULL, mean_reward, NULL) AS usual
    FROM decisions JOIN stored.episodes ON episodes.study = decisions.study AND episodes.student = decisions.student
        AND (NOT by_unit OR episodes.unit IS NOT DISTINCT FROM decisions.unit)
    LEFT JOIN stored.earned ON earned.study = decisions.study AND earned.student = decisions.student
        AND earned.id = decisions.id
    WHERE coalesce(decisions.time <= ends_at, true) OR measure = 'table'
    WINDOW run AS (PARTITION BY decisions.study, decisions.student, episodes.unit, point ORDER BY source = 'live', seq)
)
SELECT study, student, level, position, id, shown AS action, if(own_draw, shown, action) AS decided,
       own_reward + final_reward AS reward, done,
       * EXCLUDE (study, student, level, position, id, shown, action, reward, done, own_reward, final_reward, usual,
                  own_draw, $q_values, q, message, shadow_version, shadow_action, received, latency_ms),
       coalesce(own_reward, usual) + final_reward AS imputed_reward
FROM inside;
