-- The constraints from which the mover can be exempted: oid, name, host, whether it is exempt
-- already, and how likely it is to have raised the error with message $2 and SQLSTATE $3.
-- 1 is the likeliest, and NULL means that it cannot have.
WITH candidate AS (
    SELECT c.*, p.oid::regclass::text AS host
      FROM part p JOIN pg_constraint c ON c.conrelid = p.oid
     WHERE c.coninhcount = 0 AND (c.contype = 'c' OR c.contype = 'n' AND NOT c.convalidated)
    UNION ALL
    SELECT c.*, y.oid::regtype::text
      FROM pg_constraint c JOIN pg_type y ON y.oid = c.contypid
     WHERE c.contype = 'c' AND pg_has_role(y.typowner, 'USAGE') AND y.oid >= 16384
)
SELECT oid, format('%I of %s', conname, host) COLLATE "C" AS name, host,
       EXISTS (SELECT FROM pg_depend
                WHERE (classid, objid) = ('pg_constraint'::regclass, c.oid)
                  AND refobjid = 'shardring.is_exempt'::regproc),
       CASE WHEN contype = 'n' THEN CASE WHEN $3 = '23502' THEN 1 END
            -- Another constraint may have the same name, or a part of it.
            WHEN $3 = '23514' AND strpos($2, conname) > 0
                THEN 3 - (strpos($2, '"' || conname || '"') > 0)::int
                     - EXISTS (SELECT FROM part p JOIN pg_class t ON t.oid = p.oid
                                WHERE c.conrelid IN (p.oid, p.root)
                                  AND strpos($2, '"' || relname || '"') > 0)::int
            -- To exempt the mover from these loses nothing.
            WHEN NOT convalidated THEN 4
            -- A function may have raised the error. To validate a domain again locks its tables.
            WHEN EXISTS (SELECT FROM regexp_matches(conbin::text, 'funcid (\d+)', 'g') AS call
                           JOIN pg_proc f ON f.oid = call[1]::oid
                          WHERE f.oid >= 16384 OR f.provolatile <> 'i')
                THEN CASE WHEN conrelid <> 0 THEN 5 ELSE 6 END
       END
  FROM candidate c
 WHERE NOT to_jsonb(c) @> '{"conenforced": false}' -- older versions lack the column
 ORDER BY name
