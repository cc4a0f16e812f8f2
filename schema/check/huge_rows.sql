-- The tables that store enough out of line to have a row of a gigabyte, however well it compresses.
-- For each, three sums over the columns of a row "t": their bytes in COPY's binary format, their
-- bytes as text, and the bytes that COPY's text format adds to escape some of them.
SELECT t.id,
       string_agg(format('coalesce(octet_length(%s), 0)::int8', value), ' + '),
       string_agg(format('coalesce(octet_length(%s), 0)::int8 * %s', value,
                         CASE WHEN base = 'bytea'::regtype THEN 2 ELSE 1 END), ' + '),
       coalesce(string_agg(format($$coalesce((
           SELECT sum(octet_length(%1$s::text)
                      - octet_length(replace(%1$s::text COLLATE "C", "shardring c", '')))
             FROM string_to_table(E'\\\b\f\n\r\t\013', NULL) AS "shardring c"), 0)$$, value), ' + ')
                    FILTER (WHERE base <> 'bytea'::regtype), '0')
  FROM registered t JOIN field f ON f.id = t.id AND f.attlen = -1 AND f.attgenerated = '',
       format(CASE WHEN base = ANY ('{text,varchar,bpchar,bytea}'::regtype[]) THEN 't.%s'
                   ELSE 'concat(t.%s)' END, quoted) AS value
 WHERE t.id IN (SELECT p.id FROM part p JOIN pg_class c ON c.oid = p.oid
                 WHERE pg_relation_size(nullif(c.reltoastrelid, 0)) > $2::int8)
 GROUP BY t.id
