-- The sequences that this transaction has made, altered or given to a column. For each: whether it
-- is new since the survey $2; whether it has given ids to sharded rows in a way that cannot be
-- repeated, up to the survey $3; and the statements that number again the new columns of sharded
-- tables that it has filled. It follows schema/provision/id_uses.sql.
, before AS (
    SELECT * FROM jsonb_to_recordset($2::jsonb -> 'parts')
                  AS p(role text, root oid, oid oid, relnatts int2, relfilenode oid)
     WHERE role = 'sharded'
),
added AS (
    SELECT DISTINCT c.sequence, c.root, c.attname
      FROM id_column c JOIN before p ON p.oid = c.relation AND c.number > p.relnatts
     WHERE c.how IN ('plain', 'computed') AND p.oid = p.root
),
-- Those that have had a reason to give ids: a new column, or a table that is not sharded.
explained AS (
    SELECT sequence FROM added
    UNION ALL
    SELECT sequence FROM id_column
     WHERE how IN ('plain', 'computed') AND root NOT IN (SELECT root FROM before)
)
SELECT s.seqrelid::regclass::text, NOT $2::jsonb -> 'sequences' ? s.seqrelid::text AS is_new,
       drawn AND ($2::jsonb -> 'written' < $3::jsonb -> 'written'
                  -- A rewrite counts as no write, though USING nextval(...) is one.
                  OR s.seqrelid NOT IN (TABLE explained)
                     AND EXISTS (SELECT FROM before p
                                  WHERE p.relfilenode <> pg_relation_filenode(p.oid)
                                    AND pg_relation_size(p.oid) > 0)) AS was_used,
       (SELECT string_agg(format('UPDATE %s SET %I = DEFAULT', root::regclass, attname), ';')
          FROM added WHERE drawn AND sequence = s.seqrelid) AS renumbering
  FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid AND c.relpersistence <> 't',
       LATERAL (SELECT CASE WHEN c.relpersistence <> 't' AND pg_has_role(c.relowner, 'USAGE')
                            THEN pg_sequence_last_value(c.oid) IS NOT NULL END) AS use(drawn)
 WHERE least(age(s.xmin), age(c.xmin)) <= 0
    OR s.seqrelid IN (SELECT sequence FROM filling
                       WHERE age <= 0 AND attrelid = shardring.root_of(attrelid))
 ORDER BY 1
