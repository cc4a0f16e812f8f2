-- The roles of the user's tables, by oid.

-- The sharded tables. A guard follows its table and its key column through a rename. The
-- subqueries make each step a look-up by index, whatever the statistics of the catalogs say.
CREATE OR REPLACE FUNCTION shardring.sharded() RETURNS TABLE (relation oid, key_column name)
LANGUAGE plpgsql STABLE ROWS 10 SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    RETURN QUERY
    SELECT coalesce(guard.attrelid, (
               SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE n.nspname = (parse_ident(t.name))[1]::name
                  AND c.relname = (parse_ident(t.name))[2]::name)),
           coalesce(guard.attname, t.key_column::name)
      FROM shardring.tables t
      LEFT JOIN LATERAL (
           SELECT a.attrelid, a.attname
             FROM pg_depend d
             JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
            WHERE d.classid = 'pg_trigger'::regclass AND d.objid = (
                  SELECT objid FROM pg_depend
                   WHERE refclassid = 'pg_proc'::regclass AND classid = 'pg_trigger'::regclass
                     AND refobjid = (SELECT to_regproc('shardring.note_' || t.id)::oid)
                     AND (SELECT tgname = 'shardring_insert' AND tgparentid = 0
                            FROM pg_trigger WHERE oid = objid)
                   LIMIT 1)
            LIMIT 1) AS guard ON true
     WHERE t.role = 'sharded';
END $$;
CALL shardring.permit('shardring.sharded()', 'PUBLIC');

-- The partitioned table at the top of a relation, or else the relation itself.
CREATE OR REPLACE FUNCTION shardring.root_of(relation oid) RETURNS oid
LANGUAGE sql STABLE RETURN coalesce(pg_partition_root(relation)::oid, relation);
CALL shardring.permit('shardring.root_of(oid)', 'PUBLIC');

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
