-- The unique indexes of sharded tables that lack the key, each as its name, its table, and the
-- pieces of a query on "t": the row's token, a hash of the indexed values, the condition for
-- being in the index, and a description of the row.
--
-- An enum hashes by its oid, which differs between servers, and a few types do not hash at all;
-- their text stands in.
SELECT format('%I', x.relname), p.oid::regclass::text,
       format('(%s::int8 & 4294967295)', format(t.hash, format('t.%I', t.key_column))),
       format('hash_record_extended(ROW(%s), 0)', indexed.hashable),
       concat_ws(' AND ', 'true', '(' || pg_get_expr(i.indpred, i.indrelid) || ')',
                 CASE WHEN NOT i.indnullsnotdistinct THEN indexed.present END),
       format($$format('(%%s)=%%s with %%s %%s', %L, ROW(%1$s), %L, t.%2$I)$$,
              indexed.list, t.key_column)
  FROM registered t JOIN part p USING (id)
  JOIN pg_index i ON i.indrelid = p.oid AND i.indisunique
  JOIN pg_class x ON x.oid = i.indexrelid AND NOT x.relispartition
  JOIN pg_attribute k ON k.attrelid = p.oid AND k.attname = t.key_column::name,
       LATERAL (
           SELECT string_agg(term, ', ' ORDER BY a.attnum) AS list,
                  string_agg(format('num_nulls(%s) = 0', term), ' AND ') AS present,
                  string_agg(CASE WHEN y.typcategory IN ('B', 'D', 'I', 'N', 'S', 'T')
                                       AND b.typname <> 'money'
                                       OR b.typname IN ('uuid', 'bytea', 'jsonb')
                                  THEN format('(%s)%s', term, ' COLLATE '
                                              || nullif(a.attcollation, 0)::regcollation)
                                  ELSE format('(%s)::text COLLATE "C"', term) END,
                             ', ' ORDER BY a.attnum) AS hashable
             FROM pg_attribute a
             LEFT JOIN pg_attribute c ON (c.attrelid, c.attnum) = (p.oid, i.indkey[a.attnum - 1])
             JOIN pg_type y ON y.oid = coalesce(c.atttypid, a.atttypid)
             LEFT JOIN domain_base d ON d.oid = y.oid
             JOIN pg_type b ON b.oid = coalesce(d.base, y.oid),
                  pg_get_indexdef(i.indexrelid, a.attnum, false) AS term
            WHERE a.attrelid = i.indexrelid AND a.attnum <= i.indnkeyatts) AS indexed
 WHERE t.hash IS NOT NULL AND k.attnum <> ALL ((i.indkey::int2[])[:i.indnkeyatts - 1])
 ORDER BY 2, 1
