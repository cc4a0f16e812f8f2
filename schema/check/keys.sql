-- Whether each sharded table's key has a token.
WITH key AS (
    SELECT t.name, t.key_kind, f.*, quote_ident(f.attname) AS label,
           format('cannot shard table %s by "%s"', t.name, f.attname) AS refusal,
           CASE WHEN f.base IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'int'
                WHEN f.base IN ('text'::regtype, 'varchar'::regtype) THEN 'text'
                WHEN f.base = 'uuid'::regtype THEN 'uuid' END AS kind
      FROM registered t JOIN field f ON f.id = t.id AND f.attnum = t.key_number
)
SELECT 'problem', format('table %s has no column "%s"', t.name, t.key_column),
       (SELECT format('Its columns are %s.', string_agg(quote_ident(attname), ', ' ORDER BY attnum))
          FROM field WHERE id = t.id),
       'Name one of those, or add the column and fill it first.', NULL
  FROM registered t
 WHERE t.role = 'sharded' AND t.relkind IN ('r', 'p') AND t.key_number IS NULL
UNION ALL
SELECT 'problem', refusal, 'The column allows NULL, which has no token.',
       format('Give every row a key, then: ALTER TABLE %s ALTER %s SET NOT NULL;', name, label),
       format($$SELECT 'The column allows NULL, ' || CASE count(*)
                           WHEN 0 THEN 'though no row has it.' WHEN 1 THEN 'and 1 row has it.'
                           ELSE format('and %%s rows have it.', count(*)) END
                  FROM %s WHERE %s IS NULL$$, name, label)
  FROM key WHERE NOT never_null
UNION ALL
SELECT 'problem', refusal,
       format('Its type is %s. %s', format_type(atttypid, atttypmod),
              CASE WHEN base = 'bpchar'::regtype
                   THEN 'That ignores trailing spaces, so equal keys could get different tokens.'
                   WHEN base::regtype::text ~ '\mcitext$'
                   THEN 'That ignores case, so equal keys could get different tokens.'
                   ELSE 'Only integers, text, varchar and uuid have tokens.' END),
       format('Choose another column, or: ALTER TABLE %s ALTER %s TYPE %s;', name, label,
              -- Through text, a fraction is refused. A plain cast would round it.
              CASE WHEN base = 'numeric'::regtype
                   THEN format('bigint USING trim_scale(%s)::text::bigint', label)
                   ELSE 'text' END), NULL
  FROM key WHERE kind IS NULL
UNION ALL
SELECT 'problem', refusal,
       format('Its collation %s is nondeterministic, so equal keys could get different tokens.',
              c.oid::regcollation),
       format('ALTER TABLE %s ALTER %s TYPE text COLLATE "default";', name, label), NULL
  FROM key JOIN pg_collation c ON c.oid = attcollation AND NOT c.collisdeterministic
UNION ALL
SELECT 'problem', refusal, 'A trigger cannot read a virtual generated column.',
       'Make it STORED, or choose another column.', NULL
  FROM key WHERE attgenerated = 'v'
UNION ALL
SELECT 'problem', refusal, format('It was registered as %s, and is now %s.', key_kind, kind),
       'Change its type back: the rows were placed by the old tokens.', NULL
  FROM key WHERE kind <> key_kind
