
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA shardring;

ALTER SCHEMA shardring OWNER TO app_owner;

CREATE FUNCTION shardring.admits(token bigint, epoch bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF token <@ shardring.leaving() THEN
        IF pg_is_in_recovery() THEN
            RETURN false; -- a lock on a standby would stall its replay
        END IF;
        LOCK shardring.turnstile IN ACCESS SHARE MODE;
        -- The wait may have been for the cutover, so look again.
        RETURN token <@ shardring.leaving() OR token <@ shardring.settled();
    END IF;
    RETURN token <@ shardring.settled()
        OR (token <@ shardring.arriving() AND epoch >= shardring.arrival_epoch());
END $$;

ALTER FUNCTION shardring.admits(token bigint, epoch bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.arrival_epoch() RETURNS bigint
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN '0'::bigint; END$$;

ALTER FUNCTION shardring.arrival_epoch() OWNER TO app_owner;

CREATE FUNCTION shardring.arriving() RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN '{}'::int8multirange; END$$;

ALTER FUNCTION shardring.arriving() OWNER TO app_owner;

CREATE PROCEDURE shardring.assert_disowned(IN tokens int8multirange)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $$
BEGIN
    LOCK shardring.cluster IN ROW SHARE MODE;
    IF tokens && (shardring.settled() + shardring.leaving() + shardring.arriving()) THEN
        RAISE 'refusing to delete rows that this shard owns';
    END IF;
END $$;

ALTER PROCEDURE shardring.assert_disowned(IN tokens int8multirange) OWNER TO app_owner;

CREATE PROCEDURE shardring.assign(IN tokens int8multirange, IN token_set text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $$
DECLARE
    each_set text;
    before   int8multirange;
    after    int8multirange;
BEGIN
    LOCK shardring.cluster IN EXCLUSIVE MODE;
    FOREACH each_set IN ARRAY '{settled,leaving,arriving}'::text[] LOOP
        EXECUTE format('SELECT shardring.%I()', each_set) INTO before;
        after := CASE WHEN each_set = token_set THEN before + tokens ELSE before - tokens END;
        IF after <> before THEN
            CALL shardring.define(each_set, after);
        END IF;
    END LOOP;
END $$;

ALTER PROCEDURE shardring.assign(IN tokens int8multirange, IN token_set text) OWNER TO app_owner;

CREATE FUNCTION shardring.calls_owns(code text) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN (code ~* '\mshardring"?\s*\.\s*"?owns"?\s*\('::text);

ALTER FUNCTION shardring.calls_owns(code text) OWNER TO app_owner;

CREATE FUNCTION shardring.code_of(rest text) RETURNS text
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
DECLARE
    openers CONSTANT text := $re$--|/\*|["']|(?<![\w$]|[^[:ascii:]])$re$
                          || $re$(?:[eE]'|\$(?!\d)(?:\w|[^[:ascii:]])*\$)$re$;
    code   text := '';
    opener text;
    start  int;
    size   int;
BEGIN
    LOOP
        start := regexp_instr(rest, openers);
        EXIT WHEN start = 0 OR start IS NULL;
        opener := regexp_substr(rest, openers, start);
        size := length(opener) + shardring.span(opener, substr(rest, start + length(opener)));
        EXIT WHEN size IS NULL;
        code := code || left(rest, start - 1)
                     || CASE WHEN opener = '"' THEN substr(rest, start, size)
                             WHEN opener IN ('--', '/*') THEN repeat(' ', size)
                             ELSE repeat('''', size) END;
        rest := substr(rest, start + size);
    END LOOP;
    RETURN code || rest;
END $_$;

ALTER FUNCTION shardring.code_of(rest text) OWNER TO app_owner;

CREATE FUNCTION shardring.confine(query text, types oid[], tokens int8multirange) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    code   text := rtrim(shardring.code_of(query), E'; \t\n\r\f');
    locked oid[];
    reason text;
BEGIN
    IF strpos(regexp_replace(code, '"[^"]*"', '', 'g'), ';') > 0 THEN
        RAISE syntax_error USING MESSAGE = 'a fan-out takes a single statement';
    END IF;
    query := left(query, length(code));
    PERFORM shardring.probe(query, types); -- the query's own mistakes come out as they are
    BEGIN
        locked := shardring.probe(shardring.shadow(query, code, NULL), types);
    EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN
        reason := format('It needs more of a table than a filtered subquery has: %s.', SQLERRM);
    END;

    IF shardring.calls_owns(code) THEN
        RETURN CASE WHEN reason IS NULL THEN shardring.shadow(query, code, tokens) ELSE query END;
    END IF;
    reason := coalesce(reason, shardring.leaks(code, locked));
    IF reason IS NOT NULL THEN
        RAISE 'cannot keep this query from seeing rows twice while they move'
        USING ERRCODE = 'SR010', DETAIL = reason,
              HINT = 'Add WHERE shardring.owns(key) for each sharded table, with its key column, '
                     'or name only the tables themselves, without their schema.';
    END IF;
    RETURN shardring.shadow(query, code, tokens);
END $$;

ALTER FUNCTION shardring.confine(query text, types oid[], tokens int8multirange) OWNER TO app_owner;

CREATE PROCEDURE shardring.define(IN constant_name text, IN value anyelement)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE FUNCTION shardring.%I() RETURNS %s '
                   'LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS %L',
                   constant_name, pg_typeof(value),
                   format('BEGIN RETURN %L::%s; END', value, pg_typeof(value)));
END $$;

ALTER PROCEDURE shardring.define(IN constant_name text, IN value anyelement) OWNER TO app_owner;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE shardring.cluster (
    id uuid NOT NULL,
    format integer NOT NULL,
    shard text NOT NULL,
    map jsonb NOT NULL
);

ALTER TABLE shardring.cluster OWNER TO app_owner;

CREATE VIEW shardring.own AS
 SELECT cluster.id,
    cluster.format,
    cluster.shard,
    cluster.map
   FROM shardring.cluster
 LIMIT 1;

ALTER TABLE shardring.own OWNER TO app_owner;

CREATE VIEW shardring.map AS
 SELECT own.id AS cluster,
    own.shard,
    m.epoch,
    m.revision,
    m.placement,
    m.vnodes
   FROM shardring.own,
    LATERAL jsonb_to_record(own.map) m(epoch bigint, revision bigint, placement text, vnodes integer);

ALTER TABLE shardring.map OWNER TO app_owner;

CREATE VIEW shardring.shards AS
 SELECT ((s.n - 1))::integer AS "position",
    s.name,
    s.address,
    s.weight,
    s.replicas
   FROM shardring.own,
    LATERAL ROWS FROM(jsonb_to_recordset((own.map -> 'shards'::text)) AS (name text, address text, weight double precision, replicas text[])) WITH ORDINALITY s(name, address, weight, replicas, n);

ALTER TABLE shardring.shards OWNER TO app_owner;

CREATE VIEW shardring.vnodes AS
 SELECT ((vnode.value ->> 0))::bigint AS token,
    ((vnode.value ->> 1))::integer AS "position"
   FROM shardring.own,
    LATERAL jsonb_array_elements((own.map -> 'ring'::text)) vnode(value);

ALTER TABLE shardring.vnodes OWNER TO app_owner;

CREATE VIEW shardring.ring AS
 SELECT m.epoch,
    v.token,
    s.name AS shard,
    s.address
   FROM shardring.map m,
    (shardring.vnodes v
     JOIN shardring.shards s USING ("position"));

ALTER TABLE shardring.ring OWNER TO app_owner;

CREATE FUNCTION shardring.describe_owner(token bigint) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT CASE WHEN (r.shard = c.shard) THEN format('a shard other than "%s"'::text, c.shard) ELSE format('shard "%s", not to "%s"'::text, r.shard, c.shard) END AS format FROM shardring.ring r, shardring.own c WHERE (r.token >= describe_owner.token) ORDER BY r.token LIMIT 1);

ALTER FUNCTION shardring.describe_owner(token bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.enter(token bigint, epoch bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF token <@ shardring.settled() AND isempty(shardring.arriving()) THEN
        RETURN shardring.revision();
    END IF;
    IF (token = 4294967296 OR shardring.admits(token, epoch)) IS NOT TRUE THEN
        RAISE 'token % belongs to %', token, shardring.describe_owner(token)
        USING ERRCODE = 'SR001', HINT = 'Read shardring.ring again, and retry on the owner.';
    END IF;
    IF NOT isempty(shardring.arriving()) THEN
        PERFORM set_config('shardring.epoch', epoch::text, true); -- for the triggers
    END IF;
    RETURN shardring.revision();
END $$;

ALTER FUNCTION shardring.enter(token bigint, epoch bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.fanout(tokens int8multirange, epoch bigint, query text, types oid[] DEFAULT '{}'::oid[]) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    has_strays bool;
    seen       int8;
    served     int8multirange;
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable') THEN
        RAISE invalid_transaction_state USING MESSAGE = 'a fan-out needs one snapshot throughout',
              HINT = 'Start with BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY.';
    END IF;

    -- Locking these tables also refreshes the token sets, so none is older than the snapshot.
    SELECT EXISTS (SELECT FROM shardring.strays), (map ->> 'revision')::int8
      INTO has_strays, seen FROM shardring.cluster;
    served := shardring.served(epoch);

    -- They may be newer, though. Tokens leave together with a new map, which gives that away.
    IF (tokens <@ served AND seen = shardring.revision()) IS NOT TRUE THEN
        RAISE 'the ring has changed'
        USING ERRCODE = 'SR001', HINT = 'Read shardring.ring again, and start over on every shard.';
    END IF;
    PERFORM set_config('shardring.tokens', tokens::text, true);

    -- Without strays it may still have gained rows, which the caller reads from their last owner.
    IF has_strays OR tokens <> served + shardring.arriving() THEN
        RETURN shardring.confine(query, types, tokens);
    END IF;
    RETURN (query); -- not RETURN QUERY
END $$;

ALTER FUNCTION shardring.fanout(tokens int8multirange, epoch bigint, query text, types oid[]) OWNER TO app_owner;

CREATE FUNCTION shardring.guard(hash integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF hash::int8 & 4294967295 <@ shardring.settled() THEN
        RETURN false;
    END IF;
    DECLARE
        token int8 := hash::int8 & 4294967295;
        epoch int8 := nullif(current_setting('shardring.epoch', true), '');
    BEGIN
        IF token IS NULL THEN
            RAISE not_null_violation USING MESSAGE = 'a shard key cannot be NULL';
        ELSIF shardring.admits(token, epoch) IS NOT TRUE THEN
            RAISE 'this row''s shard key belongs to %', shardring.describe_owner(token)
            USING ERRCODE = 'SR002', DETAIL = format('Its token is %s.', token),
                  HINT = 'Route the write by that key. To give a row a key of another shard, '
                         'insert it there and delete it here.';
        END IF;
        RETURN token <@ shardring.leaving();
    END;
END $$;

ALTER FUNCTION shardring.guard(hash integer) OWNER TO app_owner;

CREATE FUNCTION shardring.guard(old_hash integer, new_hash integer) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF old_hash = new_hash THEN
        RETURN NOT new_hash::int8 & 4294967295 <@ shardring.settled()
           AND shardring.guard(new_hash);
    END IF;
    RETURN true IN (SELECT bool_or(shardring.guard(hash))
                      FROM unnest(ARRAY[old_hash, new_hash]) AS hash);
END $$;

ALTER FUNCTION shardring.guard(old_hash integer, new_hash integer) OWNER TO app_owner;

CREATE FUNCTION shardring.guard_reference() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.guard_reference() OWNER TO app_owner;

CREATE FUNCTION shardring.is_mover() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    RETURN pg_catalog.current_setting('session_replication_role') = 'replica'
       AND pg_catalog.current_setting('shardring.mover', true) IS NOT DISTINCT FROM 'on';
END $$;

ALTER FUNCTION shardring.is_mover() OWNER TO app_owner;

CREATE FUNCTION shardring.is_split() RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN 't'::boolean; END$$;

ALTER FUNCTION shardring.is_split() OWNER TO app_owner;

CREATE FUNCTION shardring.leaks(code text, locked oid[]) RETURNS text
    LANGUAGE sql STABLE
    SET jit TO 'off'
    AS $$
    WITH RECURSIVE
    uses(view, class, object) AS (
        SELECT r.ev_class, d.refclassid, d.refobjid
          FROM pg_rewrite r
          JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
         WHERE r.ev_class = ANY (locked) AND r.ev_type = '1'
    ),
    vouched(class, object) AS (
        SELECT 'pg_class'::regclass::oid, u.view
          FROM uses u JOIN pg_proc f ON u.class = 'pg_proc'::regclass AND f.oid = u.object
         WHERE f.proname = 'owns' AND f.pronamespace = 'shardring'::regnamespace
        UNION
        SELECT u.class, u.object
          FROM vouched v JOIN uses u ON v.class = 'pg_class'::regclass AND u.view = v.object
    ),
    -- The probe cannot see into functions, so each that may be called is suspect.
    called(oid) AS (
        SELECT f.oid FROM shardring.names_in(code) JOIN pg_proc f ON f.proname = word
         WHERE is_call OR (SELECT typtype = 'c' FROM pg_type WHERE oid = f.proargtypes[0])
        UNION
        SELECT object FROM uses WHERE class = 'pg_proc'::regclass
        UNION
        SELECT oprcode::oid FROM pg_operator
         WHERE oid >= 16384 -- not built in
           AND (strpos(code, oprname) > 0
                OR ('pg_operator'::regclass, oid) IN (SELECT class, object FROM uses))
    ),
    leak(class, object, what) AS (
        SELECT 'pg_class'::regclass::oid, l.oid,
               format('It reads %s through a view, as a partition or by a qualified name.',
                      l.oid::regclass)
          FROM unnest(locked) AS l(oid), shardring.sharded() s
         WHERE s.relation = l.oid OR s.relation IN (SELECT pg_partition_ancestors(l.oid))
        UNION
        SELECT 'pg_proc'::regclass, f.oid,
               format('It may call %s, which may read any table.', f.oid::regprocedure)
          FROM called JOIN pg_proc f USING (oid) JOIN pg_language l ON l.oid = f.prolang
         WHERE CASE WHEN l.lanname IN ('c', 'internal') OR f.oid < 16384 -- only these run queries
                    THEN f.proname ~ '^(dblink|crosstab|connectby|ts_stat|ts_rewrite)|_to_xml'
                    ELSE f.provolatile <> 'i' AND f.pronamespace <> 'shardring'::regnamespace
                     AND NOT shardring.calls_owns(shardring.code_of(
                             coalesce(pg_get_function_sqlbody(f.oid), f.prosrc))) END
    )
    SELECT string_agg(what, ' ' ORDER BY what) FROM leak
     WHERE (class, object) NOT IN (SELECT class, object FROM vouched)
$$;

ALTER FUNCTION shardring.leaks(code text, locked oid[]) OWNER TO app_owner;

CREATE FUNCTION shardring.leaving() RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN '{}'::int8multirange; END$$;

ALTER FUNCTION shardring.leaving() OWNER TO app_owner;

CREATE FUNCTION shardring.names_in(code text) RETURNS TABLE(word name, is_call boolean)
    LANGUAGE sql IMMUTABLE
    BEGIN ATOMIC
 SELECT (COALESCE(replace(m.m[1], '""'::text, '"'::text), lower((m.m[2] COLLATE "C"))))::name AS "coalesce",
     (m.m[3] = '('::text)
    FROM regexp_matches(names_in.code, '(?:"((?:[^"]|"")+)"|((?:[\w$]|[^[:ascii:]])+))\s*(\(?)'::text, 'g'::text) m(m);
END;

ALTER FUNCTION shardring.names_in(code text) OWNER TO app_owner;

CREATE FUNCTION shardring.note_1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN RETURN NULL; END$$;

ALTER FUNCTION shardring.note_1() OWNER TO app_owner;

CREATE FUNCTION shardring.note_2() RETURNS trigger
    LANGUAGE plpgsql
    AS $$BEGIN RETURN NULL; END$$;

ALTER FUNCTION shardring.note_2() OWNER TO app_owner;

CREATE FUNCTION shardring.scope() RETURNS int8multirange
    LANGUAGE plpgsql STABLE PARALLEL SAFE
    AS $$
DECLARE
    tokens text := current_setting('shardring.tokens', true);
BEGIN
    IF tokens <> '' THEN
        RETURN tokens::int8multirange;
    ELSIF isempty(shardring.arriving()) THEN
        RETURN shardring.served(0);
    END IF;
    RETURN shardring.served(coalesce(nullif(current_setting('shardring.epoch', true), '')::int8,
                                     (SELECT epoch FROM shardring.map)));
END $$;

ALTER FUNCTION shardring.scope() OWNER TO app_owner;

CREATE FUNCTION shardring.token(key bigint) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((hashint8(key))::bigint & '4294967295'::bigint);

ALTER FUNCTION shardring.token(key bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.owns(key bigint) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (shardring.token(key) <@ shardring.scope());

ALTER FUNCTION shardring.owns(key bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.token(key text) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((hashtext((key COLLATE "C")))::bigint & '4294967295'::bigint);

ALTER FUNCTION shardring.token(key text) OWNER TO app_owner;

CREATE FUNCTION shardring.owns(key text) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (shardring.token(key) <@ shardring.scope());

ALTER FUNCTION shardring.owns(key text) OWNER TO app_owner;

CREATE FUNCTION shardring.token(key uuid) RETURNS bigint
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN ((uuid_hash(key))::bigint & '4294967295'::bigint);

ALTER FUNCTION shardring.token(key uuid) OWNER TO app_owner;

CREATE FUNCTION shardring.owns(key uuid) RETURNS boolean
    LANGUAGE sql STABLE PARALLEL SAFE
    RETURN (shardring.token(key) <@ shardring.scope());

ALTER FUNCTION shardring.owns(key uuid) OWNER TO app_owner;

CREATE FUNCTION shardring.probe(query text, types oid[]) RETURNS oid[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    locked oid[];
BEGIN
    -- A rollback does not undo PREPARE, so a probe that was cancelled may have left its own.
    IF EXISTS (SELECT FROM pg_prepared_statements WHERE name = 'shardring_probe') THEN
        DEALLOCATE shardring_probe;
    END IF;
    EXECUTE format('PREPARE shardring_probe %s AS %s',
                   (SELECT '(' || string_agg(coalesce(format_type(nullif(t, 0), -1), 'unknown'),
                                             ', ' ORDER BY n) || ')'
                      FROM unnest(types) WITH ORDINALITY AS p(t, n)),
                   query);
    DEALLOCATE shardring_probe;
    locked := ARRAY(SELECT relation FROM pg_locks
                     WHERE pid = pg_backend_pid() AND locktype = 'relation');
    RAISE SQLSTATE 'SR000'; -- lets go of the locks, for the next probe's sake
EXCEPTION WHEN SQLSTATE 'SR000' THEN
    RETURN locked;
END $$;

ALTER FUNCTION shardring.probe(query text, types oid[]) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_apply(write bytea) RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.reference_apply(write bytea) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_capture() RETURNS void
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.reference_capture() OWNER TO app_owner;

CREATE FUNCTION shardring.reference_changes(write bytea) RETURNS SETOF jsonb
    LANGUAGE sql
    AS $$ SELECT jsonb_array_elements(convert_from(substr(write, 33), 'UTF8')::jsonb) $$;

ALTER FUNCTION shardring.reference_changes(write bytea) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_check_orphans(relation regclass, before text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
END $_$;

ALTER FUNCTION shardring.reference_check_orphans(relation regclass, before text) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_collect(relation regclass, leaves regclass[]) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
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
END $_$;

ALTER FUNCTION shardring.reference_collect(relation regclass, leaves regclass[]) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_columns(relation regclass) RETURNS TABLE(name text, type text, equals text, generated boolean, fixed boolean)
    LANGUAGE sql STABLE
    AS $$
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

ALTER FUNCTION shardring.reference_columns(relation regclass) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_enter(OUT serial bigint, OUT signature text, OUT revision bigint, OUT followers text) RETURNS record
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.reference_enter(OUT serial bigint, OUT signature text, OUT revision bigint, OUT followers text) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_last() RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.reference_last() OWNER TO app_owner;

CREATE FUNCTION shardring.reference_replace(change jsonb) RETURNS text
    LANGUAGE plpgsql
    AS $_$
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
END $_$;

ALTER FUNCTION shardring.reference_replace(change jsonb) OWNER TO app_owner;

CREATE FUNCTION shardring.reference_sign() RETURNS bytea
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    SET "DateStyle" TO 'ISO, YMD'
    SET "IntervalStyle" TO 'postgres'
    SET "TimeZone" TO 'UTC'
    SET extra_float_digits TO '3'
    SET bytea_output TO 'hex'
    SET lc_monetary TO 'C'
    SET array_nulls TO 'on'
    SET xmloption TO 'content'
    SET quote_all_identifiers TO 'off'
    SET row_security TO 'off'
    SET jit TO 'off'
    AS $$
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

ALTER FUNCTION shardring.reference_sign() OWNER TO app_owner;

CREATE TABLE shardring.reference (
    secret bytea NOT NULL,
    serial bigint DEFAULT 0 NOT NULL,
    last_write bytea DEFAULT '\x'::bytea NOT NULL,
    writer xid8,
    tally bigint
);

ALTER TABLE shardring.reference OWNER TO app_owner;

CREATE FUNCTION shardring.reference_signature(body bytea) RETURNS bytea
    LANGUAGE sql
    RETURN (SELECT sha256((reference.secret || sha256((substr(reference.last_write, 1, 32) || reference_signature.body)))) AS sha256 FROM shardring.reference);

ALTER FUNCTION shardring.reference_signature(body bytea) OWNER TO app_owner;

CREATE FUNCTION shardring.revision() RETURNS bigint
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN '10'::bigint; END$$;

ALTER FUNCTION shardring.revision() OWNER TO app_owner;

CREATE PROCEDURE shardring.seal(IN relation regclass, IN reader text)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $_$
BEGIN
    EXECUTE (SELECT format('REVOKE ALL ON %s FROM PUBLIC%s; GRANT SELECT ON %1$s TO %3$s', relation,
                           string_agg(', ' || a.grantee::regrole::text, ''), reader)
               FROM pg_class c, aclexplode(c.relacl) a
              WHERE c.oid = relation AND a.grantee NOT IN (0, c.relowner));
END $_$;

ALTER PROCEDURE shardring.seal(IN relation regclass, IN reader text) OWNER TO app_owner;

CREATE FUNCTION shardring.served(epoch bigint) RETURNS int8multirange
    LANGUAGE plpgsql STABLE PARALLEL SAFE
    AS $$
BEGIN
    RETURN shardring.settled() + shardring.leaving()
         + CASE WHEN epoch >= shardring.arrival_epoch() THEN shardring.arriving() ELSE '{}' END;
END $$;

ALTER FUNCTION shardring.served(epoch bigint) OWNER TO app_owner;

CREATE FUNCTION shardring.settled() RETURNS int8multirange
    LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE
    AS $$BEGIN RETURN '{[2389907270,2389907271),[3221225472,4294967296)}'::int8multirange; END$$;

ALTER FUNCTION shardring.settled() OWNER TO app_owner;

CREATE FUNCTION shardring.shadow(query text, code text, tokens int8multirange) RETURNS text
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce('WITH ' || string_agg(format('%I AS NOT MATERIALIZED (SELECT %s)', c.relname,
                                                 body), ', ')
                            || E' SELECT * FROM (\n' || query || E'\n) AS query', query)
      FROM shardring.sharded() s JOIN pg_class c ON c.oid = s.relation,
           LATERAL (
           SELECT CASE WHEN tokens IS NULL
                  THEN string_agg(format('NULL::%s AS %I', format_type(atttypid, atttypmod),
                                         attname), ', ' ORDER BY attnum)
                  ELSE format('%s FROM %s.%I WHERE shardring.token(%I) <@ %L::int8multirange',
                              string_agg(quote_ident(attname), ', ' ORDER BY attnum),
                              c.relnamespace::regnamespace, c.relname, s.key_column, tokens) END
             FROM pg_attribute
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
              AND has_column_privilege(c.oid, attnum, 'SELECT')) AS cte(body)
     WHERE pg_table_is_visible(c.oid) AND c.relname IN (SELECT word FROM shardring.names_in(code))
$$;

ALTER FUNCTION shardring.shadow(query text, code text, tokens int8multirange) OWNER TO app_owner;

CREATE FUNCTION shardring.sharded() RETURNS TABLE(relation oid, key_column name)
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce(guard.attrelid, c.oid), coalesce(guard.attname, t.key_column::name)
      FROM shardring.tables t
      LEFT JOIN pg_namespace n ON n.nspname = (parse_ident(t.name))[1]::name
      LEFT JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(t.name))[2]::name
      LEFT JOIN LATERAL (
           SELECT a.attrelid, a.attname
             FROM pg_trigger g
             JOIN pg_depend d ON d.classid = 'pg_trigger'::regclass AND d.objid = g.oid
             JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
            WHERE g.tgfoid = to_regproc('shardring.note_' || t.id)
              AND g.tgname = 'shardring_insert' AND g.tgparentid = 0) AS guard ON true
     WHERE t.role = 'sharded'
$$;

ALTER FUNCTION shardring.sharded() OWNER TO app_owner;

CREATE FUNCTION shardring.sharded_tally() RETURNS bigint
    LANGUAGE sql
    RETURN (SELECT COALESCE(sum(((pg_stat_get_xact_tuples_inserted(pg_trigger.tgrelid) + pg_stat_get_xact_tuples_updated(pg_trigger.tgrelid)) + pg_stat_get_xact_tuples_deleted(pg_trigger.tgrelid))), (0)::numeric) AS "coalesce" FROM pg_trigger WHERE (pg_trigger.tgname = 'shardring_insert'::name));

ALTER FUNCTION shardring.sharded_tally() OWNER TO app_owner;

CREATE FUNCTION shardring.span(opener text, rest text) RETURNS integer
    LANGUAGE plpgsql IMMUTABLE
    AS $_$
DECLARE
    taken int := 0;
    depth int := 1;
BEGIN
    IF opener = '--' THEN
        RETURN length(substring(rest FROM $$^[^\r\n]*$$));
    ELSIF opener IN ('e''', 'E''') THEN
        RETURN length(substring(rest FROM $$^(?:[^'\\]|\\.|'')*'$$));
    ELSIF opener <> '/*' THEN
        RETURN nullif(strpos(rest, opener), 0) + length(opener) - 1;
    END IF;
    WHILE depth > 0 AND taken IS NOT NULL LOOP
        taken := nullif(regexp_instr(rest, '/[*]|[*]/', taken + 1), 0) + 1;
        depth := depth + CASE substr(rest, taken, 1) WHEN '*' THEN 1 ELSE -1 END;
    END LOOP;
    RETURN taken;
END $_$;

ALTER FUNCTION shardring.span(opener text, rest text) OWNER TO app_owner;

CREATE FUNCTION shardring.spell_operator(operator oid) RETURNS text
    LANGUAGE sql STABLE
    RETURN (SELECT format('OPERATOR(%s.%s)'::text, (o.oprnamespace)::regnamespace, o.oprname) AS format FROM pg_operator o WHERE (o.oid = spell_operator.operator));

ALTER FUNCTION shardring.spell_operator(operator oid) OWNER TO app_owner;

CREATE PROCEDURE shardring.store(IN new_map jsonb)
    LANGUAGE plpgsql
    SET search_path TO 'pg_catalog'
    AS $$
DECLARE
    new_revision int8 := new_map ->> 'revision';
    split        bool;
BEGIN
    LOCK shardring.cluster IN EXCLUSIVE MODE;
    IF new_revision <= shardring.revision() THEN
        RETURN;
    END IF;
    UPDATE shardring.cluster SET map = new_map
    RETURNING jsonb_array_length(map -> 'shards') <> 1 OR map #>> '{shards,0,name}' <> shard
         INTO split;
    DELETE FROM shardring.followers WHERE shard NOT IN (SELECT name FROM shardring.shards);
    CALL shardring.define('revision', new_revision);
    IF split <> shardring.is_split() THEN
        CALL shardring.define('is_split', split);
    END IF;
END $$;

ALTER PROCEDURE shardring.store(IN new_map jsonb) OWNER TO app_owner;

CREATE TABLE public.customers (
    customer_id bigint NOT NULL,
    name text NOT NULL,
    credit bigint DEFAULT 0 NOT NULL,
    CONSTRAINT customers_credit_check CHECK ((credit >= 0))
);

ALTER TABLE public.customers OWNER TO app_owner;

CREATE SEQUENCE public.customers_customer_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    MAXVALUE 4503599627370505
    CACHE 1;

ALTER TABLE public.customers_customer_id_seq OWNER TO app_owner;

ALTER SEQUENCE public.customers_customer_id_seq OWNED BY public.customers.customer_id;

CREATE TABLE public.orders (
    customer_id bigint NOT NULL,
    reference text NOT NULL,
    sku text NOT NULL,
    cents bigint NOT NULL
);

ALTER TABLE public.orders OWNER TO app_owner;

CREATE TABLE public.products (
    sku text NOT NULL,
    cents bigint NOT NULL
);

ALTER TABLE public.products OWNER TO app_owner;

CREATE TABLE shardring.arrivals (
    move text NOT NULL,
    fence text NOT NULL,
    mark text NOT NULL
);

ALTER TABLE shardring.arrivals OWNER TO app_owner;

CREATE UNLOGGED TABLE shardring.captured (
    leaf regclass NOT NULL,
    image text NOT NULL
);

ALTER TABLE ONLY shardring.captured REPLICA IDENTITY FULL;

ALTER TABLE shardring.captured OWNER TO app_owner;

CREATE TABLE shardring.changes (
    id bigint NOT NULL,
    entry jsonb NOT NULL,
    plan jsonb
);

ALTER TABLE shardring.changes OWNER TO app_owner;

CREATE TABLE shardring.copies (
    move text NOT NULL,
    relation text NOT NULL,
    table_id integer NOT NULL,
    source_print text NOT NULL,
    target_print text NOT NULL,
    next_block bigint,
    end_block bigint NOT NULL,
    rows bigint DEFAULT 0 NOT NULL
);

ALTER TABLE shardring.copies OWNER TO app_owner;

CREATE TABLE shardring.followers (
    shard text NOT NULL
);

ALTER TABLE shardring.followers OWNER TO app_owner;

CREATE TABLE shardring.id_grants (
    change bigint NOT NULL,
    sequence text NOT NULL,
    shard text NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL
);

ALTER TABLE shardring.id_grants OWNER TO app_owner;

CREATE VIEW shardring.pins AS
 SELECT p.token,
    p.key,
    p.key_kind,
    p.shard
   FROM shardring.own,
    LATERAL jsonb_to_recordset((own.map -> 'pins'::text)) p(token bigint, key text, key_kind text, shard text);

ALTER TABLE shardring.pins OWNER TO app_owner;

CREATE VIEW shardring.ranges AS
 SELECT ring.epoch,
    ring.shard,
    ring.address,
    range_agg(ring.tokens) AS tokens
   FROM ( SELECT ring_1.epoch,
            ring_1.token,
            ring_1.shard,
            ring_1.address,
            int8range(lag(ring_1.token, 1, (- (1)::bigint)) OVER (ORDER BY ring_1.token), ring_1.token, '(]'::text) AS tokens
           FROM shardring.ring ring_1) ring
  GROUP BY ring.epoch, ring.shard, ring.address;

ALTER TABLE shardring.ranges OWNER TO app_owner;

CREATE TABLE shardring.strays (
    move text NOT NULL,
    tokens int8multirange NOT NULL
);

ALTER TABLE shardring.strays OWNER TO app_owner;

CREATE VIEW shardring.tables AS
 SELECT t.id,
    t.name,
    t.role,
    t.key_column,
    t.key_kind
   FROM shardring.own,
    LATERAL jsonb_to_recordset((own.map -> 'tables'::text)) t(id integer, name text, role text, key_column text, key_kind text);

ALTER TABLE shardring.tables OWNER TO app_owner;

CREATE TABLE shardring.turnstile (
);

ALTER TABLE shardring.turnstile OWNER TO app_owner;

ALTER TABLE ONLY public.customers ALTER COLUMN customer_id SET DEFAULT nextval('public.customers_customer_id_seq'::regclass);

COPY public.customers (customer_id, name, credit) FROM stdin;
1	1	0
3	3	0
4	4	0
5	5	0
7	7	0
8	8	0
10	10	0
14	14	0
15	15	0
16	16	0
17	17	0
19	19	0
20	20	0
\.

COPY public.orders (customer_id, reference, sku, cents) FROM stdin;
1	first	tea	450
3	first	tea	450
4	first	tea	450
5	first	tea	450
7	first	tea	450
8	first	tea	450
10	first	tea	450
14	first	tea	450
15	first	tea	450
16	first	tea	450
17	first	tea	450
19	first	tea	450
20	first	tea	450
\.

COPY public.products (sku, cents) FROM stdin;
kettle	3900
tea	480
\.

COPY shardring.arrivals (move, fence, mark) FROM stdin;
\.

COPY shardring.captured (leaf, image) FROM stdin;
\.

COPY shardring.changes (id, entry, plan) FROM stdin;
1	{"id": 1, "ended": "2026-12-26T08:44:11Z", "moves": [], "noted": "2026-12-26T08:44:11Z", "state": "done", "serial": 1, "command": "add a", "started": "2026-12-26T08:44:11Z", "operator": "root@vm"}	\N
4	{"id": 4, "moves": [{"rows": 10, "step": "settle", "bytes": 463, "source": "a", "target": "b", "backlog": 0}], "noted": "2026-12-26T08:44:13Z", "state": "running", "filled": true, "serial": 14, "command": "weight b 3", "started": "2026-12-26T08:44:12Z", "operator": "root@vm"}	{"pins": [{"key": "1", "shard": "a", "token": 2389907270, "key_kind": "int"}], "moves": [{"name": "4_1", "source": "a", "target": "b", "tokens": "{[2147483648,2389907270),[2389907271,3221225472)}"}], "weights": {"a": 1.0, "b": 3.0}}
2	{"id": 2, "ended": "2026-12-26T08:44:12Z", "moves": [{"rows": 14, "step": "purge", "bytes": 648, "source": "a", "target": "b", "backlog": 0, "outcome": "moved", "progress": 1.0}], "noted": "2026-12-26T08:44:12Z", "state": "done", "filled": true, "serial": 14, "command": "add b", "started": "2026-12-26T08:44:11Z", "operator": "root@vm"}	\N
3	{"id": 3, "ended": "2026-12-26T08:44:12Z", "moves": [], "noted": "2026-12-26T08:44:12Z", "state": "done", "filled": true, "serial": 7, "command": "pin 1 a", "started": "2026-12-26T08:44:12Z", "operator": "root@vm"}	\N
\.

COPY shardring.cluster (id, format, shard, map) FROM stdin;
9d79fb2a-a36c-4759-a1d4-6a4271607b5f	1	a	{"pins": [{"key": "1", "shard": "a", "token": 2389907270, "key_kind": "int"}], "ring": [[2389907269, 1], [2389907270, 0], [3221225471, 1], [4294967295, 0]], "epoch": 3, "shards": [{"name": "a", "weight": 1.0, "address": "service=a", "replicas": []}, {"name": "b", "weight": 1.0, "address": "service=b", "replicas": []}], "tables": [{"id": 1, "name": "public.customers", "role": "sharded", "key_kind": "int", "key_column": "customer_id"}, {"id": 2, "name": "public.orders", "role": "sharded", "key_kind": "int", "key_column": "customer_id"}, {"id": 3, "name": "public.products", "role": "reference", "key_kind": null, "key_column": null}], "vnodes": 256, "revision": 10, "placement": "balanced"}
\.

COPY shardring.copies (move, relation, table_id, source_print, target_print, next_block, end_block, rows) FROM stdin;
\.

COPY shardring.followers (shard) FROM stdin;
b
\.

COPY shardring.id_grants (change, sequence, shard, first, last) FROM stdin;
2	public.customers_customer_id_seq	b	4503599627370506	9007199254740991
\.

COPY shardring.reference (secret, serial, last_write, writer, tally) FROM stdin;
\\x3e5aadb1914746a7bcf631800e94b72dd303700dfc7a4289b01cd385511f3415	1	\\xfe925cd30a534d529fda3f955e79d4a22d02cad7a265d1ea1f9e009defd16ccc5b7b226b657973223a205b7b22736b75223a2022746561227d5d2c2022726f7773223a205b7b22736b75223a2022746561222c202263656e7473223a2022343830227d5d2c20227461626c65223a20227075626c69632e70726f6475637473227d5d	\N	0
\.

COPY shardring.strays (move, tokens) FROM stdin;
4_1	{[2147483648,2389907270),[2389907271,3221225472)}
\.

COPY shardring.turnstile  FROM stdin;
\.

SELECT pg_catalog.setval('public.customers_customer_id_seq', 20, true);

ALTER TABLE ONLY public.customers
    ADD CONSTRAINT customers_pkey PRIMARY KEY (customer_id);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (customer_id, reference);

ALTER TABLE ONLY public.products
    ADD CONSTRAINT products_pkey PRIMARY KEY (sku);

ALTER TABLE ONLY shardring.arrivals
    ADD CONSTRAINT arrivals_pkey PRIMARY KEY (move);

ALTER TABLE ONLY shardring.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (id);

ALTER TABLE ONLY shardring.cluster
    ADD CONSTRAINT cluster_pkey PRIMARY KEY (id);

ALTER TABLE ONLY shardring.copies
    ADD CONSTRAINT copies_pkey PRIMARY KEY (move, relation);

ALTER TABLE ONLY shardring.followers
    ADD CONSTRAINT followers_pkey PRIMARY KEY (shard);

ALTER TABLE ONLY shardring.id_grants
    ADD CONSTRAINT id_grants_pkey PRIMARY KEY (change, sequence, shard);

ALTER TABLE ONLY shardring.reference
    ADD CONSTRAINT reference_pkey PRIMARY KEY (secret);

ALTER TABLE ONLY shardring.strays
    ADD CONSTRAINT strays_pkey PRIMARY KEY (move);

CREATE TRIGGER shardring_delete AFTER DELETE ON public.customers FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(old.customer_id)))) EXECUTE FUNCTION shardring.note_1();

ALTER TABLE public.customers ENABLE ALWAYS TRIGGER shardring_delete;

CREATE TRIGGER shardring_delete AFTER DELETE ON public.orders FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(old.customer_id)))) EXECUTE FUNCTION shardring.note_2();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER shardring_delete;

CREATE TRIGGER shardring_insert AFTER INSERT ON public.customers FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(new.customer_id)))) EXECUTE FUNCTION shardring.note_1();

ALTER TABLE public.customers ENABLE ALWAYS TRIGGER shardring_insert;

CREATE TRIGGER shardring_insert AFTER INSERT ON public.orders FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(new.customer_id)))) EXECUTE FUNCTION shardring.note_2();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER shardring_insert;

CREATE TRIGGER shardring_reference AFTER INSERT OR DELETE OR UPDATE ON public.products FOR EACH ROW WHEN ((shardring.is_split() AND (NOT shardring.is_mover()))) EXECUTE FUNCTION shardring.guard_reference();

ALTER TABLE public.products ENABLE ALWAYS TRIGGER shardring_reference;

CREATE TRIGGER shardring_truncate BEFORE TRUNCATE ON public.products FOR EACH STATEMENT WHEN (shardring.is_split()) EXECUTE FUNCTION shardring.guard_reference();

ALTER TABLE public.products ENABLE ALWAYS TRIGGER shardring_truncate;

CREATE TRIGGER shardring_update AFTER UPDATE ON public.customers FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(old.customer_id), hashint8(new.customer_id)))) EXECUTE FUNCTION shardring.note_1();

ALTER TABLE public.customers ENABLE ALWAYS TRIGGER shardring_update;

CREATE TRIGGER shardring_update AFTER UPDATE ON public.orders FOR EACH ROW WHEN (((NOT shardring.is_mover()) AND shardring.guard(hashint8(old.customer_id), hashint8(new.customer_id)))) EXECUTE FUNCTION shardring.note_2();

ALTER TABLE public.orders ENABLE ALWAYS TRIGGER shardring_update;

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_customer_id_fkey FOREIGN KEY (customer_id) REFERENCES public.customers(customer_id);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_sku_fkey FOREIGN KEY (sku) REFERENCES public.products(sku);

ALTER TABLE ONLY shardring.copies
    ADD CONSTRAINT copies_move_fkey FOREIGN KEY (move) REFERENCES shardring.arrivals(move);

GRANT USAGE ON SCHEMA shardring TO PUBLIC;

REVOKE ALL ON PROCEDURE shardring.assert_disowned(IN tokens int8multirange) FROM PUBLIC;

REVOKE ALL ON PROCEDURE shardring.assign(IN tokens int8multirange, IN token_set text) FROM PUBLIC;

REVOKE ALL ON PROCEDURE shardring.define(IN constant_name text, IN value anyelement) FROM PUBLIC;

GRANT SELECT ON TABLE shardring.cluster TO PUBLIC;

GRANT SELECT ON TABLE shardring.own TO PUBLIC;

GRANT SELECT ON TABLE shardring.map TO PUBLIC;

GRANT SELECT ON TABLE shardring.shards TO PUBLIC;

GRANT SELECT ON TABLE shardring.vnodes TO PUBLIC;

GRANT SELECT ON TABLE shardring.ring TO PUBLIC;

REVOKE ALL ON FUNCTION shardring.guard_reference() FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.note_1() FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.note_2() FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_changes(write bytea) FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_check_orphans(relation regclass, before text) FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_collect(relation regclass, leaves regclass[]) FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_columns(relation regclass) FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_replace(change jsonb) FROM PUBLIC;

REVOKE ALL ON FUNCTION shardring.reference_signature(body bytea) FROM PUBLIC;

REVOKE ALL ON PROCEDURE shardring.seal(IN relation regclass, IN reader text) FROM PUBLIC;

REVOKE ALL ON PROCEDURE shardring.store(IN new_map jsonb) FROM PUBLIC;

GRANT SELECT ON TABLE shardring.arrivals TO PUBLIC;

GRANT SELECT ON TABLE shardring.changes TO PUBLIC;

GRANT SELECT ON TABLE shardring.copies TO PUBLIC;

GRANT SELECT ON TABLE shardring.followers TO PUBLIC;

GRANT SELECT ON TABLE shardring.id_grants TO PUBLIC;

GRANT SELECT ON TABLE shardring.pins TO PUBLIC;

GRANT SELECT ON TABLE shardring.ranges TO PUBLIC;

GRANT SELECT ON TABLE shardring.strays TO PUBLIC;

GRANT SELECT ON TABLE shardring.tables TO PUBLIC;

GRANT SELECT ON TABLE shardring.turnstile TO PUBLIC;

