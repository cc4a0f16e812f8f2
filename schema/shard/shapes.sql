-- The pieces of SQL from which statements on each registered table are put together. They call
-- the table "t" and its log "l". $2 is the suffix of the logs in use, if any: while a log lasts,
-- the identity stays the one that it was made with.
SELECT t.id,
       (SELECT string_agg(quoted, ', ' ORDER BY attnum)
          FROM field WHERE id = t.id AND attgenerated = ''),
       (SELECT '24::int8' || string_agg(format(' + coalesce(pg_column_size(t.%s), 0)', quoted), '')
          FROM field WHERE id = t.id AND attgenerated <> 'v'),
       format('(%s::int8 & 4294967295)', format(t.hash, 't.' || key.quoted)),
       log.name,
       EXISTS (SELECT FROM pg_proc WHERE proname = ('note_' || t.id)::name
                                     AND strpos(prosrc, log.name || ' ') > 0),
       identity.*, 't.' || key.quoted,
       -- Integers and strings are hashed as they are, which is twice as quick as printing them.
       -- So is a bytea, whose text may be too long for the server.
       (SELECT format('hashint4extended(0, 0::int8%s)', string_agg(format(
                   ' # coalesce(' || CASE
                       WHEN base = ANY ('{int2,int4,int8}'::regtype[])
                           THEN 'hashint4extended(%2$s, t.%1$s)'
                       WHEN base = ANY ('{text,varchar}'::regtype[])
                           THEN 'hashtextextended(t.%1$s COLLATE "C", %2$s)'
                       WHEN base = 'bpchar'::regtype AND atttypmod > 0
                           THEN 'hashbpcharextended(t.%1$s COLLATE "C", %2$s)'
                       WHEN base = 'bytea'::regtype
                           THEN 'hash_record_extended(ROW(t.%1$s::bytea), %2$s)'
                       ELSE 'hashtextextended(concat(t.%1$s) COLLATE "C", '
                            '%2$s::int8 + num_nulls(t.%1$s))'
                   END || ', %2$s)', quoted, hashtext(attname)), ''))
          FROM field WHERE id = t.id AND attgenerated = ''),
       -- Other types' binary forms may name an oid, or differ between servers.
       (SELECT bool_and(atttypid = ANY ('{bool,int2,int4,int8,float4,float8,numeric,uuid,bytea,text,
                                          varchar,bpchar,json,jsonb,date,timestamp,
                                          timestamptz}'::regtype[]))
          FROM field WHERE id = t.id AND attgenerated = '')
  FROM registered t
  LEFT JOIN field key ON key.id = t.id AND key.attnum = t.key_number
  LEFT JOIN finder ON finder.id = t.id,
       LATERAL (SELECT format('shardring.log_%s_%s', t.id, $2::text) AS name) AS log,
       LATERAL (SELECT array_agg(a.attname) AS names
                  FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
                  JOIN pg_namespace n ON n.oid = c.relnamespace AND n.nspname = 'shardring'
                 WHERE c.relname = format('log_%s_%s', t.id, $2::text)::name) AS logged,
       LATERAL (
           SELECT string_agg(quoted, ', ' ORDER BY attnum),
                  string_agg('t.' || quoted, ', ' ORDER BY attnum),
                  string_agg('l.' || quoted, ', ' ORDER BY attnum),
                  string_agg(format('%s %s%s', quoted, format_type(base, -1),
                                    ' COLLATE ' || nullif(attcollation, 0)::regcollation),
                             ', ' ORDER BY attnum),
                  string_agg(format('quote_literal(array_agg(%s::text))', quoted),
                             ', ' ORDER BY attnum),
                  string_agg(format('l.%s::%s', quoted, format_type(base, -1)),
                             ', ' ORDER BY attnum),
                  string_agg(format('before.%1$s := OLD.%1$s; after.%1$s := NEW.%1$s;', quoted),
                             ' ' ORDER BY attnum)
             FROM field
            WHERE id = t.id
              AND CASE WHEN logged.names IS NOT NULL THEN attname = ANY (logged.names)
                       ELSE attnum = t.key_number OR attnum = ANY (finder.numbers) END
       ) AS identity
 WHERE t.oid IS NOT NULL
 ORDER BY t.id
