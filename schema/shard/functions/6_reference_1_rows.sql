-- The rows of a reference write: reading them on the first shard, and storing them on the others.

DROP FUNCTION IF EXISTS shardring.spell_operator(oid);

-- The search path for users' functions: that of the operator's sessions. A caller's own would let
-- it choose what runs with the operator's rights.
CREATE OR REPLACE FUNCTION shardring.users_path() RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text := (SELECT substr(entry, length('search_path=') + 1)
                    FROM pg_db_role_setting, unnest(setconfig) AS entry
                   WHERE entry ^@ 'search_path='
                     AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = current_user))
                     AND setdatabase IN (0, (SELECT oid FROM pg_database
                                              WHERE datname = current_database()))
                   ORDER BY setrole DESC, setdatabase DESC LIMIT 1);
BEGIN
    IF path IS NULL THEN
        SET LOCAL search_path TO DEFAULT;
        path := pg_catalog.current_setting('search_path');
        IF path OPERATOR(pg_catalog.<>) '"$user", public' THEN -- pg_settings is slow
            SELECT CASE WHEN source OPERATOR(pg_catalog.=) 'configuration file' THEN setting
                        ELSE boot_val END
              INTO path FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'search_path';
        END IF;
        SET LOCAL search_path = pg_catalog, pg_temp;
    END IF;
    RETURN concat_ws(', ', 'pg_catalog', nullif(btrim(path), ''), 'pg_temp');
END $$;
CALL shardring.permit('shardring.users_path()', 'CURRENT_USER');

-- Runs a statement on users' rows, on that path, with one parameter. The statement must qualify
-- every function and operator. If it is a query, gives its first value.
CREATE OR REPLACE FUNCTION shardring.reference_run(statement text, argument anyelement,
                                                   is_query bool = false) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('search_path', shardring.users_path(), true);
    IF is_query THEN
        EXECUTE statement INTO result USING argument;
    ELSE
        EXECUTE statement USING argument;
    END IF;
    RETURN result;
END $$;
CALL shardring.permit('shardring.reference_run(text, anyelement, bool)', 'CURRENT_USER');

-- SQL that uses exactly this operator, or pg_catalog's "=" if there is none. Without the casts,
-- another role's operator in the same schema could be a better match.
CREATE OR REPLACE FUNCTION shardring.spell_comparison(one text, operator oid, other text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN coalesce((SELECT format('(%s)::%s OPERATOR(%s.%s) (%s)::%s', one, format_type(oprleft, -1),
                               oprnamespace::regnamespace, oprname, other,
                               format_type(oprright, -1))
                   FROM pg_operator o WHERE o.oid = operator),
                format('%s OPERATOR(pg_catalog.=) %s', one, other));
CALL shardring.permit('shardring.spell_comparison(text, oid, text)', 'CURRENT_USER');

-- SQL for the name and the text of a column of "t", as jsonb_object takes them.
CREATE OR REPLACE FUNCTION shardring.spell_pair(name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN format('%L, CASE WHEN pg_catalog.num_nulls(t.%1$I) OPERATOR(pg_catalog.=) 0'
              ' THEN pg_catalog.concat(t.%1$I) END', name);
CALL shardring.permit('shardring.spell_pair(text)', 'CURRENT_USER');

-- A stored value may break a NOT VALID constraint of its domain, and then cannot be read back as
-- that. So keys are read as their base types, and no row's text is ever cast to its table's type.
CREATE OR REPLACE FUNCTION shardring.spell_base(type oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce((SELECT shardring.spell_base(typbasetype) FROM pg_type
                      WHERE oid = type AND typtype = 'd'), format_type(type, -1));
END $$;
CALL shardring.permit('shardring.spell_base(oid)', 'CURRENT_USER');

-- One field of a row's text, such as (1,,"a ""b"" c"). The first has the place 0.
CREATE OR REPLACE FUNCTION shardring.image_field(image text, place int) RETURNS text
LANGUAGE sql IMMUTABLE
RETURN replace(replace(regexp_replace(
           nullif(substring(image, '^[(]' || repeat('(?:[^,"]|"[^"]*")*,', place)
                                   || '((?:[^,"]|"[^"]*")*)[,)]'), ''),
           '^"|"$', '', 'g'), '""', '"'), chr(92) || chr(92), chr(92));
CALL shardring.permit('shardring.image_field(text, int)', 'CURRENT_USER');

-- SQL for a JSON object with some columns of `image`, which is SQL for a row's text.
CREATE OR REPLACE FUNCTION shardring.spell_image(relation regclass, columns text[], image text)
RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp
RETURN (SELECT format('pg_catalog.jsonb_object(ARRAY[%s])',
                      string_agg(format('%L, shardring.image_field(%s, %s)', name, image, place),
                                 ', '))
          FROM (SELECT attname::text, row_number() OVER (ORDER BY attnum) - 1 FROM pg_attribute
                 WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped) AS a(name, place)
         WHERE name = ANY (columns));
CALL shardring.permit('shardring.spell_image(regclass, text[], text)', 'CURRENT_USER');

-- The columns that travel, each with SQL that reads it from the JSON "j": as its base type if rows
-- are found by it, or else as text. `equals` is NULL outside the primary key, and 0 if that is no
-- btree.
DROP FUNCTION IF EXISTS shardring.reference_columns(regclass);
CREATE FUNCTION shardring.reference_columns(relation regclass)
RETURNS TABLE (name text, type text, value text, equals oid, generated bool, fixed bool)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a.attname::text, format_type(a.atttypid, a.atttypmod),
           format('(j OPERATOR(pg_catalog.->>) %L)%s AS %1$I', a.attname,
                  CASE WHEN key.equals IS NOT NULL OR a.attidentity = 'a'
                       THEN concat('::', shardring.spell_base(a.atttypid),
                                   ' COLLATE ' || nullif(a.attcollation, 0)::regcollation) END),
           key.equals, a.attgenerated <> '', a.attidentity = 'a'
      FROM pg_attribute a
      LEFT JOIN (SELECT k.number, coalesce(o.amopopr, 0) AS equals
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
CALL shardring.permit('shardring.reference_columns(regclass)', 'CURRENT_USER');

-- One table's part of a write. Rows are read as they are now, since triggers fire out of order.
CREATE OR REPLACE FUNCTION shardring.reference_collect(relation regclass, leaves regclass[])
RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shape record;
BEGIN
    SELECT string_agg(value, ', ') FILTER (WHERE equals IS NOT NULL) AS key,
           array_agg(name) FILTER (WHERE equals IS NOT NULL) AS key_names,
           string_agg(shardring.spell_comparison(format('t.%I', name), equals,
                                                 format('k.%I', name)), ' AND ')
               FILTER (WHERE equals IS NOT NULL) AS same_key,
           string_agg(pair, ', ') FILTER (WHERE equals IS NOT NULL) AS key_pairs,
           string_agg(pair, ', ') AS pairs
      INTO shape
      FROM shardring.reference_columns(relation),
           shardring.spell_pair(name) AS pair;
    IF shape.key IS NULL THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = format('cannot write to reference table %s, which has no primary key',
                               relation),
              DETAIL = 'The other shards find the changed rows by it.',
              HINT = format('Run this with `shardctl ddl`: ALTER TABLE %s ADD PRIMARY KEY (...)',
                            relation);
    END IF;
    RETURN shardring.reference_run(format(
        $sql$ WITH k AS (SELECT DISTINCT %s FROM (%s) AS touched(j))
              SELECT pg_catalog.jsonb_build_object(
                  'table', $1,
                  'keys', (SELECT pg_catalog.jsonb_agg(pg_catalog.jsonb_object(ARRAY[%s])) FROM k t),
                  'rows', (SELECT coalesce(pg_catalog.jsonb_agg(pg_catalog.jsonb_object(ARRAY[%s])),
                                           '[]')
                             FROM %s t WHERE EXISTS (SELECT FROM k WHERE %s))) $sql$,
        shape.key,
        (SELECT string_agg(format('(SELECT %s FROM shardring.captured,'
                                  ' pg_catalog.unnest(ARRAY[old_row, new_row]) AS image'
                                  ' WHERE leaf::oid OPERATOR(pg_catalog.=) %s::oid'
                                  ' AND image IS NOT NULL OFFSET 0)',
                                  shardring.spell_image(leaf, shape.key_names, 'image'), leaf::oid),
                           ' UNION ALL ')
           FROM unnest(leaves) AS leaf),
        shape.key_pairs, shape.pairs, relation, shape.same_key), relation::text, true);
END $$;
CALL shardring.permit('shardring.reference_collect(regclass, regclass[])', 'CURRENT_USER');

-- Makes one table's rows those of `change`. Returns the rows that they were, as an array.
CREATE OR REPLACE FUNCTION shardring.reference_replace(change jsonb) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    elements CONSTANT text :=
        '(SELECT %s FROM pg_catalog.jsonb_array_elements($1 OPERATOR(pg_catalog.->) %L) e(j))';
    relation regclass := change ->> 'table';
    shape    record;
    keys     text;
    touched  text;
    wanted   text;
    before   text;
BEGIN
    SELECT string_agg(format('%I', name), ', ') FILTER (WHERE NOT generated) AS names,
           string_agg(typed, ', ') FILTER (WHERE NOT generated) AS inserted,
           string_agg(value, ', ') AS row,
           string_agg(value, ', ') FILTER (WHERE equals IS NOT NULL) AS key,
           string_agg(same, ' AND ') FILTER (WHERE equals IS NOT NULL) AS same_key,
           -- No UPDATE can set a GENERATED ALWAYS identity, so a row with a new one is a new row.
           string_agg(same, ' AND ') FILTER (WHERE equals IS NULL AND fixed) AS same_identity,
           -- As on the first shard, a value that stays is not checked against its domain.
           string_agg(format('%I = CASE WHEN ROW(t.%1$I)::text COLLATE "C" OPERATOR(pg_catalog.=)'
                             ' ROW(n.%1$I)::text THEN t.%1$I ELSE %s END', name, typed), ', ')
               FILTER (WHERE NOT generated AND NOT fixed) AS assignments,
           bool_and(coalesce(change -> 'rows' -> 0 ? name, true)) AS complete
      INTO shape
      FROM shardring.reference_columns(relation),
           format('n.%I::%s', name, type) AS typed,
           shardring.spell_comparison(format('t.%I', name), equals,
                                      format('n.%I', name)) AS same;
    IF shape.key IS NULL OR NOT shape.complete THEN
        RAISE object_not_in_prerequisite_state
        USING MESSAGE = format('reference table %s is not defined alike on all shards', relation),
              HINT = '`shardctl verify` shows the difference.';
    END IF;
    keys := format(elements, shape.key, 'keys');
    touched := format('%s t WHERE EXISTS (SELECT FROM %s n WHERE %s)',
                      relation, keys, shape.same_key);
    wanted := format(elements, shape.row, 'rows') || ' n';

    before := shardring.reference_run('SELECT pg_catalog.array_agg(t.*)::text FROM ' || touched,
                                      change, true);
    -- The keys meet the rows first. The planner may expect one row of a join on several columns,
    -- and would then read all of the JSON for each.
    PERFORM shardring.reference_run(
        format('WITH gone AS MATERIALIZED ('
               '    SELECT * FROM %s t WHERE NOT EXISTS (SELECT FROM %s WHERE %s))'
               ' DELETE FROM %s t USING gone n WHERE %3$s',
               keys, wanted, shape.same_key, relation), change);
    IF shape.same_identity IS NOT NULL THEN
        PERFORM shardring.reference_run(
            format('DELETE FROM %s t USING %s WHERE %s AND NOT (%s)',
                   relation, wanted, shape.same_key, shape.same_identity), change);
    END IF;
    -- In place, so that a child row that is being inserted still finds its parent.
    BEGIN
        IF shape.assignments IS NOT NULL THEN
            PERFORM shardring.reference_run(
                format('UPDATE %s t SET %s FROM %s WHERE %s',
                       relation, shape.assignments, wanted, shape.same_key), change);
        END IF;
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN -- the rows traded values
        PERFORM shardring.reference_run('DELETE FROM ' || touched, change);
    END;
    PERFORM shardring.reference_run(
        format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM %s'
               ' WHERE NOT EXISTS (SELECT FROM %1$s t WHERE %5$s)',
               relation, shape.names, shape.inserted, wanted, shape.same_key), change);
    RETURN before;
END $$;
CALL shardring.permit('shardring.reference_replace(jsonb)', 'CURRENT_USER');
