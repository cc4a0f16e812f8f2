-- The settings that may differ from a model's, for some role or for all, as JSON for
-- setting_differences.sql. $1 is the model's result of settings.sql, and $2 this database's own.
WITH side(is_model, facts) AS (VALUES (true, $1::jsonb), (false, $2::jsonb)),
operators(model, own) AS (SELECT $1::jsonb ->> 'operator', $2::jsonb ->> 'operator'),
place AS (
    SELECT is_model, p.*
      FROM side, jsonb_to_recordset(facts -> 'places')
                 AS p(name text, role text, rank int, value text, is_hidden bool)
),
login AS (
    SELECT is_model, l.*
      FROM side, jsonb_to_recordset(facts -> 'logins')
                 AS l(name text, is_superuser bool, has_access bool)
),
-- The two operators count as one role.
role(model, own, is_superuser) AS (
    SELECT name, name, bool_or(is_superuser) FROM login WHERE name <> (SELECT own FROM operators)
     GROUP BY name HAVING count(*) = 2 AND bool_or(has_access)
    UNION ALL
    SELECT *, false FROM operators
),
-- The role '' stands for all that have no value of their own.
asked(name, model, own) AS (
    SELECT name, '', '' FROM place
    UNION
    SELECT name, model, own
      FROM place JOIN role ON role = CASE WHEN is_model THEN model ELSE own END
),
winner AS (
    SELECT DISTINCT ON (is_model, name, role) * FROM place ORDER BY is_model, name, role, rank
),
candidate AS (
    SELECT a.name, a.own AS role, ARRAY[theirs.value, ours.value] AS values,
           ARRAY[theirs.is_hidden, ours.is_hidden] AS hidden,
           ours.rank = 0 AND NOT ours.is_model AS in_address,
           -- A DateStyle may give only one of its two parts.
           ARRAY(SELECT value FROM place WHERE (name, rank) = (a.name, 5) ORDER BY NOT is_model)
               AS bases,
           ARRAY(SELECT rank FROM place WHERE NOT is_model AND (name, role) = (a.name, a.own)
                                          AND (rank < 5 OR ours.rank = 5)) AS ranks
      FROM asked a,
           LATERAL (SELECT * FROM winner WHERE is_model AND name = a.name AND role IN ('', a.model)
                     ORDER BY rank LIMIT 1) AS theirs,
           -- A role with no value of its own here gets the model's, once that for all is mended.
           LATERAL (SELECT * FROM winner
                     WHERE name = a.name
                       AND CASE WHEN is_model THEN role = '' AND a.own <> '' AND NOT is_hidden
                                ELSE role IN ('', a.own) END
                     ORDER BY is_model OR rank > 0, role = '', NOT is_model LIMIT 1) AS ours
     WHERE NOT (theirs.rank = 5 AND ours.rank = 5 AND $1::jsonb -> 'server' = $2::jsonb -> 'server')
       AND CASE WHEN NOT theirs.is_hidden AND NOT ours.is_hidden
                THEN theirs.value IS DISTINCT FROM ours.value OR a.name = 'DateStyle'
                -- A hidden value matters only if some role gets it.
                ELSE a.own <> '' OR EXISTS (
                         SELECT FROM role r WHERE NOT is_superuser AND NOT EXISTS (
                             SELECT FROM place WHERE name = a.name
                                AND role = CASE WHEN is_model THEN r.model ELSE r.own END)) END
)
SELECT set_config('shardring.candidates',
                  coalesce(json_agg(c ORDER BY name, role)::text, '[]'), true)
  FROM candidate c;
