-- Rows whose foreign key points at a row of another key. $2 and $3 are the target ring's first
-- tokens and owners, and $4 the tokens of this shard. With no ring, every such row counts.
-- One of the two tables must have an id of $5 or more.
WITH reference AS (
    SELECT DISTINCT child.id, child.name AS child, parent.name AS parent,
           quote_ident(child.key_column) AS child_key, quote_ident(parent.key_column) AS parent_key,
           format('(%s::int8 & 4294967295)', format(child.hash, format('c.%I', child.key_column)))
               AS child_token,
           format('(%s::int8 & 4294967295)', format(parent.hash, format('p.%I', parent.key_column)))
               AS parent_token,
           pairs.condition, pairs.columns
      FROM pg_constraint k
      JOIN part c ON c.oid = k.conrelid JOIN registered child ON child.id = c.id
      JOIN part p ON p.oid = k.confrelid JOIN registered parent ON parent.id = p.id,
           LATERAL (SELECT string_agg(format('c.%I%s OPERATOR(%s.%s) p.%I%s', a.attname,
                                             casts.of_left, o.oprnamespace::regnamespace,
                                             o.oprname, b.attname, casts.of_right),
                                      ' AND ') AS condition,
                           string_agg(quote_ident(a.attname), ', ') AS columns,
                           bool_or(a.attname = child.key_column AND b.attname = parent.key_column)
                               AS by_key
                      FROM unnest(k.conkey, k.confkey, k.conffeqop) AS u(a, b, equals)
                      JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.conrelid, u.a)
                      JOIN pg_attribute b ON (b.attrelid, b.attnum) = (k.confrelid, u.b)
                      JOIN pg_operator o ON o.oid = u.equals,
                           -- Another role's operator on a domain would be the better match.
                           LATERAL (SELECT '::' || format_type(oprleft, -1),
                                           '::' || format_type(oprright, -1)
                                   ) AS casts(of_left, of_right)) AS pairs
     WHERE k.contype = 'f' AND child.hash IS NOT NULL AND parent.hash IS NOT NULL
       AND child.key_number IS NOT NULL AND parent.key_number IS NOT NULL
       AND NOT pairs.by_key AND greatest(child.id, parent.id) >= $5::int
),
named AS (
    SELECT r.*, coalesce(n.names, child_key) AS names,
           coalesce(n.in_row, 'c.' || child_key) AS in_row
      FROM reference r LEFT JOIN finder USING (id),
           LATERAL (SELECT string_agg(quote_ident(attname), ', ') AS names,
                           string_agg('c.' || quoted, ', ') AS in_row
                      FROM field WHERE id = r.id AND attnum = ANY (finder.numbers)) AS n
)
SELECT 'move',
       format('rows of %s point through (%s) at another key''s row of %s', child, columns, parent),
       'Or they may: this role cannot read them all.',
       'Give each the key of the row that it points at. To let a move part them, which breaks '
       'the foreign key, pass --allow-parted-rows.',
       format($$
           SELECT format(E'%%s in all:\n%%s', max(total), string_agg(line, E'\n'))
             FROM (SELECT count(*) OVER () AS total, parted,
                          format('(%%s)=%%s has %%s %%s and points at %%s %%s%%s', %1$L, ROW(%2$s),
                                 %3$L, c.%3$s, %4$L, p.%4$s,
                                 CASE WHEN parted THEN ', which this plan parts it from' END)
                              AS line
                     FROM %5$s c JOIN %6$s p ON %7$s,
                          LATERAL (SELECT (%10$L::int[])[width_bucket(%8$s, %11$L::int8[])]
                                       <> (%10$L::int[])[width_bucket(%9$s, %11$L::int8[])]
                                       AS parted) AS after
                    WHERE %8$s <> %9$s AND %8$s <@ %12$L::int8multirange
                    ORDER BY parted DESC, line LIMIT 10) AS crossing
           HAVING bool_or(parted IS NOT FALSE)$$,
              names, in_row, child_key, parent_key, child, parent, condition, child_token,
              parent_token, nullif($3, ''), nullif($2, ''), $4::text)
  FROM named
 ORDER BY 2
