-- The sequences behind $2, which has a line "relation.number" for each column that a statement may
-- cut short, and number 0 for a sequence itself. It follows id_uses.sql.
, given(relation, number) AS (
    SELECT split_part(line, '.', 1)::oid, split_part(line, '.', 2)::int2
      FROM string_to_table($2, E'\n') AS line
)
SELECT seqrelid::regclass::text FROM sequence JOIN given ON relation = seqrelid
UNION
SELECT c.sequence::regclass::text
  FROM given g JOIN pg_attribute a ON (a.attrelid, a.attnum) = (g.relation, g.number)
  JOIN id_column c ON (c.root, c.attname) = (shardring.root_of(g.relation), a.attname)
 WHERE c.how <> 'computed'
 ORDER BY 1
