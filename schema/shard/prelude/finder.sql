-- Each sharded table's best index for finding a row again, and those of its columns.
finder AS (
    SELECT DISTINCT ON (n.id) n.id, i.indexrelid, array_agg(n.attnum) AS numbers,
           bool_and(i.indisunique) AND count(*) = min(i.indnkeyatts) AS is_unique
      FROM namer n
      JOIN pg_index i ON i.indrelid = n.attrelid AND i.indisvalid AND i.indpred IS NULL
                     AND n.attnum = ANY ((i.indkey::int2[])[:i.indnkeyatts - 1])
      JOIN pg_class x ON x.oid = i.indexrelid
      JOIN pg_am m ON m.oid = x.relam AND m.amname = 'btree'
     WHERE n.table_role = 'sharded'
     GROUP BY n.id, i.indexrelid, i.indisprimary, x.relname
    HAVING bool_or(n.attnum = i.indkey[0])
     ORDER BY n.id, is_unique DESC, i.indisprimary DESC, count(*) DESC, x.relname
)
