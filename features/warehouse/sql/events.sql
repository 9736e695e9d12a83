-- What the study files say. The row with an empty name stands for every study without a file.
CREATE VIEW stored.rules AS
FROM (VALUES $rules) AS t(study, simulated, outcome, pretest, posttest, dropped_after_days, mastered_at, $weights);
CREATE VIEW stored.full_marks AS FROM (VALUES $full_marks) AS t(study, test, max_score);
CREATE VIEW stored.exclusions AS FROM (VALUES $exclusions) AS t(study, pattern, reason);

-- A log that was imported and later replayed into the same study counts once, as it was served.
CREATE VIEW stored.replayed AS
SELECT study, student, id FROM stored.events
WHERE source = 'live' AND seq IS NOT NULL AND study IN (SELECT study FROM stored.imports);

-- Workers drop resends within a student's recent ids. Late and untimed events get past that, and are made unique here.
CREATE VIEW events AS
WITH counted AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NOT NULL AND NOT $untimed
), unchecked AS NOT MATERIALIZED (
    FROM stored.events WHERE seq IS NULL OR $untimed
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

CREATE VIEW stored.decided AS
FROM stored.decisions WHERE source = 'live'
UNION ALL
FROM stored.decisions ANTI JOIN stored.replayed USING (study, student, id) WHERE source <> 'live';

CREATE VIEW decisions AS
WITH echoed AS NOT MATERIALIZED (
    SELECT *, coalesce(shown = action AND chosen_by = 'policy', false) AS followed
    FROM stored.decided LEFT JOIN stored.echoes USING (study, student, id)
)
SELECT study, student, id, time, seq, source, level, problem, step, skill, allowed, arm, action, shown, chosen_by,
       action IS NOT NULL AND shown IS NOT NULL AND NOT followed AND stated_propensity IS NULL AS overridden,
       if(followed, coalesce(CASE action $chance_of_action END, probabilities[list_position(allowed, action)]),
          stated_propensity) AS propensity,
       NOT followed AND stated_propensity IS NOT NULL AS own_draw,
       $probabilities, $q_values, critical, model, model_version, shadow_version, shadow_action, message,
       received, latency_ms, $features,
       point, unit, default_action, context, scores, mastery, attributes, masteries,
       if(action IS NOT NULL, coalesce(probabilities, [CASE name $chance_of_action END FOR name IN allowed]), NULL)
           AS probabilities,
       if(model IS NOT NULL, coalesce(q, [CASE name $value_of_action END FOR name IN allowed]), NULL) AS q
FROM echoed
UNION ALL BY NAME
SELECT * EXCLUDE (pretest), 'tutor' AS chosen_by, false AS overridden, true AS own_draw FROM stored.table_decisions;
