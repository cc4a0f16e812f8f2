-- Tables whose changed rows could not be found and shipped within half of the pause, $2 ms.
-- It reckons with 5,000 rows a millisecond to scan both ends, and 200 to ship.
WITH weak AS (
    SELECT t.id, t.name, t.key_column, f.indexrelid, size.*,
           (SELECT string_agg(quoted, ', ') FROM field
             WHERE id = t.id AND (attnum = t.key_number OR attnum = ANY (f.numbers))) AS identity,
           format('CREATE INDEX %sON %s (%s);', CASE WHEN t.relkind = 'r' THEN 'CONCURRENTLY ' END,
                  t.name, concat_ws(', ', quote_ident(t.key_column), (
                      SELECT quote_ident(n.attname)
                        FROM namer n
                        LEFT JOIN pg_stats s ON s.attname = n.attname
                         AND ARRAY[s.schemaname, s.tablename]::text[] = parse_ident(t.name)
                       WHERE n.id = t.id AND n.attnum <> t.key_number
                         AND (n.attlen > 0 OR s.avg_width < 100)
                       ORDER BY CASE WHEN s.n_distinct < 0 THEN -s.n_distinct * size.rows
                                     ELSE s.n_distinct END DESC NULLS LAST, n.attnum
                       LIMIT 1))) AS fix
      FROM registered t LEFT JOIN finder f USING (id),
           LATERAL (SELECT sum(CASE WHEN c.reltuples > 0 AND c.relpages > 0
                                    THEN c.reltuples / c.relpages ELSE 200 END
                               * pg_relation_size(c.oid) / 8192)::int8 AS rows,
                           sum(pg_relation_size(c.oid) / 8192) AS blocks
                      FROM part p JOIN pg_class c ON c.oid = p.oid AND c.relkind = 'r'
                     WHERE p.id = t.id) AS size
     WHERE t.hash IS NOT NULL AND t.key_number IS NOT NULL AND f.is_unique IS NOT TRUE
       AND $2::int8 > 0
)
SELECT 'move', format('table %s has no index for finding a changed row', name), '', fix,
       format($$SELECT format('The last round would scan its %%s or so rows, which takes longer '
                              'than --max-pause allows.', (count(*) * 100 / %s)::int8)
                  FROM %s TABLESAMPLE SYSTEM (%1$s) HAVING count(*) * 100 / %1$s / 5000 > %3$s$$,
              least(100, 100 * 5000.0 / blocks), name, $2::int8 / 2)
  FROM weak WHERE indexrelid IS NULL AND rows / 5000 > $2::int8 / 2
UNION ALL
SELECT 'move', format('no index of table %s tells its rows apart', name), '', fix,
       format($$SELECT format('About %%s rows share one value of (%%s). A write to one ships '
                              'them all, which takes longer than --max-pause allows.',
                              (count(*) * 100 / %s)::int8, %L)
                  FROM %s TABLESAMPLE SYSTEM (%1$s) GROUP BY %2$s
                HAVING count(*) * 100 / %1$s / 200 > %4$s ORDER BY count(*) DESC LIMIT 1$$,
              least(100, 100 * 5000.0 / blocks), identity, name, $2::int8 / 2)
  FROM weak WHERE rows / 200 > $2::int8 / 2
