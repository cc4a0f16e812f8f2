-- The ids of the reference tables that differ between the surveys $1 and $2.
SELECT DISTINCT (part ->> 'id')::int
  FROM jsonb_array_elements($2::jsonb -> 'parts') AS part
 WHERE part ->> 'role' = 'reference' AND NOT $1::jsonb -> 'parts' @> jsonb_build_array(part)
