-- The pieces of SQL from which statements on each registered table are put together. They call
-- the table "t". $2 is the suffix of the log in use, if any: while a log lasts, the identity stays
-- the one that it was made with.
WITH logged AS MATERIALIZED (
    SELECT proname::text,
           substring(prosrc FROM 'log_' || $2 || ' takes the columns (\S+)')::int2[] AS numbers
      FROM pg_proc WHERE pronamespace = to_regnamespace('shardring') AND proname ~ '^note_\d+$'
),
piece AS (
    SELECT t.id, t.hash, f.attnum, f.attname, f.attgenerated, f.atttypid, f.atttypmod, f.base,
           f.quoted, f.attnum = t.key_number AS is_key, logged.numbers IS NOT NULL AS logging,
           naming.names_row,
           count(*) FILTER (WHERE naming.names_row) OVER (PARTITION BY t.id ORDER BY f.attnum) - 1
               AS position
      FROM registered t
      LEFT JOIN finder ON finder.id = t.id
      LEFT JOIN logged ON logged.proname = 'note_' || t.id
      LEFT JOIN field f ON f.id = t.id,
           LATERAL (SELECT f.attnum = ANY (coalesce(logged.numbers, finder.numbers || t.key_number))
                   ) AS naming(names_row)
     WHERE t.oid IS NOT NULL
)
SELECT id,
       string_agg(quoted, ', ' ORDER BY attnum) FILTER (WHERE attgenerated = ''),
       '24::int8' || string_agg(format(' + coalesce(pg_column_size(t.%s), 0)', quoted), '')
                         FILTER (WHERE attgenerated <> 'v'),
       -- Integers and strings are hashed as they are, which is twice as quick as printing them.
       -- So is a bytea, whose text may be too long for the server.
       format('hashint4extended(0, 0::int8%s)', string_agg(format(
           ' # coalesce(' || CASE
               WHEN base = ANY ('{int2,int4,int8}'::regtype[])
                   THEN 'hashint4extended(%2$s, t.%1$s)'
               WHEN base = ANY ('{text,varchar}'::regtype[])
                   THEN 'hashtextextended(t.%1$s COLLATE "C", %2$s)'
               WHEN base = 'bpchar'::regtype AND atttypmod > 0
                   THEN 'hashbpcharextended(t.%1$s COLLATE "C", %2$s)'
               WHEN base = 'bytea'::regtype THEN 'hash_record_extended(ROW(t.%1$s::bytea), %2$s)'
               ELSE 'hashtextextended(concat(t.%1$s) COLLATE "C", %2$s::int8 + num_nulls(t.%1$s))'
           END || ', %2$s)', quoted, hashtext(attname)), '') FILTER (WHERE attgenerated <> 'v')),
       -- Other types' binary forms may name an oid, or differ between servers.
       bool_and(atttypid = ANY ('{bool,int2,int4,int8,float4,float8,numeric,uuid,bytea,text,varchar,
                                  bpchar,json,jsonb,date,timestamp,timestamptz}'::regtype[]))
           FILTER (WHERE attgenerated = ''),
       min('t.' || quoted) FILTER (WHERE is_key),
       min(format('(%s::int8 & 4294967295)', format(hash, 't.' || quoted))) FILTER (WHERE is_key),
       bool_or(logging),
       array_agg(attnum ORDER BY attnum) FILTER (WHERE names_row),
       string_agg('t.' || quoted, ', ' ORDER BY attnum) FILTER (WHERE names_row),
       format('ARRAY[%s]', string_agg(format('t.%s::text COLLATE "C"', quoted), ', ' ORDER BY attnum)
                               FILTER (WHERE names_row)),
       string_agg(format('(l OPERATOR(pg_catalog.->>) %s)::%s', position,
                         (SELECT format('%s.%I', typnamespace::regnamespace, typname)
                            FROM pg_type WHERE oid = base)), ', ' ORDER BY attnum)
           FILTER (WHERE names_row),
       'pg_catalog.hashtextextended(ROW('
       || string_agg(quoted, ', ' ORDER BY attname) FILTER (WHERE attgenerated = 's')
       || ')::pg_catalog.text COLLATE pg_catalog."C", 0)'
  FROM piece
 GROUP BY id
 ORDER BY id
