-- What a statement may use besides the tables that it names: through functions, triggers, defaults
-- and rules. Their words decide, as in 5_fanout_2_reach.sql.

-- Every table there is, by oid, with its role and the number of its key column.
CREATE OR REPLACE FUNCTION shardring.roles() RETURNS jsonb
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    WITH registered AS MATERIALIZED (
        SELECT relation, 'sharded' AS role, key_column FROM shardring.sharded()
        UNION ALL
        SELECT c.oid, t.role, NULL
          FROM shardring.tables t
          JOIN pg_namespace n ON n.nspname = (parse_ident(t.name))[1]::name
          JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]::name
         WHERE t.role <> 'sharded'
    )
    SELECT coalesce(jsonb_object_agg(c.oid, jsonb_build_object(
               'role', coalesce(r.role, 'unregistered'),
               'key', (SELECT attnum FROM pg_attribute
                        WHERE attrelid = c.oid AND attname = r.key_column))), '{}')
      FROM pg_class c LEFT JOIN registered r ON r.relation = shardring.root_of(c.oid)
     WHERE c.oid >= 16384 AND c.relkind IN ('r', 'p')
$$;
CALL shardring.permit('shardring.roles()', 'PUBLIC');

-- A table that `roles` lacks has been made since, by the script that is running.
CREATE OR REPLACE FUNCTION shardring.role_of(relation oid, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN oid < 16384 OR relnamespace = 'shardring'::regnamespace THEN 'system'
                        WHEN relkind IN ('v', 'm') THEN 'view'
                        WHEN relkind NOT IN ('r', 'p') THEN 'other'
                        WHEN relkind = 'r' AND oid IN (SELECT inhparent FROM pg_inherits)
                        THEN 'other'
                        ELSE coalesce(roles -> shardring.root_of(oid)::text ->> 'role', 'new') END
              FROM pg_class WHERE oid = relation);
END $$;
CALL shardring.permit('shardring.role_of(oid, jsonb)', 'PUBLIC');

-- Whether the code names a function or a catalog that tells of its own server, or acts on it.
CREATE OR REPLACE FUNCTION shardring.asks_server(code text) RETURNS bool
LANGUAGE sql IMMUTABLE
RETURN code ~* ($$\m(pg_(?!catalog|sleep|(try_)?advisory|typeof|column_size|size_|input_|trigger_)$$
                || $$|information_schema|(txid_\w+|has_\w+_privilege|lo_\w+$$
                || $$|inet_(client|server)_\w+$$
                || $$|current_database|version|currval|lastval|set(val|seed|_config)|to_reg\w+$$
                || $$|(obj|col|shobj)_description|(brin|gin)_\w+|owns)"?\s*\()$$);
CALL shardring.permit('shardring.asks_server(text)', 'PUBLIC');

-- What the code may use, itself or through views and functions, that is not the same on every
-- shard; NULL if nothing. NULL for the code means that it is unknown. A trigger may ask about its
-- server, as it does whenever the application writes.
CREATE OR REPLACE FUNCTION shardring.reach(code text, roles jsonb, is_trigger bool) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN (
        WITH RECURSIVE reached(relation, role, body) AS (
            SELECT NULL::oid, NULL::text COLLATE "C", code COLLATE "C"
            UNION
            SELECT n.relation, shardring.role_of(n.relation, roles),
                   CASE WHEN n.relation IS NULL THEN shardring.routine_code(n.routine)
                        ELSE shardring.relation_code(n.relation) END
              FROM reached r, shardring.named_in(r.body) n
             WHERE shardring.role_of(n.relation, roles) IS DISTINCT FROM 'system'
        )
        SELECT min(CASE WHEN role NOT IN ('reference', 'view') THEN 'table ' || relation::regclass
                        WHEN body IS NULL THEN 'any table'
                        WHEN shardring.asks_server(body) AND NOT is_trigger
                        THEN 'the state of its own server' END)
          FROM reached);
END $$;
CALL shardring.permit('shardring.reach(text, jsonb, bool)', 'PUBLIC');

-- The same for a call of one function.
CREATE OR REPLACE FUNCTION shardring.routine_reach(routine oid, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT CASE WHEN pronamespace = 'shardring'::regnamespace
                        THEN CASE WHEN proname <> 'token' THEN 'the state of its own server' END
                        WHEN routine IN (SELECT n.routine
                                           FROM shardring.named_in(quote_ident(proname) || '(') n)
                        THEN shardring.reach(shardring.routine_code(routine), roles, false)
                        WHEN provolatile <> 'i'
                         AND (shardring.asks_server(proname || '(') OR proretset AND oid >= 16384)
                        THEN 'the state of its own server' END
              FROM pg_proc WHERE oid = routine);
END $$;
CALL shardring.permit('shardring.routine_reach(oid, jsonb)', 'PUBLIC');

-- Whether the statement may call setval, itself or through functions.
CREATE OR REPLACE FUNCTION shardring.calls_setval(statement text) RETURNS bool
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
    WITH RECURSIVE reached(body) AS (
        SELECT CASE WHEN shardring.code_of(statement) ~* $$^\s*do\M$$ THEN statement
                    ELSE shardring.code_of(statement) END COLLATE "C"
        UNION
        SELECT shardring.routine_code(routine) FROM reached, shardring.named_in(body)
    )
    SELECT EXISTS (SELECT FROM reached WHERE body ~* $$\msetval"?\s*\($$)
$body$;
CALL shardring.permit('shardring.calls_setval(text)', 'PUBLIC');

-- The oids that a parse tree has in fields of such a name.
CREATE OR REPLACE FUNCTION shardring.oids_in(tree text, field text) RETURNS SETOF oid
LANGUAGE sql IMMUTABLE ROWS 3
BEGIN ATOMIC
    SELECT DISTINCT m[1]::oid FROM regexp_matches(tree, ':(?:' || field || ') ([0-9]+)', 'g') AS m;
END;
CALL shardring.permit('shardring.oids_in(text, text)', 'PUBLIC');

-- What an INSERT (4), a DELETE (8) or an UPDATE (16) of the table sets off that may use other rows
-- than its own, as "trigger t, which may use table x"; NULL if nothing. The numbers are those of
-- pg_trigger. A row's trigger may insert into a local table, or into a sharded one, whose guard
-- checks the row.
CREATE OR REPLACE FUNCTION shardring.sets_off(relation oid, event int, roles jsonb) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $body$
DECLARE
    inserts CONSTANT text := format($$\minsert\s+into\s+(%1$s)$$, shardring.name_pattern());
BEGIN
    RETURN (
        WITH RECURSIVE
        fired AS NOT MATERIALIZED (
            SELECT g.tgrelid, g.tgname, g.tgtype, shardring.routine_code(g.tgfoid) AS code
              FROM pg_trigger g JOIN pg_proc f ON f.oid = g.tgfoid
              JOIN pg_language l ON l.oid = f.prolang
             WHERE NOT g.tgisinternal AND g.tgenabled IN ('O', 'A') AND g.tgparentid = 0
               AND f.pronamespace <> 'shardring'::regnamespace
               AND l.lanname NOT IN ('c', 'internal')
        ),
        written(root, happens) AS (
            SELECT shardring.root_of(relation), event
            UNION
            SELECT next.* FROM written w, LATERAL (
                SELECT shardring.root_of(conrelid),
                       CASE WHEN happens = 8 AND confdeltype = 'c' THEN 8 ELSE 16 END
                  FROM pg_constraint
                 WHERE confrelid = w.root
                   AND CASE happens WHEN 8 THEN confdeltype WHEN 16 THEN confupdtype END
                       IN ('c', 'n', 'd')
                UNION ALL
                SELECT n.relation, 4
                  FROM fired g, regexp_matches(g.code, inserts, 'gi') AS m,
                       shardring.named_in(m[1]) n
                 WHERE shardring.root_of(g.tgrelid) = w.root AND g.tgtype & happens <> 0
                   AND n.relation IS NOT NULL) AS next
        ),
        found(what, uses) AS (
            SELECT format('trigger %I on %s', g.tgname, g.tgrelid::regclass),
                   shardring.reach(CASE g.tgtype & 1 WHEN 0 THEN g.code
                                   ELSE regexp_replace(g.code, inserts, ' ', 'gi') END, roles, true)
              FROM written w JOIN fired g ON shardring.root_of(g.tgrelid) = w.root
             WHERE g.tgtype & happens <> 0
            UNION ALL
            SELECT format('a default or a check of %s', w.root::regclass),
                   shardring.reach(shardring.routine_code(f), roles, true)
              FROM written w, LATERAL (
                   SELECT adbin FROM pg_attrdef WHERE adrelid = w.root AND happens = 4
                   UNION ALL
                   SELECT conbin FROM pg_constraint
                    WHERE conrelid = w.root AND happens <> 8) AS e(tree),
                   shardring.oids_in(tree::text, '(?:op)?funcid') AS f
             WHERE f >= 16384 AND (SELECT lanname NOT IN ('c', 'internal') FROM pg_language
                                    WHERE oid = (SELECT prolang FROM pg_proc WHERE oid = f))
            UNION ALL
            SELECT format('rule %I on %s', rulename, ev_class::regclass), 'any table'
              FROM written w JOIN pg_rewrite ON ev_class = w.root
             WHERE ev_type = CASE happens WHEN 4 THEN '3' WHEN 8 THEN '4' ELSE '2' END
            UNION ALL
            SELECT 'a trigger', 'table ' || root::regclass FROM written
             WHERE root <> shardring.root_of(relation)
               AND shardring.role_of(root, roles) NOT IN ('sharded', 'local') AND happens = 4
        )
        SELECT min(what || ', which may use ' || uses) FROM found);
END $body$;
CALL shardring.permit('shardring.sets_off(oid, int, jsonb)', 'PUBLIC');
