-- All in this shard's schema that would not work on several shards as it does on one, as a JSON
-- array of struct difference.
WITH
foreign_key AS (
    SELECT k.oid, format('%I on %s', conname, conrelid::regclass) AS name,
           format('(%s) to %s', pair.columns, confrelid::regclass) AS detail,
           child.role AS child_role, parent.role AS parent_role, pair.has_keys,
           ARRAY[confupdtype, confdeltype]::text[] && '{c,n,d}' AS has_action
      FROM pg_constraint k
      JOIN part p ON p.oid = k.confrelid JOIN registered parent ON parent.id = p.id
      LEFT JOIN part c ON c.oid = k.conrelid LEFT JOIN registered child ON child.id = c.id,
           LATERAL (SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY n) AS columns,
                           bool_or(a.attname = child.key_column::name
                                   AND b.attname = parent.key_column::name) AS has_keys
                      FROM unnest(conkey, confkey) WITH ORDINALITY AS u(a, b, n)
                      JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, u.a)
                      JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, u.b)) AS pair
     WHERE k.contype = 'f' AND k.conparentid = 0
),
of_extension AS (SELECT classid, objid FROM pg_depend WHERE deptype = 'e'),
difference(kind, oid, object, detail, is_safe) AS (
    SELECT 'unique', oid, name, definition, is_safe FROM keyless_index
    UNION ALL
    SELECT 'foreign-key', oid, name, detail, false FROM foreign_key
     WHERE (child_role, parent_role) = ('sharded', 'sharded') AND NOT has_keys
    UNION ALL
    SELECT 'cascade', oid, name, detail, false FROM foreign_key
     WHERE parent_role = 'reference' AND child_role IS DISTINCT FROM 'reference' AND has_action
    UNION ALL
    -- An empty table counts too, since it can get rows later; but not one that a provider keeps.
    SELECT 'unregistered', c.oid, c.oid::regclass::text, '', false
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
       AND n.nspname !~ '^(pg_|information_schema$|shardring$)'
       AND c.oid NOT IN (SELECT oid FROM part) AND (c.tableoid, c.oid) NOT IN (TABLE of_extension)
       AND CASE WHEN n.oid IN (SELECT oid FROM provider_schema)
                THEN c.relkind = 'p' OR pg_relation_size(c.oid) > 0 ELSE true END
    UNION ALL
    SELECT 'unregistered', 0, 'large objects', 'they cannot be registered', false
     WHERE EXISTS (SELECT FROM pg_largeobject_metadata)
    UNION ALL
    SELECT 'unregistered', 0, 'no table is sharded', 'no row would move', false
     WHERE NOT EXISTS (SELECT FROM registered WHERE role = 'sharded')
    UNION ALL
    SELECT kind, oid, object,
           CASE kind WHEN 'hidden-query' THEN concat('may use ', tables, ' (code ' || texts || ')')
                     ELSE '' END, false
      FROM hidden_query
    UNION ALL
    SELECT 'cycle', c.oid, c.oid::regclass::text, '', false
      FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
     WHERE seqcycle AND c.relpersistence <> 't' AND (c.tableoid, c.oid) NOT IN (TABLE of_extension)
       AND c.relnamespace NOT IN (SELECT oid FROM provider_schema)
    UNION ALL
    SELECT 'publication', b.oid, quote_ident(pubname), '', false FROM pg_publication b
     WHERE puballtables OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = b.oid)
        OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = b.oid)
    UNION ALL
    SELECT 'subscription', s.oid, quote_ident(subname), '', false FROM pg_subscription s
     WHERE s.oid IN (SELECT srsubid FROM pg_subscription_rel JOIN part p ON p.oid = srrelid
                      WHERE p.role <> 'local')
)
SELECT coalesce(json_agg(json_build_object('kind', kind, 'oid', oid::int8, 'object', object,
                                           'detail', detail, 'is_safe', is_safe, 'code', code)
                         ORDER BY kind, object COLLATE "C"), '[]')
  FROM difference
  LEFT JOIN (SELECT kind, object, code FROM hidden_query WHERE kind = 'hidden-query') AS h
       USING (kind, object)
