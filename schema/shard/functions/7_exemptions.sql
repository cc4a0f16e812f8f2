-- Exempting the mover from a constraint, which rows may have met only where and when they were
-- written. CHECK (x) becomes CHECK (shardring.is_exempt('CHECK') OR x) NOT VALID, and so goes on
-- checking every other write. It carries its own definition, and follows renamed objects.

CALL shardring.seal('shardring.validations', 'CURRENT_USER');

-- As is_mover(), but not IMMUTABLE: a session keeps the plans of a domain's constraints. And only
-- for the operator: the replica role alone lets nobody skip a CHECK.
CREATE OR REPLACE FUNCTION shardring.is_exempt(kind text) RETURNS bool
LANGUAGE sql STABLE PARALLEL SAFE
RETURN current_setting('session_replication_role') = 'replica'
       AND (current_setting('shardring.mover', true) = 'on') IS TRUE
       AND has_schema_privilege('shardring', 'CREATE');
CALL shardring.permit('shardring.is_exempt(text)', 'PUBLIC');

-- Exempts the mover from a constraint, or ends that. If the constraint has gone, does nothing.
CREATE OR REPLACE PROCEDURE shardring.set_exempt(constraint_id oid, exempt bool)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old        pg_constraint;
    kind       text;
    host       text;
    condition  text;
    attribute  name;
    definition text;
    comments   text;
BEGIN
    -- Lock before reading the definition. The advisory lock stands in for a domain's.
    PERFORM pg_advisory_xact_lock(1397902919, 9); -- LOCK_EXEMPTION
    FOR host IN SELECT conrelid::regclass FROM pg_constraint
                 WHERE oid = constraint_id AND conrelid <> 0 LOOP
        EXECUTE 'LOCK ' || host;
    END LOOP;
    SELECT * INTO old FROM pg_constraint WHERE oid = constraint_id;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    kind := CASE old.conrelid WHEN 0 THEN 'DOMAIN' ELSE 'TABLE' END;
    host := coalesce(nullif(old.conrelid, 0)::regclass::text, old.contypid::regtype::text);
    condition := pg_get_expr(old.conbin, old.conrelid);
    attribute := (SELECT attname FROM pg_attribute
                   WHERE (attrelid, attnum) = (old.conrelid, old.conkey[1]));
    definition := CASE
        WHEN exempt AND old.contype = 'n' THEN
            format('CHECK (shardring.is_exempt(''NOT NULL'') OR num_nulls(%I) = 0)', attribute)
        WHEN exempt THEN format('CHECK (shardring.is_exempt(''CHECK'') OR (%s))', condition)
        WHEN condition ^@ '(shardring.is_exempt(''NOT NULL''' THEN format('NOT NULL %I', attribute)
        ELSE regexp_replace(condition, '^\(shardring\.is_exempt\(\S+\) OR ', 'CHECK (')
    END;

    -- The partitions' copies go with it, and each may be valid or have a comment.
    WITH copy(oid, name, is_valid, is_top) AS (
        VALUES (old.oid, host, old.convalidated, true)
        UNION ALL
        SELECT c.oid, t.relid::text, c.convalidated, false
          FROM pg_partition_tree(nullif(old.conrelid, 0)) t
          JOIN pg_constraint c ON c.conrelid = t.relid AND c.conname = old.conname
         WHERE t.level > 0
    ),
    noted AS (
        INSERT INTO shardring.validations
        SELECT format('ALTER %s %s VALIDATE CONSTRAINT %I', kind, name, old.conname), name
          FROM copy WHERE is_valid AND (is_top OR NOT old.convalidated)
        ON CONFLICT DO NOTHING
    )
    SELECT string_agg(format('COMMENT ON CONSTRAINT %I ON %s %s IS %L;', old.conname,
                             nullif(kind, 'TABLE'), name, text), '')
      INTO comments FROM copy, obj_description(oid, 'pg_constraint') AS text WHERE text IS NOT NULL;

    EXECUTE format('ALTER %1$s %2$s DROP CONSTRAINT %3$I; '
                   'ALTER %1$s %2$s ADD CONSTRAINT %3$I %4$s %5$s NOT VALID; %6$s',
                   kind, host, old.conname, definition,
                   CASE WHEN old.connoinherit THEN 'NO INHERIT' END, comments);
END $$;
CALL shardring.permit('shardring.set_exempt(oid, bool)', 'CURRENT_USER');
