-- A shard's part of a merge. Rows travel as text, and get their types again on one shard.
--
-- What reads the caller's query pins no search path and qualifies each name. Functions in
-- SQL return sets, so that they become part of their caller's plan, which is kept.

-- A value's text, which any session reads back as the same value.
CREATE OR REPLACE FUNCTION shardring.exact_text(value anyelement) RETURNS text
LANGUAGE sql STABLE STRICT SET DateStyle = ISO SET IntervalStyle = postgres
SET extra_float_digits = 3 AS $$ SELECT pg_catalog.format('%s', value) $$;
CALL shardring.permit('shardring.exact_text(anyelement)', 'PUBLIC');

-- The query, made to give each of its columns in that text, unless this session's is the same.
CREATE OR REPLACE FUNCTION shardring.exact_query(query text, names text[]) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF cardinality(names) = 0
       OR current_setting('DateStyle') ^@ 'ISO' AND current_setting('IntervalStyle') = 'postgres'
          AND current_setting('extra_float_digits')::int > 0 THEN
        RETURN (query); -- not RETURN QUERY
    END IF;
    RETURN format('SELECT %s FROM (%s) AS part(%s)',
                  string_agg(format('shardring.exact_text(c%s)', n), ', ' ORDER BY n),
                  query, string_agg('c' || n::text, ', ' ORDER BY n))
      FROM generate_series(1, cardinality(names)) AS n;
END $$;
CALL shardring.permit('shardring.exact_query(text, text[])', 'PUBLIC');

-- An entry of a select list, which reads the varchar cN as the query's column N. `output` is a NULL
-- of that column as EXPLAIN writes it, such as NULL::character(3) COLLATE "C".
CREATE OR REPLACE FUNCTION shardring.merge_column(n int8, name text, output text, type regtype)
RETURNS text LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    value CONSTANT text := format('c%s%s', n, substr(output, length('NULL') + 1));
    kind  CONSTANT "char" := (SELECT typtype FROM pg_type WHERE oid = type);
    base  oid := type;
BEGIN
    IF (output ^@ 'NULL::') IS NOT TRUE THEN
        RAISE 'cannot tell the type of column "%"', name USING ERRCODE = 'feature_not_supported';
    END IF;
    WHILE kind = 'd' AND (SELECT typtype = 'd' FROM pg_type WHERE oid = base) LOOP
        base := (SELECT typbasetype FROM pg_type WHERE oid = base);
    END LOOP;
    IF kind = 'p' OR EXISTS (SELECT FROM pg_cast WHERE castsource = 'varchar'::regtype
                                AND casttarget = base AND castmethod = 'f' AND oid >= 16384) THEN
        RAISE 'cannot merge column "%" of type %', name, type
        USING ERRCODE = 'feature_not_supported',
              DETAIL = CASE kind WHEN 'p' THEN 'PostgreSQL cannot read that type from text.'
                       ELSE 'Its own cast from varchar might change the values.' END,
              HINT = 'Select its fields as columns, or cast it to another type.';
    END IF;
    -- An outer join gives NULL even in a domain that allows none.
    RETURN format(CASE kind WHEN 'd' THEN '(SELECT %s WHERE c%s IS NOT NULL) AS %I'
                            ELSE '%s AS %3$I' END, value, n, name);
END $$;
CALL shardring.permit('shardring.merge_column(int8, text, text, regtype)', 'PUBLIC');

-- The select list for columns of those names, from the plan that merge_part() makes. The planner
-- puts a NULL in place of a column that nothing reads, with its type, modifier and collation.
CREATE OR REPLACE FUNCTION shardring.merge_columns(names text[], plan jsonb) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT coalesce(string_agg(shardring.merge_column(n, name, output, regexp_replace(
               output, format('^NULL::| COLLATE %1$s([.]%1$s)?$', shardring.name_pattern()), '', 'g'
           )::regtype), ', ' ORDER BY n), '')
      FROM unnest(names) WITH ORDINALITY AS columns(name, n),
           jsonb_extract_path_text(jsonb_path_query_first(
               plan, 'strict $.** ? (@.Alias == "shardring_columns")'), 'Output', (n - 1)::text)
           AS output;
END;
CALL shardring.permit('shardring.merge_columns(text[], jsonb)', 'PUBLIC');

-- Refuses a query with that plan if the merge would get other rows than the query has.
CREATE OR REPLACE FUNCTION shardring.check_merge(plan jsonb) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT current_setting('array_nulls')::bool THEN
        RAISE 'cannot merge while array_nulls is off'
        USING ERRCODE = 'feature_not_supported', HINT = 'Turn that setting on.';
    ELSIF (SELECT bool_and(shardring.reference_kind(shardring.root_of(scanned)) = 'reference')
             FROM shardring.scan_nodes(plan)) THEN
        RAISE 'cannot merge a query that reads only reference tables'
        USING ERRCODE = 'feature_not_supported',
              DETAIL = 'Its rows would come once for each shard.',
              HINT = 'Read those tables in the second query, or without a merge.';
    END IF;
END $$;
CALL shardring.permit('shardring.check_merge(jsonb)', 'PUBLIC');

-- A select list that gives each parameter the type that shardring_probe has inferred for it, where
-- `types` has none.
CREATE OR REPLACE FUNCTION shardring.probe_parameters(types oid[]) RETURNS SETOF text
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT concat(string_agg(format('$%s::%s', n, format_type(type, -1)), ', ' ORDER BY n)
                  FILTER (WHERE types[n] = 0))
      FROM pg_prepared_statement() AS probe, unnest(parameter_types) WITH ORDINALITY AS p(type, n)
     WHERE probe.name = 'shardring_probe';
END;
CALL shardring.permit('shardring.probe_parameters(oid[])', 'PUBLIC');

-- Takes what fanout() has returned, and does not run it. `part` is the SQL to run in its place.
-- `columns` and `parameters` are the select lists of merge_columns() and probe_parameters().
CREATE OR REPLACE FUNCTION shardring.merge_part(query text, types oid[], OUT part text,
                                                OUT columns text, OUT parameters text)
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    type_list pg_catalog.text;
    nulls     pg_catalog.text;
    sample    pg_catalog.json;
    names     pg_catalog.text[];
    plan      pg_catalog.jsonb;
BEGIN
    query := pg_catalog.left(query, pg_catalog.length(shardring.fanout_code(query)));
    IF pg_catalog.cardinality(types) OPERATOR(pg_catalog.>) 0 THEN -- only to save time
        type_list := shardring.type_list(types);
    END IF;

    PERFORM shardring.prepare_probe(pg_catalog.format(
        'SELECT pg_catalog.row_to_json(sample.*)'
        '  FROM (SELECT part.* FROM (SELECT) AS one LEFT JOIN (%s) AS part ON false) AS sample',
        query), type_list);
    SELECT * INTO nulls FROM shardring.probe_nulls();
    SELECT * INTO parameters FROM shardring.probe_parameters(types);
    EXECUTE pg_catalog.concat('EXECUTE shardring_probe', nulls) INTO sample;
    names := ARRAY(SELECT pg_catalog.json_object_keys(sample));

    PERFORM shardring.prepare_probe(pg_catalog.format(
        'WITH part AS MATERIALIZED (%s)'
        'SELECT FROM (SELECT * FROM part AS shardring_columns OFFSET 0) AS unread', query),
        type_list);
    plan := shardring.explain_probe();
    PERFORM shardring.check_merge(plan);
    SELECT * INTO columns FROM shardring.merge_columns(names, plan);
    part := shardring.exact_query(query, names);
END $$;
CALL shardring.permit('shardring.merge_part(text, oid[])', 'PUBLIC');
