-- The condition that a row "t" of table $1 is among the rows $2, and that shardring.other_rows has
-- neither its hash $3 nor, as logged, its identity's hash $4. Equal rows are matched one for one.
SELECT format($$
    (t.tableoid, t.ctid) IN (
        SELECT ours.relation, ours.place
          FROM (SELECT *, row_number() OVER (PARTITION BY hash) AS nth
                  FROM (SELECT t.tableoid AS relation, t.ctid AS place, %3$s AS hash,
                               %4$s AS identity
                          FROM %1$s t WHERE %2$s) AS hashed) AS ours
          LEFT JOIN (SELECT hash, count(*) FROM shardring.other_rows WHERE NOT logged GROUP BY hash)
               AS theirs USING (hash)
         WHERE ours.nth > coalesce(theirs.count, 0)
           AND NOT EXISTS (SELECT FROM shardring.other_rows o
                            WHERE o.logged AND o.hash = ours.identity))
$$, $1::text, $2::text, $3::text, $4::text);
