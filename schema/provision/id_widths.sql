-- What may not work with wider ids, as widths.c lists it. It follows id_uses.sql.
--
-- A trial is an expression of shardring_id. It must give another value for each id, and never NULL.
, stored(sequence, label, age, formula, type, modifier, input) AS (
    SELECT sequence, CASE how WHEN 'computed' THEN 'the default of ' ELSE 'column ' END || label,
           least(age, default_age), coalesce(formula, 'shardring_id'), type,
           CASE WHEN base IN ('varchar'::regtype, 'bpchar'::regtype) THEN modifier END, ''
      FROM id_column WHERE how = 'computed' OR how = 'plain' AND type NOT IN ('bigint', 'text')
    UNION ALL
    SELECT sequence, 'generated column ' || label, age, pg_get_expr(adbin, adrelid),
           format_type(atttypid, atttypmod),
           CASE WHEN atttypid IN ('varchar'::regtype, 'bpchar'::regtype) THEN atttypmod END,
           format('FROM (SELECT shardring_id::%s) AS t(%I)', input_type, input)
      FROM generating
),
-- A function cannot be tried without drawing an id, but its plain calls of lpad and to_char can.
formatting(oid, age, sequence_name, column_name, trial) AS (
    SELECT oid, age, m[2], m[3], format('%s(shardring_id%s, %s)', m[1],
                                        CASE m[1] WHEN 'lpad' THEN '::text' END, m[4])
      FROM routine,
           regexp_matches(source, $$\m(lpad|to_char)\s*\(\s*$$
                                  || $$(?:nextval\s*\(\s*'([^']+)'(?:::\w+)?\s*\)|new\.(\w+))$$
                                  || $$(?:::\w+)?\s*,\s*(\d+|'(?:fm)?[09]+')\s*[,)]$$, 'g') AS m
),
use(sequence, label, age, trial) AS (
    SELECT *, NULL FROM computing
    UNION ALL
    SELECT sequence::oid, 'function ' || oid::regprocedure, age, trial
      FROM formatting, jsonb_array_elements_text((TABLE spelling) -> sequence_name) AS sequence
    UNION ALL
    SELECT c.sequence, 'function ' || f.oid::regprocedure, least(f.age, age(g.xmin)), f.trial
      FROM formatting f JOIN pg_trigger g ON g.tgfoid = f.oid
      JOIN id_column c ON c.relation = g.tgrelid AND lower(c.attname) = f.column_name
     WHERE c.how = 'plain'
    UNION ALL
    -- A cast cuts a string short where an INSERT would fail.
    SELECT sequence, label, age,
           format('(SELECT v::%s FROM (SELECT %s %s) AS s(v) %s)', type, formula, input,
                  'WHERE length(v::text) <= ' || nullif(modifier, -1) - 4)
      FROM stored
    UNION ALL
    SELECT c.sequence, format('constraint %I on %s', k.conname, c.root::regclass), age(k.xmin),
           format('(SELECT shardring_id FROM (SELECT shardring_id::%s) AS t(%I) '
                  'WHERE %s IS NOT FALSE)', c.type, c.attname, pg_get_expr(k.conbin, k.conrelid))
      FROM id_column c JOIN pg_constraint k ON k.conrelid = c.relation AND k.contype = 'c'
     WHERE c.how <> 'computed' AND k.conkey = ARRAY[c.number]
)
SELECT u.sequence::regclass::text AS sequence, u.label, u.trial,
       bool_or(least(u.age, age(s.xmin)) <= 0) AS is_new
  FROM use u JOIN pg_sequence s ON s.seqrelid = u.sequence
 GROUP BY u.sequence, u.label, u.trial
 ORDER BY 1, 2, 3
