-- The columns that hold each sequence's ids, as sequences.h lists them. It follows id_uses.sql.
SELECT c.sequence::regclass::text AS sequence, c.label, c.root::regclass::text AS table_name,
       c.attname, quote_ident(c.attname) AS quoted, t.id AS table_id,
       bool_or(c.base IN ('int2'::regtype, 'int4'::regtype) OR c.modifier > 0) AS is_narrow,
       bool_or(c.how <> 'foreign') AS is_filled,
       bool_or(c.how IN ('plain', 'owner') AND y.typcategory = 'N' AND c.base <> 'money'::regtype)
           AS is_number,
       has_table_privilege(c.root, 'SELECT') AND NOT row_security_active(c.root)
           AND bool_and(r.relkind IN ('r', 'p') AND r.relpersistence <> 't'
                        AND has_schema_privilege(r.relnamespace, 'USAGE')) AS is_readable,
       bool_or(t.role = 'sharded' AND EXISTS (
           SELECT FROM pg_index i,
                       LATERAL (SELECT (i.indkey::int2[])[:i.indnkeyatts - 1]) AS k(keys)
            WHERE i.indrelid = c.relation AND i.indisunique AND c.number = ANY (keys)
              AND NOT EXISTS (SELECT FROM pg_attribute
                               WHERE attrelid = c.relation AND attname = t.key_column::name
                                 AND attnum = ANY (keys)))) AS must_differ,
       min(c.formula) FILTER (WHERE c.how = 'computed') AS formula
  FROM id_column c JOIN pg_type y ON y.oid = c.base JOIN pg_class r ON r.oid = c.root
  LEFT JOIN registered t ON t.oid = c.root
 GROUP BY c.sequence, c.label, c.root, c.attname, t.id
 ORDER BY 1, 2
