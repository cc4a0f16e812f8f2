-- The application's tables, less partitions: each one's name, its role if it is registered, whether
-- a migration tool keeps it, and its columns and foreign keys as JSON. Those of a partition count
-- as its table's. $2 is the name of the column that the user has in mind, as it was typed.
SELECT c.oid::regclass::text COLLATE "C" AS name, t.role, quote_ident(t.key_column),
       lower(c.relname) IN ('schema_migrations', 'ar_internal_metadata', 'flyway_schema_history',
                            'schema_version', 'databasechangelog', 'databasechangeloglock',
                            'django_migrations', 'alembic_version', 'knex_migrations',
                            'knex_migrations_lock', '_prisma_migrations', '_sqlx_migrations',
                            'goose_db_version', '__efmigrationshistory', 'sequelizemeta',
                            '__diesel_schema_migrations', '__drizzle_migrations', 'gorp_migrations',
                            'doctrine_migration_versions', 'migrations') AS is_history,
       (SELECT json_object_agg(quote_ident(a.attname), json_build_object(
                   'type', format_type(a.atttypid, a.atttypmod),
                   'nullable', NOT a.attnotnull,
                   'kind', CASE WHEN plain IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
                                THEN 'int'
                                WHEN plain IN ('text'::regtype, 'varchar'::regtype) THEN 'text'
                                WHEN plain = 'uuid'::regtype THEN 'uuid' END,
                   'named', $2 IN (a.attname::text, '"' || replace(a.attname, '"', '""') || '"')
                            OR lower($2) = a.attname,
                   -- As customers.id is for customer_id, though no foreign key says so.
                   'implied', a.attname = 'id' AND lower($2) ~ 'id$'
                              AND lower(c.relname) IN (stem, stem || 's', stem || 'es',
                                                       regexp_replace(stem, 'y$', 'ies')))
                   ORDER BY a.attnum)
          FROM pg_attribute a LEFT JOIN domain_base d ON d.oid = a.atttypid,
               coalesce(d.base, a.atttypid) AS plain,
               regexp_replace(lower($2), '_?id$', '') AS stem
         WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped) AS columns,
       (SELECT json_agg(json_build_object(
                   'parent', coalesce(pg_partition_root(k.confrelid), k.confrelid)::regclass::text,
                   'pairs', (SELECT json_object_agg(quote_ident(f.attname), quote_ident(p.attname))
                               FROM unnest(k.conkey, k.confkey) AS pair(ours, theirs)
                               JOIN pg_attribute f ON (f.attrelid, f.attnum) = (k.conrelid, ours)
                               JOIN pg_attribute p
                                 ON (p.attrelid, p.attnum) = (k.confrelid, theirs)))
                   -- One that every row has comes first.
                   ORDER BY EXISTS (SELECT FROM pg_attribute
                                     WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)
                                       AND NOT attnotnull), k.conname)
          FROM pg_constraint k
         WHERE k.contype = 'f' AND k.conparentid = 0
           AND coalesce(pg_partition_root(k.conrelid), k.conrelid) = c.oid) AS links
  FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
  LEFT JOIN registered t ON t.oid = c.oid
 WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
   AND n.nspname !~ '^(pg_|information_schema$|shardring$)'
   AND n.oid NOT IN (SELECT oid FROM provider_schema)
   AND NOT EXISTS (SELECT FROM pg_depend
                    WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
 ORDER BY name
