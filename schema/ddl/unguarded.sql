-- The relations that may have gained rows or keys unseen between the surveys $2 and $3, because
-- they are newly attached or their guards were off; each with a query for a misplaced key.
SELECT p.oid::regclass::text,
       format('SELECT %I FROM %s WHERE NOT %s::int8 & 4294967295 <@ shardring.settled() LIMIT 1',
              t.key_column, p.oid::regclass, format(t.hash, quote_ident(t.key_column)))
  FROM (SELECT * FROM jsonb_to_recordset($3::jsonb -> 'parts')
                      AS (id int, oid oid, relkind text, guards text)
        EXCEPT
        SELECT * FROM jsonb_to_recordset($2::jsonb -> 'parts')
                      AS (id int, oid oid, relkind text, guards text)) AS p
  JOIN registered t ON t.id = p.id
 WHERE t.role = 'sharded' AND p.relkind = 'r'
