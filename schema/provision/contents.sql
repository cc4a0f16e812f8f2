-- A query for what belongs to a schema, but is in no dump of it, as JSON for store_contents.sql:
-- the rows that were added to an extension's configuration tables, and the positions of its
-- sequences and of those that cycle. $1 is the last column of objects.sql.
WITH listed(oid, condition) AS (
    SELECT config.* FROM pg_extension, unnest(extconfig, extcondition) AS config
    UNION
    SELECT seqrelid, '' FROM pg_sequence WHERE seqcycle
),
relation AS (
    SELECT c.oid, c.oid::regclass::text AS name, c.relkind, condition,
           has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
               AS is_granted, row_security_active(c.oid) AS is_filtered
      FROM listed JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relkind IN ('r', 'S') AND c.relpersistence <> 't' AND pg_relation_size(c.oid) > 0
       -- What this role cannot write in a provider's schema is the provider's.
       AND (NOT $1::jsonb -> 'kept_schemas' ? n.nspname
            OR has_table_privilege(c.oid, CASE relkind WHEN 'S' THEN 'UPDATE' ELSE 'INSERT' END))
),
item(name, json) AS (
    SELECT name, format('jsonb_build_object(''name'', %L, ''position'', '
                        '(SELECT last_value FROM %1$s WHERE is_called))', name)
      FROM relation WHERE relkind = 'S' AND is_granted
    UNION ALL
    SELECT name, format('jsonb_build_object(''name'', %L, ''hidden_by'', %L)', name,
                        CASE WHEN is_granted THEN 'policy' ELSE 'grants' END)
      FROM relation WHERE relkind = 'r' AND (is_filtered OR NOT is_granted)
    UNION ALL
    -- A row is an array of texts, so that every type comes back as it was.
    SELECT name, format('jsonb_build_object(''name'', %L, ''columns'', %L, ''texts'', %L, '
                        '''casts'', %L, ''rows'', '
                        '(SELECT jsonb_agg(ARRAY[%3$s]) FROM ONLY %1$s %5$s))',
                        name, columns, texts, casts, condition)
      FROM relation r, LATERAL (
           SELECT string_agg(quoted, ', '), string_agg(quoted || '::text', ', '),
                  string_agg(format('(item ->> %s)::%s', position, type), ', ')
             FROM (SELECT '"' || replace(attname, '"', '""') || '"',
                          format_type(atttypid, atttypmod), row_number() OVER (ORDER BY attnum) - 1
                     FROM pg_attribute
                    WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
                  ) AS c(quoted, type, position)) AS lists(columns, texts, casts)
     WHERE relkind = 'r' AND is_granted AND NOT is_filtered
)
SELECT format('SELECT jsonb_agg(item) FROM (VALUES (%s)) AS items(item)',
              string_agg(json, '), (' ORDER BY name))
  FROM item HAVING count(*) > 0;
