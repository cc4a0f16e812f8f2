-- Foreign keys that lead to reference tables. The server enforces them on the shard where a write
-- runs. The other shards store its rows under the replica role, which skips foreign keys, so they
-- refuse a write for which the server would have raised an error or changed a referring row.

-- The changes that the write in progress made to unique columns, which a foreign key on any shard
-- may refer to: each with its partition, its step, and the old and new values. Steps that only
-- insert are left out.
CREATE OR REPLACE FUNCTION shardring.reference_key_changes(leaves regclass[]) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part    record;
    changes jsonb;
    result  jsonb := '[]';
BEGIN
    FOR part IN
        SELECT c.oid::regclass AS leaf, array_agg(DISTINCT a.attname::text) AS columns
          FROM pg_class c
          JOIN pg_index i ON i.indrelid = c.oid AND i.indisunique
          JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (i.indkey)
         WHERE c.oid = ANY (leaves::oid[])
         GROUP BY 1
    LOOP
        changes := shardring.reference_run(format(
            $sql$ WITH c AS (SELECT *, pg_catalog.bool_or(old_row IS NOT NULL)
                                           OVER (PARTITION BY step) AS takes_keys
                               FROM shardring.captured WHERE leaf::oid OPERATOR(pg_catalog.=) $1),
                  change AS MATERIALIZED (
                      SELECT %L::text AS leaf, step,
                             CASE WHEN old_row IS NOT NULL THEN %s END AS old,
                             CASE WHEN new_row IS NOT NULL THEN %s END AS new
                        FROM c WHERE takes_keys)
                  SELECT coalesce(pg_catalog.jsonb_agg(change), '[]') FROM change
                   WHERE (old OPERATOR(pg_catalog.=) new) IS NOT TRUE $sql$,
            part.leaf, shardring.spell_image(part.leaf, part.columns, 'old_row'),
            shardring.spell_image(part.leaf, part.columns, 'new_row')), part.leaf::oid, true);
        result := result || changes;
    END LOOP;
    RETURN result;
END $$;
CALL shardring.permit('shardring.reference_key_changes(regclass[])', 'CURRENT_USER');

-- The foreign keys that lead to a table or its partitions, with pieces of SQL. In those, "c" is a
-- row of the child, "o" and "p" are keys of the parent with the columns `aliases`, and "v" is a
-- key as JSON. `period` and `child_period` are the last columns of a temporal foreign key.
CREATE OR REPLACE FUNCTION shardring.reference_links(relation regclass)
RETURNS TABLE (name name, child regclass, parent regclass, on_update "char", on_delete "char",
               deferred bool, columns text[], names text, aliases text, from_json text,
               is_parent text, is_child text, period text, child_period name)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT c.conname, c.conrelid::regclass, c.confrelid::regclass, c.confupdtype, c.confdeltype,
           c.condeferred, array_agg(p.attname::text),
           string_agg(format('%I', p.attname), ', ' ORDER BY k.n),
           string_agg(alias, ', ' ORDER BY k.n),
           string_agg(format('(v OPERATOR(pg_catalog.->>) %L)::%s', p.attname,
                             shardring.spell_base(p.atttypid)), ', ' ORDER BY k.n),
           string_agg(shardring.spell_comparison(concat('o.', alias, parent_collation), k.among,
                                                 'p.' || alias), ' AND '),
           string_agg(shardring.spell_comparison(concat('o.', alias, child_collation), k.across,
                                                 format('c.%I', f.attname)), ' AND '),
           min(alias) FILTER (WHERE is_period), min(f.attname::text) FILTER (WHERE is_period)
      FROM pg_constraint c
     CROSS JOIN unnest(c.confkey, c.conkey, c.conppeqop, c.conpfeqop)
                WITH ORDINALITY AS k(parent, child, among, across, n)
      JOIN pg_attribute p ON (p.attrelid, p.attnum) = (c.confrelid, k.parent)
      JOIN pg_attribute f ON (f.attrelid, f.attnum) = (c.conrelid, k.child)
      LEFT JOIN pg_collation loose ON loose.oid = p.attcollation AND NOT loose.collisdeterministic,
           LATERAL (SELECT 'k' || k.n,
                           ' COLLATE ' || nullif(p.attcollation, 0)::regcollation,
                           ' COLLATE '
                           || coalesce(loose.oid, nullif(f.attcollation, 0))::regcollation,
                           k.n = cardinality(c.conkey) AND to_jsonb(c) @> '{"conperiod": true}')
           AS spelt(alias, parent_collation, child_collation, is_period)
     WHERE c.contype = 'f' AND c.conparentid = 0
       AND coalesce(pg_partition_root(c.confrelid), c.confrelid) = relation
       AND NOT to_jsonb(c) @> '{"conenforced": false}' -- older versions lack both columns
     GROUP BY c.oid, 1, 2, 3, 4, 5, 6
$$;
CALL shardring.permit('shardring.reference_links(regclass)', 'CURRENT_USER');

-- Fails if a row refers to a key that is `lost`, and is not `kept` in the same step. Both are
-- queries for a step and the link's columns, in which $1 is `argument`.
CREATE OR REPLACE FUNCTION shardring.reference_refuse_orphans(link record, lost text, kept text,
                                                              argument anyelement) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    losses   text := format('(%s) AS o(step, %s)', lost, link.aliases);
    keepers  text := format('(%s) AS p(step, %s)', kept, link.aliases);
    keeps_it text := 'p.step OPERATOR(pg_catalog.=) o.step AND ' || link.is_parent;
    gone     text := format('SELECT * FROM %s WHERE NOT EXISTS (SELECT FROM %s WHERE %s)',
                            losses, keepers, keeps_it);
    needs_it text := link.is_child;
    orphans  text;
BEGIN
    -- A period can be lost in part, and several rows can keep it together.
    IF link.period IS NOT NULL THEN
        gone := format('SELECT o.*, pg_catalog.range_agg(p.%s) AS covered'
                       ' FROM %s LEFT JOIN %s ON %s GROUP BY o.step, o.%s',
                       link.period, losses, keepers, keeps_it, replace(link.aliases, ', ', ', o.'));
        needs_it := format('%s AND ((o.%s OPERATOR(pg_catalog.*) c.%I)'
                           ' OPERATOR(pg_catalog.<@) o.covered) IS NOT TRUE',
                           link.is_child, link.period, link.child_period);
    END IF;
    orphans := shardring.reference_run(format(
        $sql$ WITH gone AS MATERIALIZED (%s)
              SELECT pg_catalog.string_agg(DISTINCT key, ', ')
                FROM (SELECT ROW(%s)::text AS key FROM gone o
                       WHERE EXISTS (SELECT FROM gone)
                         AND EXISTS (SELECT FROM %s c WHERE %s) LIMIT 10) AS used $sql$,
        gone, link.aliases, link.child, needs_it), argument, true);
    IF orphans IS NOT NULL THEN
        RAISE foreign_key_violation
        USING MESSAGE = format('the write to %s violates foreign key %I of %s', link.parent,
                               link.name, link.child),
              DETAIL = format('Rows of %s refer to (%s) = %s, which the write deletes or changes.',
                              link.child, link.names, orphans),
              HINT = 'Delete or change those rows first.';
    END IF;
END $$;
CALL shardring.permit('shardring.reference_refuse_orphans(record, text, text, anyelement)',
                      'CURRENT_USER');

-- Before the rows are stored: judges each key that the write took from a row, even if some row has
-- it again in the end. As in the server, a key has changed unless it is identical. NO ACTION allows
-- that if the same statement gave a row an equal key, and when deferred it looks only at the end.
CREATE OR REPLACE FUNCTION shardring.reference_check_key_changes(relation regclass, changes jsonb)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    keys CONSTANT text := 'SELECT step, %s'
                          ' FROM pg_catalog.jsonb_path_query($1, ''$[*].%s'') AS side,'
                          ' pg_catalog.jsonb_to_record(side) AS (step int8, v jsonb)'
                          ' WHERE v IS NOT NULL';
    link record;
    own  jsonb;
    lost text;
    kept text;
BEGIN
    -- The write brings what the server did to the rows of other reference tables.
    FOR link IN SELECT * FROM shardring.reference_links(relation)
                 WHERE NOT EXISTS (SELECT FROM pg_trigger
                                    WHERE tgrelid = child AND tgname = 'shardring_reference')
    LOOP
        SELECT jsonb_agg(jsonb_build_object(
                   'lost', jsonb_build_object(
                       'v', CASE WHEN NOT (no_action AND link.deferred) THEN old END,
                       'step', CASE WHEN no_action THEN step END),
                   'kept', jsonb_build_object('v', new, 'step', step)))
          INTO own
          FROM jsonb_to_recordset(changes) AS change(leaf text, step int8, old jsonb, new jsonb),
               -- An UPDATE that moves a row to another partition is captured as a DELETE.
               LATERAL (SELECT (new IS NOT NULL OR link.on_delete = 'a')
                           AND (new IS NULL AND leaf = link.parent::text OR link.on_update = 'a'))
               AS rule(no_action)
         WHERE EXISTS (SELECT FROM unnest(link.columns) AS c
                        WHERE old -> c IS DISTINCT FROM new -> c)
           AND (link.parent = relation
                OR to_regclass(leaf) IN (SELECT relid FROM pg_partition_tree(link.parent)));
        CONTINUE WHEN own IS NULL;

        lost := format(keys, link.from_json, 'lost');
        kept := format(keys, link.from_json, 'kept');
        -- Whoever adds a referring row locks its parent, so this waits until that row can be seen.
        PERFORM shardring.reference_run(
            format('SELECT FROM (SELECT %s FROM %s) AS p(%s) WHERE EXISTS ('
                   'SELECT FROM (%s) AS o(step, %3$s) WHERE %5$s) FOR UPDATE',
                   link.names, link.parent, link.aliases, lost, link.is_parent), own);
        PERFORM shardring.reference_refuse_orphans(link, lost, kept, own);
    END LOOP;
END $$;
CALL shardring.permit('shardring.reference_check_key_changes(regclass, jsonb)', 'CURRENT_USER');

-- After they are stored: judges the keys that only the rows `before` had. Storing has waited for
-- whoever was adding a row that refers to one, and this later snapshot shows that row.
CREATE OR REPLACE FUNCTION shardring.reference_check_orphans(relation regclass, before text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    link record;
BEGIN
    FOR link IN SELECT * FROM shardring.reference_links(relation) LOOP
        PERFORM shardring.reference_refuse_orphans(
            link,
            format('SELECT 0, %s FROM (SELECT %s FROM pg_catalog.unnest($1::text[]) AS image'
                   ' OFFSET 0) AS old(v)',
                   link.from_json, shardring.spell_image(relation, link.columns, 'image')),
            format('SELECT 0, %s FROM %s', link.names, link.parent), before);
    END LOOP;
END $$;
CALL shardring.permit('shardring.reference_check_orphans(regclass, text)', 'CURRENT_USER');
