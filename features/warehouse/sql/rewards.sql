-- What each study's outcome is made of. Without weights in its file, the post-test counts; or, where there is none,
-- the rewards that the tutor sent. Units are episodes if post-tests name them, or if no test counts.
CREATE VIEW stored.designs AS
WITH sent AS (
    SELECT study, type, test, bool_or(unit IS NOT NULL) AS names_unit FROM stored.events
    WHERE type IN ('score', 'reward') GROUP BY ALL
    UNION ALL SELECT study, NULL, NULL, false FROM stored.rules
), found AS (
    SELECT sent.study, rules.* EXCLUDE (study), bool_or(test = pretest) IS TRUE AS has_pretest,
           bool_or(type = 'reward') IS TRUE AS has_rewards, bool_or(test = posttest) IS TRUE AS has_posttest,
           bool_or(test = posttest AND names_unit) IS TRUE AS tested_by_unit
    FROM sent JOIN stored.rules ON rules.study = if(sent.study IN (SELECT study FROM stored.rules), sent.study, '')
    GROUP BY ALL
), weighted AS (
    SELECT * REPLACE (coalesce(test_weight, (has_posttest OR NOT has_rewards)::INT)::DOUBLE AS test_weight,
                      coalesce(sent_weight, (has_rewards AND NOT has_posttest)::INT)::DOUBLE AS sent_weight)
    FROM found
)
SELECT *, tested_by_unit OR test_weight = 0 AS by_unit,
       (sent_weight <> 0 OR next_answer_weight <> 0 OR next_on_skill_weight <> 0 OR mastered_weight <> 0
        OR minutes_weight <> 0) IS TRUE AS rewarded
FROM weighted;

-- The last to arrive counts, and an old one that is sent again is not the last.
CREATE VIEW stored.sent AS
SELECT study, student, decision AS id, last(value ORDER BY source = 'live', seq) AS sent FROM (
    FROM stored.events WHERE type = 'reward'
    QUALIFY row_number() OVER (PARTITION BY study, student, id ORDER BY source <> 'live', seq) = 1
) GROUP BY ALL;

-- What followed each decision. Time and mastery go to the student's latest decision, at any point, so none counts twice.
CREATE VIEW stored.derived AS
WITH numbered AS (
    SELECT study, student, id, skills, credit, mastery, row_number() OVER log AS position,
           type = 'decision_request' OR (type = 'shown' AND decision = id) AS decides,
           epoch(time) - max(epoch(time)) OVER earlier AS gap_s,
           session <> last_value(session IGNORE NULLS) OVER earlier AS renamed,
           last_value(if(decides, id, NULL) IGNORE NULLS) OVER earlier AS follows,
           first_value(credit IGNORE NULLS) OVER (log ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS next_answer
    FROM main.events WHERE NOT late AND NOT $untimed
    WINDOW log AS (PARTITION BY study, student ORDER BY source = 'live', seq),
           earlier AS (PARTITION BY study, student ORDER BY source = 'live', seq
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
), spent AS (
    SELECT study, student, follows AS id, arg_min(skills[1], position) FILTER (NOT decides) AS first_skill,
           sum(if(renamed OR gap_s > $session_gap_s, 0, least(greatest(gap_s, 0), $max_working_gap_s))) / 60 AS minutes
    FROM numbered GROUP BY ALL
), tried AS (
    SELECT study, student, skills[1] AS skill, position, follows, mastery,
           row_number() OVER (PARTITION BY study, student, skills[1] ORDER BY position) AS tries
    FROM numbered WHERE mastery IS NOT NULL AND skills[1] IS NOT NULL
), reached AS (
    -- Success on other skills can lift the estimate of an untried one, so mastery also takes three first tries.
    SELECT study, student, id, count(*) AS mastered FROM (
        SELECT tried.study, student, skill, arg_min_null(follows, position) AS id
        FROM tried JOIN stored.rules ON rules.study = if(tried.study IN (SELECT study FROM stored.rules), tried.study, '')
        WHERE mastery >= mastered_at AND tries >= 3 GROUP BY ALL
    ) GROUP BY ALL
), made AS (
    SELECT study, student, id, position, next_answer, coalesce(skill, first_skill) AS skill,
           coalesce(mastered, 0) AS mastered, coalesce(minutes, 0) AS minutes
    FROM numbered JOIN stored.decided USING (study, student, id)
    LEFT JOIN spent USING (study, student, id) LEFT JOIN reached USING (study, student, id)
), answers AS (
    SELECT study, student, position, credit, unnest(skills) AS skill FROM numbered WHERE credit IS NOT NULL
)
SELECT made.study, made.student, id, next_answer, answers.credit AS next_on_skill, mastered, minutes
FROM made ASOF LEFT JOIN answers ON made.study = answers.study AND made.student = answers.student
    AND made.skill = answers.skill AND made.position < answers.position;

-- Stands in for that where no study needs it.
CREATE VIEW stored.nothing_derived AS
SELECT '' AS study, '' AS student, '' AS id, 0 AS next_answer, 0 AS next_on_skill, 0 AS mastered, 0 AS minutes LIMIT 0;

-- Each decision's reward, in the studies that count one. It is missing if any part that has a weight is.
CREATE VIEW stored.earned AS
SELECT study, student, id, time, if(by_unit, unit, NULL) AS unit,
       if(sent_weight <> 0, sent_weight * sent, 0)
       + if(next_answer_weight <> 0, next_answer_weight * next_answer, 0)
       + if(next_on_skill_weight <> 0, next_on_skill_weight * next_on_skill, 0)
       + if(mastered_weight <> 0, mastered_weight * mastered, 0)
       + if(minutes_weight <> 0, minutes_weight * minutes, 0) AS reward
FROM stored.decided JOIN (FROM stored.designs WHERE rewarded) USING (study)
LEFT JOIN stored.sent USING (study, student, id) LEFT JOIN $derived USING (study, student, id);

CREATE VIEW rewards AS
SELECT study, student, id, decided.time, seq, source, point, decided.unit, reward, sent,
       next_answer, next_on_skill, mastered, minutes
FROM stored.decided LEFT JOIN stored.earned USING (study, student, id) LEFT JOIN stored.sent USING (study, student, id)
LEFT JOIN stored.derived USING (study, student, id);
