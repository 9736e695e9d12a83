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
