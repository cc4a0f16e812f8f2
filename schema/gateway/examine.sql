-- What a database has and lacks for being a gateway. The columns are those of
-- migrations/gateway/internal.h.
SELECT current_user, quote_ident(current_user), quote_ident(current_database()),
       current_setting('is_superuser') = 'on',
       (SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()),
       EXISTS (SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'),
       EXISTS (SELECT FROM pg_foreign_data_wrapper WHERE fdwname = 'postgres_fdw'
                  AND has_foreign_data_wrapper_privilege(oid, 'USAGE')),
       to_regnamespace('shardring_hash') IS NOT NULL,
       EXISTS (SELECT FROM pg_class WHERE (relnamespace, relname)
                                          = (to_regnamespace('shardring')::oid, 'built')),
       (SELECT oid::regclass FROM pg_class c
         WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
           AND NOT EXISTS (SELECT FROM pg_depend
                            WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
         ORDER BY relnamespace IS NOT DISTINCT FROM to_regnamespace('shardring'), oid LIMIT 1)
