-- Telling the application's objects in the gateway from those that users have made there.

-- The objects that are neither PostgreSQL's, nor shardring's own, nor part of an extension.
CREATE OR REPLACE FUNCTION shardring.objects()
RETURNS TABLE (class oid, id oid, type text, object text)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    WITH schema AS (
        SELECT tableoid, oid FROM pg_namespace
         WHERE nspname !~ '^(pg_|(information_schema|shardring|shardring_hash|shardring_tables)$)'
    )
    SELECT class, id, i.type, i.type || ' ' || i.identity
      FROM (SELECT classid, objid FROM pg_depend
             WHERE (refclassid, refobjid) IN (TABLE schema) AND deptype = 'n'
            UNION SELECT * FROM schema WHERE oid >= 16384
            UNION SELECT tableoid, oid FROM pg_extension WHERE oid >= 16384
            UNION SELECT tableoid, oid FROM pg_cast WHERE oid >= 16384) AS found(class, id),
           pg_identify_object(class, id, 0) AS i
     WHERE NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid) = (class, id) AND deptype IN ('e', 'i'))
$$;

-- Whatever else changes here calls for a new schema too: a view that was dropped, or an extension,
-- a collation or a grant that was missing.
CREATE OR REPLACE FUNCTION shardring.contents() RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT md5(concat(shardring.can_hash(),
                      ARRAY(SELECT object FROM shardring.objects() ORDER BY object COLLATE "C"),
                      ARRAY(SELECT nspname FROM pg_namespace
                             WHERE has_schema_privilege(oid, 'USAGE') AND nspname !~ '^pg_'
                             ORDER BY 1),
                      CASE WHEN EXISTS (TABLE shardring.omitted)
                           THEN ((SELECT count(*) FROM pg_available_extensions),
                                 (SELECT count(*) FROM pg_collation))::text END,
                      ARRAY(SELECT DISTINCT reader FROM shardring.logins ORDER BY reader)))
$$;

-- What users have made here by themselves, with its columns, indexes, constraints and the like.
CREATE OR REPLACE FUNCTION shardring.own_objects() RETURNS SETOF text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pg_describe_object(part.class, part.id, part.number)
      FROM shardring.objects() o, LATERAL (
           SELECT o.class, o.id, 0
           UNION ALL
           SELECT c.tableoid, c.oid, attnum FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
            WHERE c.oid = CASE o.class WHEN 'pg_class'::regclass THEN o.id
                          WHEN 'pg_type'::regclass THEN (SELECT typrelid FROM pg_type
                                                          WHERE oid = o.id) END
              AND relkind <> 'v' AND attnum > 0 AND NOT attisdropped
           UNION ALL
           SELECT classid, objid, 0 FROM pg_depend
            WHERE (refclassid, refobjid, deptype) = (o.class, o.id, 'a')) AS part(class, id, number)
     WHERE object NOT IN (SELECT unnest(made) FROM shardring.built)
$$;

-- Drops the application's objects, unless something of a user's would go with them.
CREATE OR REPLACE PROCEDURE shardring.drop_schema()
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
DECLARE
    others text[];
    old    record;
    lost   text;
BEGIN
    -- A superuser may have put a function in the place of one that could not be made.
    UPDATE shardring.built SET made = ARRAY(
        SELECT unnest(made)
        EXCEPT
        SELECT object FROM shardring.objects() JOIN pg_proc ON (tableoid, oid) = (class, id)
         WHERE NOT pg_has_role(proowner, 'USAGE'));
    others := ARRAY(SELECT shardring.own_objects());

    CALL shardring.lock_in_readers_order('v');

    -- Views go first, since a reader locks those first.
    FOR old IN SELECT * FROM shardring.objects()
                WHERE object IN (SELECT unnest(made) FROM shardring.built)
                ORDER BY type = 'schema', type = 'extension', type <> 'view', id DESC LOOP
        IF old.type IN ('schema', 'extension') THEN
            DROP SCHEMA IF EXISTS shardring_tables CASCADE;
            BEGIN
                EXECUTE format('DROP %s', old.object);
            EXCEPTION WHEN dependent_objects_still_exist THEN
                -- It stays for the others that use it.
            END;
        ELSIF pg_describe_object(old.class, old.id, 0) IS NOT NULL THEN
            EXECUTE format('DROP %s CASCADE', old.object);
        END IF;
    END LOOP;
    DROP SCHEMA IF EXISTS shardring_tables CASCADE;
    DELETE FROM shardring.omitted;

    lost := (SELECT string_agg(object, E'\n')
               FROM (SELECT unnest(others) EXCEPT SELECT shardring.own_objects()
                      ORDER BY 1 LIMIT 10) AS first(object));
    IF lost IS NOT NULL THEN
        RAISE dependent_objects_still_exist
        USING MESSAGE = 'objects that were made in the gateway depend on the application''s',
              DETAIL = lost,
              HINT = 'Drop them there. A view that `shardctl ddl` makes is in the gateway too.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION shardring.find_relation(relation jsonb) RETURNS oid
LANGUAGE sql STABLE
RETURN (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE nspname = (relation ->> 'schema')::name
           AND relname = (relation ->> 'relation')::name);

-- NULL also if one of its types is missing.
CREATE OR REPLACE FUNCTION shardring.find_routine(routine jsonb) RETURNS regprocedure
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_regprocedure(routine ->> 'signature');
EXCEPTION WHEN undefined_object OR invalid_schema_name OR insufficient_privilege THEN
    RETURN NULL;
END $$;

-- To replace a user's object would lose it. To leave it would have it read as the application's.
CREATE OR REPLACE PROCEDURE shardring.refuse_taken(object text)
LANGUAGE plpgsql AS $$
BEGIN
    RAISE duplicate_object
    USING MESSAGE = 'an object that was made in the gateway has the name of the application''s',
          DETAIL = object, HINT = 'Rename it there, or drop it.';
END $$;

-- A function with the same body may stay: a superuser must make those in an untrusted language.
CREATE OR REPLACE PROCEDURE shardring.check_names(described jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    taken text;
BEGIN
    SELECT min(object) INTO taken FROM shardring.objects()
     WHERE (class, id) IN (
           SELECT 'pg_class'::regclass::oid, shardring.find_relation(r)
             FROM jsonb_array_elements(described -> 'relations') AS r
           UNION ALL
           SELECT p.tableoid, p.oid
             FROM jsonb_array_elements(described -> 'routines') AS r,
                  shardring.find_routine(r) AS routine JOIN pg_proc p ON p.oid = routine
            WHERE md5(concat(prosrc, pg_get_function_sqlbody(p.oid))) <> r ->> 'body');
    IF taken IS NOT NULL THEN
        CALL shardring.refuse_taken(taken);
    END IF;
END $$;

-- An extension makes its tables here too. One that has the application's rows on the shards would
-- be read without them.
CREATE OR REPLACE PROCEDURE shardring.check_extensions_tables(relations jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT objid::regclass AS name, extname, extnamespace::regnamespace AS schema
               FROM jsonb_array_elements(relations) AS r
               JOIN pg_depend ON (classid, objid, deptype)
                                 = ('pg_class'::regclass, shardring.find_relation(r), 'e')
               JOIN pg_extension e ON e.oid = refobjid LOOP
        RAISE 'extension "%" has its own table % in the gateway', t.extname, t.name
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = 'It would lack the rows that the shards have in it.',
              HINT = format('Have a superuser run this in the gateway, and then run `shardctl '
                            'gateway create` again: CREATE EXTENSION IF NOT EXISTS %1$I SCHEMA '
                            '%2$s; ALTER EXTENSION %1$I DROP TABLE %3$s; DROP TABLE %3$s;',
                            t.extname, t.schema, t.name);
    END LOOP;
END $$;
