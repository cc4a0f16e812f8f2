-- Reference writes, which docs/reference-tables.md explains.
--
-- A write is a signature and then JSON: for each table, the keys of the rows that were touched and
-- the rows that now have those keys. The application carries it from shard to shard. The functions
-- that lend it the operator's rights take only what a shard has signed, and only in order.

CALL shardring.seal('shardring.reference', 'CURRENT_USER');
CALL shardring.seal('shardring.captured', 'CURRENT_USER');

-- The trigger of reference tables, which fires once the cluster is split.
CREATE OR REPLACE FUNCTION shardring.guard_reference() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF TG_OP = 'TRUNCATE'
       OR NOT EXISTS (SELECT FROM shardring.reference WHERE writer = pg_current_xact_id()) THEN
        RAISE 'cannot write to reference table % on one shard alone', TG_RELID::regclass
        USING ERRCODE = 'SR003', DETAIL = 'Reference tables are identical on every shard.',
              HINT = 'Send an INSERT, UPDATE or DELETE through `shardctl sql --reference` or '
                     'shardring_write_reference().';
    END IF;
    INSERT INTO shardring.captured
    SELECT TG_RELID, image FROM unnest(ARRAY[format('%s', OLD), format('%s', NEW)]) AS image
     WHERE image <> '';
    RETURN NULL;
END $$;

-- It covers the signature before it, so a write fits in one place only.
CREATE OR REPLACE FUNCTION shardring.reference_signature(body bytea) RETURNS bytea
LANGUAGE sql
RETURN (SELECT sha256(secret || sha256(substr(last_write, 1, 32) || body)) FROM shardring.reference);

CREATE OR REPLACE FUNCTION shardring.reference_changes(write bytea) RETURNS SETOF jsonb
LANGUAGE sql AS $$ SELECT jsonb_array_elements(convert_from(substr(write, 33), 'UTF8')::jsonb) $$;

-- Rises with each sharded row that this transaction writes, at no cost to the guard.
CREATE OR REPLACE FUNCTION shardring.sharded_tally() RETURNS int8
LANGUAGE sql
RETURN (SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(tgrelid)
                            + pg_stat_get_xact_tuples_updated(tgrelid)
                            + pg_stat_get_xact_tuples_deleted(tgrelid)), 0)
          FROM pg_trigger WHERE tgname = 'shardring_insert');

-- An operator as SQL must spell it when it is not on the search path.
CREATE OR REPLACE FUNCTION shardring.spell_operator(operator oid) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
          FROM pg_operator o WHERE o.oid = operator);

-- The columns that travel. `equals` is NULL outside the primary key.
CREATE OR REPLACE FUNCTION shardring.reference_columns(relation regclass)
RETURNS TABLE (name text, type text, equals text, generated bool, fixed bool)
LANGUAGE sql STABLE AS $$
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod), key.equals,
           a.attgenerated <> '', a.attidentity = 'a'
      FROM pg_attribute a
      LEFT JOIN (SELECT k.number, coalesce(shardring.spell_operator(o.amopopr), '=') AS equals
                   FROM pg_index i
                  CROSS JOIN unnest(i.indkey::int2[], i.indclass::oid[]) AS k(number, class)
                   JOIN pg_opclass c ON c.oid = k.class
                   JOIN pg_am m ON m.oid = c.opcmethod
                   LEFT JOIN pg_amop o ON m.amname = 'btree' AND o.amopfamily = c.opcfamily
                                      AND o.amopstrategy = 3 AND o.amoplefttype = c.opcintype
                                      AND o.amoprighttype = c.opcintype
                  WHERE i.indrelid = relation AND i.indisprimary) AS key ON key.number = a.attnum
     WHERE a.attrelid = relation AND a.attnum > 0 AND NOT a.attisdropped
       AND (a.attgenerated = '' OR key.equals IS NOT NULL)
$$;

-- One table's part of a write. Rows are read as they are now, since triggers fire out of order.
CREATE OR REPLACE FUNCTION shardring.reference_collect(relation regclass, leaves regclass[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    shape  record;
    change jsonb;
BEGIN
    SELECT string_agg(format('t.%I', name), ', ') FILTER (WHERE equals IS NOT NULL) AS key,
           string_agg(format('t.%I %s k.%1$I', name, equals), ' AND ')
               FILTER (WHERE equals IS NOT NULL) AS same_key,
           string_agg(pair, ', ') FILTER (WHERE equals IS NOT NULL) AS key_pairs,
           string_agg(pair, ', ') AS pairs
      INTO shape
      FROM shardring.reference_columns(relation),
           format('%L, CASE WHEN num_nulls(t.%1$I) = 0 THEN concat(t.%1$I) END', name) AS pair;
    IF shape.key IS NULL THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = format('cannot write to reference table %s, which has no primary key', relation),
              DETAIL = 'The other shards find the changed rows by it.',
              HINT = format('shardctl ddl %L', format('ALTER TABLE %s ADD PRIMARY KEY (...)', relation));
    END IF;
    EXECUTE format(
        $sql$ WITH k AS (SELECT DISTINCT * FROM (%s) AS touched)
              SELECT jsonb_build_object(
                  'table', $1::text,
                  'keys', (SELECT jsonb_agg(jsonb_object(ARRAY[%s])) FROM k t),
                  'rows', (SELECT coalesce(jsonb_agg(jsonb_object(ARRAY[%s])), '[]') FROM %s t
                            WHERE EXISTS (SELECT FROM k WHERE %s))) $sql$,
        (SELECT string_agg(format('SELECT %s FROM (SELECT image FROM shardring.captured'
                                  ' WHERE leaf = %s::oid OFFSET 0) AS c,'
                                  ' unnest(ARRAY[c.image::%s]) AS t',
                                  shape.key, oid, reltype::regtype),
                           ' UNION ALL ')
           FROM pg_class WHERE oid = ANY (leaves::oid[])),
        shape.key_pairs, shape.pairs, relation, shape.same_key)
    INTO change USING relation;
    RETURN change;
END $$;

-- Makes one table's rows those of `change`. Returns the rows that they were, as an array.
CREATE OR REPLACE FUNCTION shardring.reference_replace(change jsonb) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    relation regclass := change ->> 'table';
    shape    record;
    touched  text;
    wanted   text;
    before   text;
BEGIN
    SELECT string_agg(format('%I', name), ', ') FILTER (WHERE NOT generated) AS names,
           string_agg(value, ', ') AS row,
           string_agg(value, ', ') FILTER (WHERE equals IS NOT NULL) AS key,
           string_agg(same, ' AND ') FILTER (WHERE equals IS NOT NULL) AS same_key,
           -- No UPDATE can set a GENERATED ALWAYS identity, so a row with a new one is a new row.
           string_agg(same, ' AND ') FILTER (WHERE equals IS NOT NULL OR fixed) AS same_row,
           string_agg(format('%I = n.%1$I', name), ', ')
               FILTER (WHERE NOT generated AND NOT fixed) AS assignments,
           bool_and(coalesce(change -> 'rows' -> 0 ? name, true)) AS complete
      INTO shape
      FROM shardring.reference_columns(relation),
           format('(j.value ->> %L)::%s AS %1$I', name, type) AS value,
           format('t.%I %s n.%1$I', name, coalesce(equals, '=')) AS same;
    IF shape.key IS NULL OR NOT shape.complete THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = format('reference table %s is not defined alike on all shards', relation),
              HINT = '`shardctl verify` shows the difference.';
    END IF;
    touched := format($sql$ %s t WHERE EXISTS (
                                SELECT FROM (SELECT %s FROM jsonb_array_elements($1 -> 'keys') j) n
                                 WHERE %s) $sql$, relation, shape.key, shape.same_key);
    wanted := format($sql$ (SELECT %s FROM jsonb_array_elements($1 -> 'rows') j) n $sql$, shape.row);

    EXECUTE 'SELECT array_agg(t.*)::text FROM ' || touched INTO before USING change;
    EXECUTE format('DELETE FROM %s AND NOT EXISTS (SELECT FROM %s WHERE %s)',
                   touched, wanted, shape.same_row) USING change;
    -- In place, so that a child row that is being inserted still finds its parent.
    BEGIN
        IF shape.assignments IS NOT NULL THEN
            EXECUTE format('UPDATE %s t SET %s FROM %s WHERE %s',
                           relation, shape.assignments, wanted, shape.same_key) USING change;
        END IF;
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN -- the rows traded values
        EXECUTE 'DELETE FROM ' || touched USING change;
    END;
    EXECUTE format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %s'
                   ' WHERE NOT EXISTS (SELECT FROM %1$s t WHERE %4$s)',
                   relation, shape.names, wanted, shape.same_key) USING change;
    RETURN before;
END $$;

-- Fails if a row points at a value that only the rows `before` had. Whoever adds such a row locks
-- its parent, so the change has waited for them, and this later snapshot shows their row.
CREATE OR REPLACE FUNCTION shardring.reference_check_orphans(relation regclass, before text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    link    record;
    orphans text;
BEGIN
    FOR link IN
        SELECT c.conname, c.conrelid::regclass AS child, c.confrelid::regclass AS parent,
               string_agg(format('%I', p.attname), ', ') AS names,
               string_agg(format('o.%I', p.attname), ', ') AS key,
               string_agg(format('o.%I %s p.%1$I', p.attname, shardring.spell_operator(k.among)),
                          ' AND ') AS is_parent,
               string_agg(format('o.%I %s c.%I', p.attname, shardring.spell_operator(k.across),
                                 f.attname), ' AND ') AS is_child
          FROM pg_constraint c
         CROSS JOIN unnest(c.confkey, c.conkey, c.conppeqop, c.conpfeqop)
                    AS k(parent, child, among, across)
          JOIN pg_attribute p ON (p.attrelid, p.attnum) = (c.confrelid, k.parent)
          JOIN pg_attribute f ON (f.attrelid, f.attnum) = (c.conrelid, k.child)
         WHERE c.contype = 'f' AND c.conparentid = 0
           AND coalesce(pg_partition_root(c.confrelid), c.confrelid) = relation
         GROUP BY c.oid, c.conname, c.conrelid, c.confrelid
    LOOP
        EXECUTE format(
            $sql$ WITH gone AS MATERIALIZED (SELECT * FROM unnest($1::%s[]) o
                                              WHERE NOT EXISTS (SELECT FROM %s p WHERE %s))
                  SELECT string_agg(key, ', ')
                    FROM (SELECT ROW(%s)::text AS key FROM gone o
                           WHERE EXISTS (SELECT FROM gone)
                             AND EXISTS (SELECT FROM %s c WHERE %s) LIMIT 10) AS used $sql$,
            (SELECT reltype::regtype FROM pg_class WHERE oid = relation), link.parent,
            link.is_parent, link.key, link.child, link.is_child)
        INTO orphans USING before;
        IF orphans IS NOT NULL THEN
            RAISE foreign_key_violation
            USING MESSAGE = format('the write to %s violates foreign key %I of %s', relation,
                                   link.conname, link.child),
                  DETAIL = format('Rows of %s still refer to (%s) = %s.', link.child, link.names,
                                  orphans),
                  HINT = 'Delete or change those rows first.';
        END IF;
    END LOOP;
END $$;

-- Takes the reference lock until the transaction ends, and says where this shard stands.
CREATE OR REPLACE FUNCTION shardring.reference_enter(OUT serial int8, OUT signature text, OUT revision int8,
                                          OUT followers text)
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING MESSAGE = 'a reference write needs READ COMMITTED';
    END IF;
    PERFORM pg_advisory_xact_lock(1397902919, 3);
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    SELECT r.serial, encode(substr(r.last_write, 1, 32), 'hex'),
           (SELECT (map ->> 'revision')::int8 FROM shardring.cluster),
           (SELECT string_agg(shard, ' ') FROM shardring.followers)
      INTO serial, signature, revision, followers FROM shardring.reference r;
END $$;

-- Opens the reference tables to this transaction.
CREATE OR REPLACE FUNCTION shardring.reference_capture() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF NOT current_setting('track_counts')::bool THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = 'a reference write needs track_counts, which is off',
              HINT = 'ALTER SYSTEM RESET track_counts; SELECT pg_reload_conf();';
    END IF;
    PERFORM shardring.reference_enter();
    DELETE FROM shardring.captured;
    UPDATE shardring.reference SET writer = pg_current_xact_id(), tally = shardring.sharded_tally();
END $$;

-- Closes them again, and returns the write; NULL if it changed no row.
CREATE OR REPLACE FUNCTION shardring.reference_sign() RETURNS bytea
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    before int8;
    body   bytea;
BEGIN
    UPDATE shardring.reference SET writer = NULL WHERE writer = pg_current_xact_id()
    RETURNING tally INTO STRICT before;
    IF before <> shardring.sharded_tally() THEN
        RAISE 'a reference write cannot change the rows of a sharded table'
        USING ERRCODE = 'SR003',
              DETAIL = 'The statement, a trigger or a cascade would change them on one shard alone.',
              HINT = 'Change those rows first, by their keys or with `shardctl sql --all`.';
    END IF;
    SELECT convert_to(jsonb_agg(shardring.reference_collect(root, leaves))::text, 'UTF8') INTO body
      FROM (SELECT coalesce(pg_partition_root(leaf), leaf) AS root, array_agg(leaf) AS leaves
              FROM (SELECT DISTINCT leaf FROM shardring.captured) AS written GROUP BY 1) AS tables;
    IF body IS NULL THEN
        RETURN NULL;
    END IF;
    DELETE FROM shardring.captured;
    body := shardring.reference_signature(body) || body;
    UPDATE shardring.reference SET serial = serial + 1, last_write = body;
    RETURN body;
END $$;

CREATE OR REPLACE FUNCTION shardring.reference_apply(write bytea) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    old_role  text := current_setting('session_replication_role');
    relations regclass[];
    befores   text[];
BEGIN
    PERFORM shardring.reference_enter();
    IF substr(write, 1, 32) = shardring.reference_signature(substr(write, 33)) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = 'this is not the next reference write';
    END IF;

    -- These would outlast the function, so it takes them back itself.
    PERFORM set_config('session_replication_role', 'replica', true),
            set_config('shardring.mover', 'on', true);
    SELECT array_agg(change ->> 'table'), array_agg(shardring.reference_replace(change))
      INTO relations, befores FROM shardring.reference_changes(write) AS change;
    PERFORM set_config('session_replication_role', old_role, true),
            set_config('shardring.mover', '', true);

    PERFORM shardring.reference_check_orphans(relation, before)
       FROM unnest(relations, befores) AS t(relation, before) WHERE before IS NOT NULL;
    UPDATE shardring.reference SET serial = serial + 1, last_write = write;
END $$;

-- The last write, for a role that may read its tables.
CREATE OR REPLACE FUNCTION shardring.reference_last() RETURNS bytea
LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    write bytea := (SELECT last_write FROM shardring.reference);
BEGIN
    IF EXISTS (SELECT FROM shardring.reference_changes(write) AS change
                WHERE NOT has_table_privilege(session_user, change ->> 'table', 'SELECT')) THEN
        RAISE insufficient_privilege
        USING MESSAGE = format('role %I may not read the tables that it changed', session_user),
              HINT = 'shardctl resume';
    END IF;
    RETURN write;
END $$;

-- What one server prints, another must read back as the same value, whatever the caller has set.
DO $$
DECLARE
    f record;
BEGIN
    FOR f IN SELECT oid::regprocedure AS name, prosecdef, proname,
                    (SELECT string_agg(', ' || grantee::regrole::text, '') FROM aclexplode(proacl)
                      WHERE grantee NOT IN (0, proowner)) AS by_default
               FROM pg_proc
              WHERE pronamespace = 'shardring'::regnamespace AND proname ~ 'reference' LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC%s', f.name, f.by_default);
        CONTINUE WHEN NOT f.prosecdef;
        EXECUTE format($sql$ ALTER FUNCTION %s SET search_path = pg_catalog, pg_temp
                             SET DateStyle = 'ISO, YMD' SET IntervalStyle = postgres
                             SET TimeZone = 'UTC' SET extra_float_digits = 3 SET bytea_output = hex
                             SET lc_monetary = 'C' SET array_nulls = on SET xmloption = content
                             SET quote_all_identifiers = off SET row_security = off SET jit = off
                       $sql$, f.name);
        -- Whoever could attach the trigger to a table of their own could have its rows signed.
        CONTINUE WHEN f.proname = 'guard_reference';
        EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO PUBLIC', f.name);
    END LOOP;
END $$;
