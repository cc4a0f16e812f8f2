-- Adding a filter wherever a query reads a sharded table. The next file proves the result.
--
-- The caller's query must be read on the caller's own search path. So what reads it pins none:
-- plpgsql qualifies each name, and RETURN and BEGIN ATOMIC bodies are bound when they are created.

-- The list of types for a PREPARE, in which 0 stands for one to infer.
CREATE OR REPLACE FUNCTION shardring.type_list(types oid[]) RETURNS text
LANGUAGE sql STABLE
RETURN (SELECT concat('(' || string_agg(coalesce(format_type(nullif(t, 0), -1),
                                                 'pg_catalog.unknown'), ', ' ORDER BY n) || ')')
          FROM unnest(types) WITH ORDINALITY AS p(t, n));
CALL shardring.permit('shardring.type_list(oid[])', 'PUBLIC');

-- Prepares the query as shardring_probe. A rollback does not undo that, so the last may be there.
CREATE OR REPLACE FUNCTION shardring.prepare_probe(query text, type_list text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_catalog.pg_prepared_statement()
                WHERE name OPERATOR(pg_catalog.=) 'shardring_probe') THEN
        DEALLOCATE shardring_probe;
    END IF;
    EXECUTE pg_catalog.format('PREPARE shardring_probe %s AS %s', type_list, query);
END $$;
CALL shardring.permit('shardring.prepare_probe(text, text)', 'PUBLIC');

-- Whether a name between two parts of a query is a relation that it reads. The server decides:
-- LATERAL fits only in a FROM list, FOR SHARE refuses a CTE, and what passes both meets the cast.
CREATE OR REPLACE FUNCTION shardring.is_read(head text, written text, tail text, type_list text)
RETURNS bool LANGUAGE plpgsql AS $$
BEGIN
    PERFORM shardring.prepare_probe(pg_catalog.format(
        '%s LATERAL (SELECT ''''::integer FROM (SELECT FROM %s AS r FOR SHARE OF r) AS r) AS r %s',
        head, written, tail), type_list);
    RETURN false;
EXCEPTION
    WHEN invalid_text_representation THEN RETURN true;
    WHEN syntax_error_or_access_rule_violation OR feature_not_supported THEN RETURN false;
END $$;
CALL shardring.permit('shardring.is_read(text, text, text, text)', 'PUBLIC');

-- A format() that makes a view's query stand for the view. NULL if the caller might get other rows
-- from it, or none: a view reads with its owner's rights, and under the policies for its owner.
CREATE OR REPLACE FUNCTION shardring.view_form(view oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options CONSTANT text[] := ARRAY(
        SELECT option_name FROM pg_class, pg_options_to_table(reloptions)
         WHERE oid = view AND CASE WHEN option_name ~ '^security' THEN option_value::bool END);
BEGIN
    IF NOT has_table_privilege(view, 'SELECT') THEN
        RETURN NULL;
    ELSIF 'security_invoker' <> ALL (options)
          AND (SELECT pg_get_userbyid(relowner) <> current_user FROM pg_class WHERE oid = view) THEN
        PERFORM FROM pg_rewrite r
           JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
           JOIN pg_class c ON d.refclassid = 'pg_class'::regclass AND c.oid = d.refobjid
          WHERE r.ev_class = view AND r.ev_type = '1'
            AND (c.relrowsecurity OR NOT has_table_privilege(d.refobjid, 'SELECT')
                 OR NOT has_schema_privilege(c.relnamespace, 'USAGE'));
        IF FOUND THEN
            RETURN NULL;
        END IF;
    END IF;
    RETURN CASE WHEN 'security_barrier' = ANY (options)
                THEN 'SELECT * FROM (%s) AS barrier OFFSET 0' ELSE '%s' END;
END $$;
CALL shardring.permit('shardring.view_form(oid)', 'PUBLIC');

-- That query, or NULL. The settings keep its constants exact.
CREATE OR REPLACE FUNCTION shardring.view_query(view oid) RETURNS text
LANGUAGE sql STABLE SET DateStyle = ISO SET extra_float_digits = 3
RETURN format(shardring.view_form(view), rtrim(pg_get_viewdef(view), ';'));
CALL shardring.permit('shardring.view_query(oid)', 'PUBLIC');

-- The mentions that would find one of the user's relations, last first. `key` is set for a sharded
-- table or a partition of one, and `view` for a view.
CREATE OR REPLACE FUNCTION shardring.places_in(code text)
RETURNS TABLE (start int, stop int, lead_in text, written text, full_name text, as_alias text,
               label text, renames bool, key name, view oid)
LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT m.start, m.stop, CASE WHEN m.is_query THEN 'SELECT * FROM ' END, m.written,
           format('%s%I.%I', CASE WHEN m.is_only THEN 'ONLY ' END, n.nspname, c.relname),
           ' AS ' || m.alias, coalesce(m.alias, quote_ident(c.relname)), m.renames,
           s.key_column, CASE c.relkind WHEN 'v' THEN c.oid END
      FROM shardring.mentions_in(code) m
     CROSS JOIN parse_ident(m.written) AS parts
      JOIN pg_class c ON c.relname = parts[cardinality(parts)]::name
       AND c.oid::int8 >= 16384 AND c.relkind IN ('r', 'p', 'v', 'm', 'f')
      JOIN pg_namespace n ON n.oid = c.relnamespace
      LEFT JOIN shardring.sharded() s ON s.relation = shardring.root_of(c.oid)
     WHERE coalesce(n.nspname = parts[cardinality(parts) - 1]::name, pg_table_is_visible(c.oid))
     ORDER BY m.start DESC;
END;
CALL shardring.permit('shardring.places_in(text)', 'PUBLIC');

-- Whether the code may read a table in a form that is_read() does not know.
CREATE OR REPLACE FUNCTION shardring.has_rare_form(code text) RETURNS bool
LANGUAGE sql IMMUTABLE RETURN code ~* '\m(tablesample\M|only\s*[(])';
CALL shardring.permit('shardring.has_rare_form(text)', 'PUBLIC');

-- The query, with its views written out and `filter(key)` on each sharded table. `is_whole` says
-- that no view or table had to be left as it was.
--
-- A join keeps the table itself in the query, and so its primary key, row type and system columns.
-- In a view every table gets its full name, so that it is not taken for a CTE around the view.
CREATE OR REPLACE FUNCTION shardring.filtered(query text, type_list text, filter text,
                                              in_view bool DEFAULT false,
                                              OUT result text, OUT is_whole bool)
LANGUAGE plpgsql STRICT AS $$
DECLARE
    code  pg_catalog.text := shardring.code_of(query);
    place record;
    view  record;
    item  pg_catalog.text;
BEGIN
    result := query;
    is_whole := NOT shardring.has_rare_form(code);
    FOR place IN SELECT *, stop OPERATOR(pg_catalog.-) start OPERATOR(pg_catalog.+) 1 AS size
                   FROM shardring.places_in(code) p
                  WHERE in_view OR p.key IS NOT NULL OR p.view IS NOT NULL
    LOOP
        CONTINUE WHEN NOT shardring.is_read(
            pg_catalog.concat(pg_catalog.left(query, place.start OPERATOR(pg_catalog.-) 1),
                              place.lead_in),
            place.written, pg_catalog.substr(query, place.stop OPERATOR(pg_catalog.+) 1),
            type_list);

        item := pg_catalog.concat(place.full_name, place.as_alias);
        IF place.view IS NOT NULL THEN
            SELECT * INTO view
              FROM shardring.filtered(shardring.view_query(place.view), '', filter, in_view => true);
            is_whole := is_whole AND view.is_whole IS TRUE;
            IF view.result IS NOT NULL THEN
                item := pg_catalog.format('(%s) AS %s', view.result, place.label);
            END IF;
        ELSIF place.key IS NOT NULL THEN
            item := pg_catalog.format(
                CASE WHEN place.renames THEN '(SELECT * FROM %s WHERE %s(%s.%I)) AS %3$s'
                     ELSE '(%s JOIN (SELECT) AS shardring_%5$s ON %2$s(%3$s.%4$I))' END,
                item, filter, place.label, place.key, place.start);
        END IF;
        result := overlay(result PLACING pg_catalog.concat(' ', place.lead_in, item, ' ')
                          FROM place.start FOR place.size);
    END LOOP;
END $$;
CALL shardring.permit('shardring.filtered(text, text, text, bool)', 'PUBLIC');
