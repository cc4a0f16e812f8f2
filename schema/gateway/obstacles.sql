-- Run on a shard: whether the gateway can answer the query with the parse tree $1. The columns are
-- those of migrations/gateway/query.c.
--
-- The gateway runs the query, its views and its functions. Queries and views are judged by their
-- trees, and functions by their words. Policies run on the shards, and are not followed.
WITH RECURSIVE tree(relation, text) AS (
    SELECT NULL::oid, $1::text COLLATE "C"
    UNION
    SELECT r, ev_action::text
      FROM tree, shardring.oids_in(text, 'relid') AS r
      LEFT JOIN pg_rewrite ON ev_class = r AND ev_type = '1' AND r >= 16384
     WHERE r <> 0
),
registered(roles) AS MATERIALIZED (SELECT shardring.roles()),
called AS (
    SELECT p.oid, proname,
           p.oid >= 16384 AND pronamespace <> 'shardring'::regnamespace
           AND (prokind = 'a' OR lanname NOT IN ('c', 'internal')) AS has_code
      FROM pg_proc p JOIN pg_language l ON l.oid = prolang
     WHERE p.oid IN (SELECT shardring.oids_in(text, '(?:op)?funcid|(?:agg|win)fnoid') FROM tree)
       AND (pronamespace, proname) <> ('shardring'::regnamespace, 'owns')
),
-- `code` keeps the names of schemas, which `body` lacks.
reached AS (
    SELECT r.*, prosecdef,
           coalesce('function ' || routine::regproc, 'view ' || relation::regclass) AS what,
           shardring.code_of(coalesce(pg_get_function_sqlbody(routine), prosrc,
                                      pg_get_viewdef(relation))) AS code
      FROM registered, called,
           shardring.reached(shardring.call_of(called.oid),
                             ARRAY(SELECT jsonb_object_keys(roles)::oid)) r
      LEFT JOIN pg_proc p ON p.oid = routine
     WHERE has_code AND coalesce(relation, routine) IS NOT NULL
),
used AS (
    SELECT oid::regclass AS relation, relispartition, shardring.role_of(oid, roles) AS role
      FROM registered, pg_class
     WHERE oid IN (SELECT relation FROM tree UNION SELECT relation FROM reached)
),
-- What asks_server() lets a shard do, and has another effect in the gateway.
pattern(own_state, role) AS (
    VALUES ($$\m(current_(setting|catalog)|nextval|pg_(try_)?advisory\w*|pg_column_size|ctid|$$
            || $$tableoid|[xc]m(in|ax)|reg(class|proc\w*|role|namespace))\M|$$
            || $$\mshardring"?\s*\.\s*"?(?!token\M)$$,
            $$\m(current_role|(current_|session_)?user)\M$$)
),
obstacle(rank, reason) AS (
    SELECT 1, format('%s may write', what) FROM reached
     WHERE code ~* $$\m(insert|update|delete|merge|truncate|create|alter|drop|notify|share)\s$$
    UNION ALL
    SELECT 2, format('it cannot be seen what %s runs', what) FROM reached WHERE body IS NULL
    UNION ALL
    SELECT 3, format(CASE WHEN relispartition THEN '%s is a partition, and it has only whole tables'
                          ELSE 'each shard has its own %s' END, relation)
      FROM used WHERE relispartition OR role NOT IN ('sharded', 'reference', 'view')
    UNION ALL
    SELECT 4, format('%s would use the gateway''s own server', oid::regproc)
      FROM called, registered, pattern
     WHERE NOT has_code AND (proname ~ own_state OR shardring.routine_reach(oid, roles) IS NOT NULL)
    UNION ALL
    SELECT 4, format('%s may use the gateway''s own server', what) FROM reached, pattern
     WHERE shardring.asks_server(code) OR code ~* own_state OR prosecdef AND code ~* role
    UNION ALL
    SELECT 5, format('%s may read sequence %s', what, oid::regclass)
      FROM reached, shardring.names_in(code) JOIN pg_class ON relname = word AND relkind = 'S'
    UNION ALL
    -- It would give a value of its own where the gateway fails in order to stay exact.
    SELECT 6, format('%s catches every error of its queries', what) FROM reached r
     WHERE code ~* $$\m(when|or)\s+(others|serialization_failure|transaction_rollback)\M$$
       AND EXISTS (SELECT FROM shardring.reached(r.body) WHERE relation IS NOT NULL)
    UNION ALL
    SELECT 7, reason FROM tree JOIN (VALUES
        (':hasForUpdate true', 'the query locks rows'),
        (':varattno -', 'it has no system columns'),
        (':tablesample [{]', 'it cannot take a TABLESAMPLE'),
        -- The order of these fields depends on the version.
        (':inh false :relkind p |:relkind p :rellockmode \d+ :tablesample <> :lateral \w+ :inh false',
         'it would ignore ONLY before a partitioned table'),
        ('SQLVALUEFUNCTION :op 13 ', 'it has its own CURRENT_CATALOG'),
        -- regproc, regprocedure, regclass, regnamespace and regrole
        (':(const|result|funcresult)type (24|2202|2205|4089|4096) ', 'its objects have other oids')
    ) AS form(pattern, reason) ON text ~ pattern
)
SELECT (SELECT reason FROM obstacle ORDER BY rank, reason LIMIT 1),
       EXISTS (SELECT FROM shardring.gateway WHERE address IS NOT NULL),
       -- CURRENT_ROLE, CURRENT_USER, USER and SESSION_USER
       EXISTS (SELECT FROM tree WHERE text ~ 'SQLVALUEFUNCTION :op (9|1[012]) ')
       OR EXISTS (SELECT FROM reached, pattern WHERE code ~* role),
       ARRAY(SELECT relation::text FROM used),
       to_json(ARRAY(SELECT relation::text FROM used WHERE row_security_active(relation)))
