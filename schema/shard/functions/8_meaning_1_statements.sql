-- What shardctl must know to tell whether a statement means the same on shards as on one database.
-- These functions only collect facts, as JSON. migrations/meaning judges them.

-- A relation's facts. `trees` are a view's query, or the conditions of the policies in force.
-- Behind a view those depend on its owner, so all count there.
CREATE OR REPLACE FUNCTION shardring.relation_facts(relation oid, roles jsonb, in_view bool,
                                                    writes bool) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    root  CONSTANT oid := shardring.root_of(relation);
    key   CONSTANT int := (SELECT a.attnum FROM pg_attribute a JOIN pg_attribute r USING (attname)
                            WHERE a.attrelid = relation AND r.attrelid = root
                              AND r.attnum = (roles -> root::text ->> 'key')::int);
    facts jsonb;
BEGIN
    SELECT jsonb_build_object(
               'name', oid::regclass::text, 'role', shardring.role_of(oid, roles), 'key', key,
               'oid', relation::int8, 'root', root::int8, 'stored', relkind = 'm',
               'trees', ARRAY(
                   SELECT ev_action::text FROM pg_rewrite
                    WHERE ev_class = relation AND ev_type = '1' AND relation >= 16384
                   UNION ALL
                   SELECT tree::text
                     FROM pg_policy, LATERAL (VALUES (polqual), (polwithcheck)) AS p(tree)
                    WHERE polrelid = relation AND tree IS NOT NULL
                      AND (row_security_active(relation) OR relrowsecurity AND in_view)),
               -- A trigger may change a key that is put into it, or a collation make two keys equal.
               'loses_keys', EXISTS (SELECT FROM pg_trigger WHERE tgtype & 3 = 3 -- BEFORE, for each row
                                        AND shardring.root_of(tgrelid) = root)
                          OR EXISTS (SELECT FROM pg_attribute
                                       JOIN pg_collation c ON c.oid = attcollation
                                      WHERE attrelid = relation AND NOT collisdeterministic),
               -- Each shard would draw its own values for the same row.
               'draws', EXISTS (SELECT FROM pg_attrdef, shardring.oids_in(adbin::text, 'funcid') f
                                 WHERE adrelid = relation
                                   AND (SELECT provolatile = 'v' AND proname <> 'nextval'
                                          FROM pg_proc WHERE oid = f)))
      INTO facts FROM pg_class WHERE oid = relation;
    IF NOT writes THEN
        RETURN facts;
    END IF;
    RETURN facts || jsonb_build_object(
        'insert', shardring.sets_off(relation, 4, roles),
        'delete', shardring.sets_off(relation, 8, roles),
        'update', shardring.sets_off(relation, 16, roles),
        'keyless_index', (SELECT min(indexrelid::regclass::text) FROM pg_index
                           WHERE indrelid = relation AND (indisunique OR indisexclusion)
                             AND (key = ANY ((indkey::int2[])[:indnkeyatts - 1])) IS NOT TRUE));
END $$;
CALL shardring.permit('shardring.relation_facts(oid, jsonb, bool, bool)', 'PUBLIC');

-- A parse tree, with the facts of each relation and function that it leads to.
CREATE OR REPLACE FUNCTION shardring.tree_facts(tree text, roles jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    -- A statement takes ROW EXCLUSIVE, which is 3, on the tables that it writes.
    written   CONSTANT oid[] := ARRAY(SELECT m[1] FROM regexp_matches(
                                          tree, ':relid ([0-9]+) [^{}]*:rellockmode 3', 'g') AS m);
    relations jsonb;
BEGIN
    WITH RECURSIVE used(relation, in_view, facts) AS (
        SELECT r, false, shardring.relation_facts(r, roles, false, r = ANY (written))
          FROM shardring.oids_in(tree, 'relid') AS r WHERE r <> 0
        UNION
        SELECT r, true, shardring.relation_facts(r, roles, true, r = ANY (written))
          FROM used u, shardring.oids_in(u.facts ->> 'trees', 'relid') AS r
         WHERE r NOT IN (0, u.relation)
    )
    SELECT jsonb_object_agg(relation, facts ORDER BY in_view) INTO relations FROM used;

    RETURN jsonb_build_object('tree', tree, 'relations', relations, 'functions', (
        SELECT jsonb_object_agg(oid, jsonb_build_object(
                   'name', oid::regproc::text, 'uses', shardring.routine_reach(oid, roles),
                   'kind', CASE WHEN pronamespace = 'shardring'::regnamespace THEN proname
                                WHEN provolatile = 'v' THEN 'volatile'
                                WHEN prokind = 'a' AND (oid >= 16384 OR proname ~ 'agg|any_value')
                                THEN 'gathers'
                                WHEN oid >= 16384 THEN ''
                                WHEN proname ~ '^(int[248]{1,2}|text|uuid_)eq$' THEN 'equals'
                                WHEN proname ~ '^([lr]pad|to_char|left|right|substr(ing)?)$'
                                THEN 'cuts'
                                WHEN prosrc ~ '^(int[248]{2}|i[24]toi[24])$' THEN 'widens' END))
          FROM pg_proc
         WHERE oid = ANY (ARRAY(SELECT shardring.oids_in(concat(tree, relations),
                                                         '(?:op)?funcid|(?:agg|win)fnoid')))));
END $$;
CALL shardring.permit('shardring.tree_facts(text, jsonb)', 'PUBLIC');

-- The facts of a query or a write, which is not run. A BEGIN ATOMIC body is stored as a parse tree,
-- in which every name is resolved. This reads the statement on the caller's search path.
CREATE OR REPLACE FUNCTION shardring.describe(statement text, roles jsonb, with_values bool)
RETURNS jsonb LANGUAGE plpgsql SET check_function_bodies = off SET client_min_messages = error AS $$
DECLARE
    -- A transaction that has used pg_temp cannot be prepared, so that is the second choice.
    holder pg_catalog.text := pg_catalog.format('%s.shardring_statement_%s()',
        CASE WHEN pg_catalog.has_schema_privilege('shardring', 'CREATE') THEN 'shardring'
             ELSE 'pg_temp' END, pg_catalog.pg_backend_pid());
    tree   pg_catalog.text;
BEGIN
    EXECUTE pg_catalog.format(E'CREATE PROCEDURE %s BEGIN ATOMIC\n%s\n; END', holder, statement);
    SELECT prosqlbody INTO STRICT tree FROM pg_catalog.pg_proc
     WHERE oid OPERATOR(pg_catalog.=) pg_catalog.to_regprocedure(holder)::pg_catalog.oid;
    RAISE SQLSTATE 'SR000'; -- takes the procedure away again
EXCEPTION WHEN SQLSTATE 'SR000' THEN
    -- A script may have very many constants, and only a regclass matters there.
    IF NOT with_values THEN
        tree := pg_catalog.regexp_replace(tree, '[{]CONST :(?!consttype 2205 )[^}]*', '{CONST', 'g');
    END IF;
    RETURN shardring.tree_facts(tree, roles);
END $$;
CALL shardring.permit('shardring.describe(text, jsonb, bool)', 'PUBLIC');
