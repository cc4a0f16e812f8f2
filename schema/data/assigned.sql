-- Of the columns $2, a line "relation.number" for each, those that a sharded table has in a unique
-- index, apart from its key. Gives JSON: each such table's id, and the columns as a list for COPY.
SELECT coalesce(json_agg(t), '[]')
  FROM (SELECT id, string_agg(DISTINCT quote_ident(a.attname), ', ') AS columns
          FROM string_to_table($2, E'\n') AS given
          JOIN part written ON written.oid = split_part(given, '.', 1)::oid
          JOIN pg_attribute a ON (a.attrelid, a.attnum)
                                 = (written.oid, split_part(given, '.', 2)::int2)
          JOIN registered r USING (id)
          JOIN part p USING (id)
          JOIN pg_index i ON i.indrelid = p.oid AND (i.indisunique OR i.indisexclusion)
          JOIN pg_attribute b ON (b.attrelid, b.attname) = (p.oid, a.attname)
         WHERE r.role = 'sharded' AND b.attnum = ANY (i.indkey) AND a.attname <> r.key_column::name
         GROUP BY id) AS t
