-- Keeps a reference write from doing on the first shard what the others would never get.

-- Whether a table is another, or a partition of it. It locks neither.
CREATE OR REPLACE FUNCTION shardring.is_within(part oid, whole oid) RETURNS bool
LANGUAGE sql STABLE RETURN part = whole OR whole IN (SELECT pg_partition_ancestors(part));
CALL shardring.permit('shardring.is_within(oid, oid)', 'CURRENT_USER');

-- The foreign keys that the server may have checked for a write, each with the most queries that
-- this took: one for each key that a row lost, and two for SET DEFAULT. No rows are captured until
-- the first split, so there is no limit then.
CREATE OR REPLACE FUNCTION shardring.reference_key_checks(changes jsonb)
RETURNS TABLE (child oid, columns name[], queries float8)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH lost AS (
        SELECT leaf, array_agg(key::name) AS columns
          FROM jsonb_path_query(changes, '$[*].key_changes[*]') WITH ORDINALITY AS c(change, n),
               jsonb_to_record(change) AS k(leaf regclass, old jsonb, new jsonb), jsonb_each(old)
         WHERE value IS DISTINCT FROM new -> key
         GROUP BY n, leaf
    ),
    loss(leaf, columns, keys) AS (
        SELECT leaf::oid, columns, count(*)::float8 FROM lost GROUP BY 1, 2
        UNION ALL
        SELECT relation, NULL, 'Infinity' FROM shardring.reference_uses()
         WHERE NOT shardring.is_split() AND kind = 'reference' AND changed > 0
    )
    SELECT c.conrelid,
           ARRAY(SELECT attname FROM pg_attribute
                  WHERE attrelid = c.conrelid AND attnum = ANY (c.conkey)),
           keys * CASE WHEN 'd' IN (c.confupdtype, c.confdeltype) THEN 2 ELSE 1 END
      FROM loss JOIN pg_constraint c ON c.contype = 'f' AND c.conparentid = 0
     WHERE shardring.is_within(leaf, c.confrelid)
       AND EXISTS (SELECT FROM pg_attribute
                    WHERE attrelid = c.confrelid AND attnum = ANY (c.confkey)
                      AND attname = ANY (columns) IS NOT FALSE)
$$;
CALL shardring.permit('shardring.reference_key_checks(jsonb)', 'CURRENT_USER');

-- The first of those sharded tables that the write's words may lead to; NULL if none.
CREATE OR REPLACE FUNCTION shardring.reference_names(tables oid[]) RETURNS oid
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    code CONSTANT text := shardring.statement_code(
                              coalesce(current_setting('shardring.statement', true), ''));
BEGIN
    IF EXISTS (SELECT FROM shardring.reached(code) -- a query whose text is computed
                WHERE body ~* $$\mexecute\M$$ IS NOT FALSE) THEN
        RETURN tables[1];
    END IF;
    RETURN (SELECT min(relation)
              FROM shardring.reached(code, ARRAY(SELECT relation FROM shardring.sharded()), true)
             WHERE shardring.root_of(relation) = ANY (tables));
END $body$;
CALL shardring.permit('shardring.reference_names(oid[])', 'CURRENT_USER');

-- Fails if a write with these changes has used a table that is no reference table. It may add rows
-- to a local one, which is each shard's own.
--
-- And the server may check foreign keys, as the other shards will. Such a query locks rows, and
-- scans each partition once, so any further lock or scan is the user's. It may search an index
-- several times, though, unless the foreign key is that index's first column. The user's scan could
-- hide among those, so the write's words must not lead to such a table either.
CREATE OR REPLACE FUNCTION shardring.reference_check_write(changes jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    fault record;
BEGIN
    WITH use AS MATERIALIZED (
        SELECT *, coalesce(pg_partition_root(relation), relation) AS root,
               mode IN ('RowShareLock', 'RowExclusiveLock') AS locks_rows
          FROM shardring.reference_uses()
         WHERE kind = 'sharded' OR kind <> 'reference' AND shardring.is_split()
    ),
    checks AS MATERIALIZED (
        SELECT * FROM shardring.reference_key_checks(changes)
         WHERE child IN (SELECT relation FROM use WHERE locks_rows)
    ),
    total AS (
        SELECT relation, root, kind, sum(inserted) AS inserted, sum(changed) AS changed,
               sum(returned) AS returned, bool_or(locks_rows) AS locks_rows,
               bool_or(NOT locks_rows) AS locks_table,
               sum(scans) FILTER (WHERE NOT EXISTS (
                   SELECT FROM checks, pg_index i
                     JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
                    WHERE i.indexrelid = index AND shardring.is_within(relation, child)
                      AND a.attname = ANY (columns)
                      AND (a.attnum <> i.indkey[0] OR cardinality(columns) > 1))) AS scans,
               (SELECT coalesce(sum(queries), 0) FROM checks
                 WHERE shardring.is_within(relation, child)) AS queries
          FROM use GROUP BY 1, 2, 3
    )
    SELECT relation, kind, wrote, is_fault,
           array_agg(root::oid) FILTER (WHERE kind = 'sharded') OVER () AS checked INTO fault
      FROM total JOIN pg_class c ON c.oid = relation,
           LATERAL (SELECT inserted > 0 AND kind <> 'local'
                           OR changed > 0 AND (kind = 'sharded' OR queries = 0),
                           scans > queries OR returned > 0 AND queries = 0,
                           -- Using a partition may lock its parents, and nextval locks as a write.
                           CASE WHEN relkind = 'p'
                                THEN kind <> 'local' AND NOT EXISTS (
                                         SELECT FROM checks WHERE shardring.is_within(child, root))
                                ELSE locks_table OR locks_rows AND queries = 0
                                                    AND kind NOT IN ('local', 'sequence') END)
           AS did(wrote, scanned, locked),
           coalesce(wrote OR (scanned OR locked) AND kind <> 'alike', false) AS is_fault
     ORDER BY is_fault DESC, wrote DESC, relation LIMIT 1;
    IF fault.is_fault THEN
        PERFORM shardring.reference_refuse_use(fault.relation, fault.kind, fault.wrote);
    ELSIF fault.checked IS NOT NULL THEN
        PERFORM shardring.reference_refuse_use(named, 'sharded', false)
           FROM shardring.reference_names(fault.checked) AS named WHERE named IS NOT NULL;
    END IF;
END $$;
CALL shardring.permit('shardring.reference_check_write(jsonb)', 'CURRENT_USER');

-- Rises with each row that this transaction writes to the system catalogs, or with
-- `permanent_only` to those that no temporary table needs.
CREATE OR REPLACE FUNCTION shardring.catalog_tally(permanent_only bool) RETURNS int8
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT coalesce(sum(shardring.tally(oid)), 0) FROM pg_class
             WHERE oid < 16384 AND relkind = 'r' AND shardring.tally(oid) > 0
               AND relname !~ '^pg_(statistic|largeobject|shdepend)'
               AND (relname !~ '^pg_(attr|class|constraint|depend|index|namespace|sequence|type)'
                    OR NOT permanent_only));
END $$;
CALL shardring.permit('shardring.catalog_tally(bool)', 'CURRENT_USER');

-- Changes when a permanent object is made, dropped or granted. Other sessions change it too.
CREATE OR REPLACE FUNCTION shardring.schema_stamp() RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT concat_ws(' ', shardring.catalog_tally(true), count(*), sum(xid::text::int8))
              FROM (SELECT xmin, relnamespace FROM pg_class WHERE oid >= 16384
                    UNION ALL SELECT xmin, typnamespace FROM pg_type WHERE oid >= 16384
                    UNION ALL SELECT xmin, oid FROM pg_namespace) AS object(xid, schema)
             WHERE schema IN (SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|shardring$)'));
END $$;
CALL shardring.permit('shardring.schema_stamp()', 'CURRENT_USER');

-- Fails if the write in progress has changed the schema. Temporary tables do not count.
CREATE OR REPLACE FUNCTION shardring.reference_check_schema() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (SELECT tally FROM shardring.reference) = shardring.catalog_tally(false) THEN
        RETURN;
    END IF;
    IF pg_my_temp_schema() = 0
       OR (SELECT schema_stamp FROM shardring.reference) <> shardring.schema_stamp()
       OR EXISTS (SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
                   WHERE l.pid = pg_backend_pid() AND c.relpersistence <> 't'
                     AND l.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')) THEN
        RAISE 'a reference write cannot change the schema, truncate a table or refresh a view'
        USING ERRCODE = 'SR003', DETAIL = 'The other shards get only the rows that it writes.',
              HINT = 'Change the schema with `shardctl ddl`, use DELETE in place of TRUNCATE, and '
                     'refresh with `shardctl sql --all`.';
    END IF;
END $$;
CALL shardring.permit('shardring.reference_check_schema()', 'CURRENT_USER');
