-- Keeps a reference read or write, which runs on one shard, to tables that all shards have alike.
--
-- It judges what the statement did. Locks show each table that a plan names. The server's counters
-- show each scan, even in a subtransaction that failed and lost its locks. Words decide only what
-- leaves neither trace.

DROP FUNCTION IF EXISTS shardring.sharded_tally();

-- The counters that are not zero, for users' tables and indexes and those of large objects. They
-- may include earlier transactions of this session.
CREATE OR REPLACE FUNCTION shardring.counters()
RETURNS TABLE (relation oid, scans int8, returned int8, inserted int8, changed int8)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT *
      FROM (SELECT oid, pg_stat_get_xact_numscans(oid), pg_stat_get_xact_tuples_returned(oid),
                   pg_stat_get_xact_tuples_inserted(oid),
                   pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)
              FROM pg_class
             WHERE (oid >= 16384 OR oid IN (2613, 2683, 2995, 2996)) -- pg_largeobject*
               AND relnamespace NOT IN ('shardring'::regnamespace, 'pg_toast'::regnamespace)
               AND relpersistence <> 't') AS c(relation, scans, returned, inserted, changed)
     WHERE scans + returned + inserted + changed > 0;
END;
CALL shardring.permit('shardring.counters()', 'PUBLIC');

-- Comes before the statement, and refuses what no later check would see. Says whether the statement
-- may use a table and keep no lock on it, as a function can.
CREATE OR REPLACE FUNCTION shardring.reference_check_text(statement text) RETURNS bool
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan
AS $body$
DECLARE
    facts  CONSTANT text := $$\m(pg_(\w*relation|table|indexes|database|tablespace)_size$$
                         || $$|pg_stat(s|io|istic)?(_\w+)?|pgstat\w+|rel(tuples|pages)$$
                         || $$|pg_sequence(s|_last_value))\M$$;
    writes CONSTANT bool := NOT current_setting('transaction_read_only')::bool;
    fact   text;
    hides  bool;
BEGIN
    SELECT min(regexp_substr(body, facts, 1, 1, 'i')),
           bool_or(routine IS NOT NULL OR body ~* $$\m(do|lo_\w+|loread|pg_largeobject\w*)\M$$)
      INTO fact, hides FROM shardring.reached(shardring.statement_code(statement));

    IF fact IS NOT NULL AND shardring.is_split() THEN
        RAISE 'a reference read or write cannot read sizes or statistics'
        USING ERRCODE = 'SR007', HINT = 'Ask each shard, in a fan-out or by its name.',
              DETAIL = format('It may use %s, which tells of one shard alone.', fact);
    ELSIF writes AND shardring.is_split() AND shardring.calls_setval(statement) THEN
        RAISE 'a reference write cannot call setval'
        USING ERRCODE = 'SR003',
              DETAIL = 'The statement, or a function, trigger or default that it uses, may set one '
                       'shard''s range of a sequence.',
              HINT = 'Call it on a named shard, within the range that `shardctl ids list` shows.';
    END IF;
    RAISE SQLSTATE 'SR099'; -- gives up the locks that the walk has taken
EXCEPTION WHEN SQLSTATE 'SR099' THEN
    PERFORM set_config('shardring.statement', statement, true) WHERE writes;
    -- Casts, operators and domains can call a function that no word names.
    RETURN hides
        OR EXISTS (SELECT FROM (SELECT castfunc FROM pg_cast WHERE oid >= 16384
                                UNION ALL
                                SELECT oprcode FROM pg_operator WHERE oid >= 16384) AS u(f)
                    WHERE (SELECT prolang NOT IN (12, 13) FROM pg_proc WHERE oid = f)) -- not in C
        OR EXISTS (SELECT FROM pg_constraint
                    WHERE contypid >= 16384 AND conbin::text ~ 'funcid [0-9]{5}');
END $body$;
CALL shardring.permit('shardring.reference_check_text(text)', 'PUBLIC');

-- Comes before the statement too. Counting takes time for each table of the database.
CREATE OR REPLACE FUNCTION shardring.reference_watch(counts bool DEFAULT true) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
BEGIN
    IF NOT counts THEN
        SET LOCAL shardring.counters = 'null';
        RETURN;
    END IF;
    IF NOT current_setting('track_counts')::bool THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'a reference read or write needs track_counts, which is off',
              HINT = 'ALTER SYSTEM RESET track_counts; SELECT pg_reload_conf();';
    END IF;
    SET LOCAL max_parallel_workers_per_gather = 0; -- a worker has counters of its own
    PERFORM set_config('shardring.counters', coalesce(json_agg(c), '[]')::text, true)
       FROM shardring.counters() c;
END $$;
CALL shardring.permit('shardring.reference_watch(bool)', 'PUBLIC');

-- What a relation is to a reference call: 'reference', 'sharded', 'local', 'unregistered',
-- 'foreign', 'sequence', 'large object', or 'alike' if it may be read and not written.
CREATE OR REPLACE FUNCTION shardring.reference_kind(relation oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    guard name := (SELECT tgname FROM pg_trigger
                    WHERE tgrelid = relation
                      AND tgname IN ('shardring_reference', 'shardring_insert') LIMIT 1);
    kind  "char";
BEGIN
    IF guard IS NOT NULL THEN
        RETURN CASE guard WHEN 'shardring_reference' THEN 'reference' ELSE 'sharded' END;
    END IF;
    kind := (SELECT relkind FROM pg_class WHERE oid = relation);
    IF kind IN ('m', 'v') THEN -- as its sources, and those of its functions
        RETURN (SELECT CASE WHEN bool_or(source = 'sharded') THEN 'sharded'
                            WHEN bool_or(source NOT IN ('reference', 'alike')) THEN 'unregistered'
                            ELSE 'alike' END
                  FROM pg_rewrite r, LATERAL (
                       SELECT shardring.reference_kind(refobjid) FROM pg_depend
                        WHERE (classid, objid) = (r.tableoid, r.oid)
                          AND refclassid = 'pg_class'::regclass AND refobjid <> r.ev_class
                       UNION ALL
                       SELECT CASE WHEN body IS NULL THEN 'any table'
                                   WHEN (SELECT relkind NOT IN ('m', 'v') FROM pg_class
                                          WHERE oid = w.relation)
                                   THEN shardring.reference_kind(w.relation) END
                         FROM shardring.oids_in(ev_action::text, '(?:op)?funcid|aggfnoid') f,
                              shardring.reached(shardring.call_of(f)) w) AS s(source)
                 WHERE r.ev_class = reference_kind.relation AND r.ev_type = '1');
    END IF;
    RETURN CASE
        WHEN kind = 'S' THEN 'sequence'
        WHEN kind = 'f' THEN 'foreign'
        WHEN relation < 16384 THEN 'large object'
        WHEN EXISTS (SELECT FROM shardring.tables t,
                                 pg_identify_object_as_address(
                                     'pg_class'::regclass,
                                     coalesce(pg_partition_root(relation), relation), 0) AS root
                      WHERE t.role = 'local' AND parse_ident(t.name) = root.object_names)
             THEN 'local'
        WHEN EXISTS (SELECT FROM pg_depend -- of an extension, such as spatial_ref_sys
                      WHERE (classid, objid, deptype) = ('pg_class'::regclass, relation, 'e'))
             THEN 'alike'
        ELSE 'unregistered' END;
END $$;
CALL shardring.permit('shardring.reference_kind(oid)', 'PUBLIC');

-- What this transaction has done since reference_watch() to users' tables: a row for each lock,
-- and for each table or index whose counters have risen.
CREATE OR REPLACE FUNCTION shardring.reference_uses()
RETURNS TABLE (relation regclass, index oid, kind text, mode text, scans int8, returned int8,
               inserted int8, changed int8)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    before text := nullif(current_setting('shardring.counters', true), '');
BEGIN
    IF before IS NULL THEN
        RAISE invalid_transaction_state
        USING MESSAGE = 'a reference read or write cannot end its transaction, or RESET ALL';
    END IF;
    RETURN QUERY
    WITH use(oid, mode, scans, returned, inserted, changed) AS (
        SELECT relation, NULL, c.scans - coalesce(b.scans, 0), c.returned - coalesce(b.returned, 0),
               c.inserted - coalesce(b.inserted, 0), c.changed - coalesce(b.changed, 0)
          FROM shardring.counters() c
          LEFT JOIN json_to_recordset(nullif(before, 'null')::json)
                    AS b(relation oid, scans int8, returned int8, inserted int8, changed int8)
               USING (relation)
         WHERE before <> 'null' AND c IS DISTINCT FROM b
        UNION ALL
        SELECT relation, mode, 0, 0, 0, 0 FROM pg_locks
         WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
    )
    SELECT owner::regclass, nullif(u.oid, owner), shardring.reference_kind(owner), mode, scans,
           returned, inserted, changed
      FROM use u,
           coalesce((SELECT indrelid FROM pg_index WHERE indexrelid = u.oid AND mode IS NULL),
                    u.oid) AS owner
     WHERE (SELECT relkind IN ('r', 'p', 'm', 'f', 'S') AND relpersistence <> 't'
                   AND relnamespace <> 'shardring'::regnamespace
              FROM pg_class WHERE oid = owner);
END $$;
CALL shardring.permit('shardring.reference_uses()', 'PUBLIC');

CREATE OR REPLACE FUNCTION shardring.reference_refuse_use(relation regclass, kind text, wrote bool)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_view bool := (SELECT relkind = 'm' FROM pg_class WHERE oid = relation);
    what    text := CASE WHEN is_view THEN format('materialized view %s', relation)
                         WHEN kind = 'large object' THEN 'large objects'
                         WHEN kind = 'sequence' THEN format('sequence %s', relation)
                         WHEN kind = 'alike' THEN format('table %s of an extension', relation)
                         ELSE format('%s table %s', kind, relation) END;
    way_out text := CASE
        WHEN is_view AND wrote THEN 'Refresh it with `shardctl sql --all`.'
        WHEN kind = 'sharded' AND wrote THEN
            'Change those rows first, by their keys or with `shardctl sql --all`.'
        WHEN kind = 'sharded' OR is_view THEN
            'Read those rows first, by their keys, in a fan-out or with `shardctl sql --all`, and '
            'give this statement the values.'
        WHEN kind = 'large object' THEN 'Keep the data in a bytea column of a reference table.'
        WHEN kind = 'unregistered' THEN
            'Register it with `shardctl table add`: --reference if all shards need its rows, or '
            '--local if it is a log that is only added to.'
        WHEN kind = 'local' THEN 'Make it a reference table, or use it on a named shard.'
        ELSE 'Use it on a named shard.' END;
BEGIN
    IF wrote THEN
        RAISE 'a reference write cannot change %', what
        USING ERRCODE = 'SR003', HINT = way_out,
              DETAIL = 'The statement, a trigger or a cascade would do so on one shard alone.';
    END IF;
    RAISE 'a reference read or write cannot read %', what
    USING ERRCODE = 'SR007', HINT = way_out,
          DETAIL = 'It runs on one shard, so the statement, or a view, function, trigger or policy '
                   'that it uses, would see only that shard''s rows.';
END $$;
CALL shardring.permit('shardring.reference_refuse_use(regclass, text, bool)', 'PUBLIC');

-- Comes after the statement of a read. Until the first split, a table that is not sharded is whole,
-- and may yet become a reference table.
CREATE OR REPLACE FUNCTION shardring.reference_check_read() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM shardring.reference_refuse_use(relation, kind, false)
       FROM (SELECT * FROM shardring.reference_uses()
              WHERE kind = 'sharded' OR kind NOT IN ('reference', 'alike') AND shardring.is_split()
              ORDER BY relation LIMIT 1) AS first;
END $$;
CALL shardring.permit('shardring.reference_check_read()', 'PUBLIC');
