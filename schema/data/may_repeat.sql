-- Whether rows that give the columns $2, a list as for COPY, could put a value of a unique index on
-- two shards. They cannot if they leave out the columns of it that draw an id or a uuid.
SELECT EXISTS (
    SELECT FROM keyless_index k JOIN pg_index i ON i.indexrelid = k.oid
     WHERE k.verdict = 'undecided'
        OR k.verdict = 'generated' AND EXISTS (
               SELECT FROM pg_attribute a
                 JOIN registered t ON t.id = k.table_id
                 JOIN pg_attribute r ON (r.attrelid, r.attname) = (t.oid, a.attname)
                 JOIN pg_type y ON y.oid = r.atttypid
                 LEFT JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (r.attrelid, r.attnum)
                WHERE a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey)
                  AND strpos(', ' || $2 || ', ', ', ' || quote_ident(a.attname) || ', ') > 0
                  AND (r.attidentity <> ''
                       OR coalesce(pg_get_expr(d.adbin, d.adrelid), y.typdefault)
                          ~ 'nextval|uuid')))
