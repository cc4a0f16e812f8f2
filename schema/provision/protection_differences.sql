-- How this database's protections differ from a model's. $1 is the model's result of
-- schema/provision/protections.sql, and $2 this database's own. The columns are those of
-- migrations/provision/grants.c.
WITH side(is_model, facts) AS (VALUES (true, $1::json), (false, $2::json)),
object AS (
    SELECT object, count(DISTINCT is_model) = 2 AS on_both, bool_or(lends AND NOT is_model) AS lends
      FROM side, json_to_recordset((facts ->> 'objects')::json) AS o(object text, lends bool)
     GROUP BY object
),
fact AS (
    SELECT is_model, f.*, count(*) OVER (PARTITION BY text) AS versions,
           bool_or(is_model) OVER same AND bool_or(NOT is_model) OVER same AS agreed
      FROM side, json_to_recordset((facts ->> 'facts')::json)
                 AS f(object text, text text, canonical text, make text, unmake text,
                      is_lending bool)
    WINDOW same AS (PARTITION BY text, canonical)
)
SELECT is_model, text, CASE WHEN is_model THEN make ELSE unmake END, false, false, false
  FROM fact JOIN object USING (object)
 WHERE NOT agreed AND (on_both OR lends AND is_lending)
   -- A definition is listed only where it matters, so one side may lack it for another reason.
   AND (unmake IS NOT NULL OR is_model AND versions > 1)
 ORDER BY object, is_model, text;
