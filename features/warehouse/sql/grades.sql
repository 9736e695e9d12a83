-- The grade that counts, as it was sent: the latest that is not a retake. Unless the event says which it is, a further
-- post-test is a retake if the student has worked since the first, and so is then a pretest that follows the first.
-- One thing that was shown and never touched is no work.
-- Within `stored`, a bare `events` would be the table with its resends.
CREATE VIEW stored.grades AS
WITH sent AS (
    SELECT graded.study, student, unit, test, score, max_score, regrade, time, received, seq,
           test = pretest AS is_pretest, test = posttest AS is_posttest,
           min(time) OVER (PARTITION BY graded.study, student, unit, test) AS sat_at,
           min(time) FILTER (is_posttest) OVER (PARTITION BY graded.study, student, unit) AS posttest_at
    FROM main.events AS graded JOIN stored.rules
    ON rules.study = if(graded.study IN (SELECT study FROM stored.rules), graded.study, '')
    WHERE type = 'score'
), resumed AS (
    SELECT study, student, sat_at AS posttest_at,
           least(min(time) FILTER (type IN $work), (list(time ORDER BY time) FILTER (type = 'shown'))[2]) AS resumed_at
    FROM (SELECT DISTINCT study, student, sat_at FROM sent WHERE is_posttest AND time > sat_at AND regrade IS NULL)
    JOIN stored.events USING (study, student) WHERE time > sat_at GROUP BY ALL
), judged AS (
    SELECT *, time > sat_at AND coalesce(NOT regrade, is_posttest AND time >= resumed_at, false) AS retakes_it
    FROM sent LEFT JOIN resumed USING (study, student, posttest_at)
), marked AS (
    SELECT *, retakes_it OR (is_pretest AND regrade IS NULL AND time > sat_at AND time >= posttest_at
                             AND bool_or(retakes_it) OVER (PARTITION BY study, student, unit)) IS TRUE AS is_retake
    FROM judged
)
SELECT study, student, test, latest.score, latest.max_score, sat_at, graded_at, unit, retakes FROM (
    SELECT study, student, unit, test, sat_at, max(time) FILTER (NOT is_retake) AS graded_at,
           count(*) FILTER (is_retake) AS retakes,
           last({'score': score, 'max_score': max_score} ORDER BY NOT is_retake, time, received NULLS FIRST, seq) AS latest
    FROM marked GROUP BY ALL
);

-- Points that come without full marks take those on which the rest of the test's scores agree.
CREATE VIEW scores AS
SELECT study, student, test, score,
       coalesce(grades.max_score, full_marks.max_score, if(score > 0 AND score < 1, NULL, agreed)) AS max_score,
       sat_at, graded_at, unit, retakes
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
    -- A unit without a pretest of its own takes the student's first.
    SELECT *, arg_min(value, sat_at) FILTER (is_pretest) OVER (PARTITION BY study, student) AS first_pre,
           coalesce(any_value(value) FILTER (is_pretest) OVER (PARTITION BY study, student, unit), first_pre) AS pre
    FROM scaled
)
SELECT study, student, unit, test, is_pretest, is_posttest, shares, sat_at, value, first_pre, pre, value - pre AS gain,
       CASE WHEN is_share AND pre < 1 THEN (value - pre) / sqrt(1 - pre) END AS sqrt_nlg,
       CASE WHEN is_share AND pre < 1 THEN (value - pre) / (1 - pre) END AS nlg
FROM paired;
