-- What a database is, and what it lacks for being a gateway. The columns are those of
-- migrations/gateway/internal.h.
WITH own AS (SELECT * FROM pg_class WHERE relnamespace = to_regnamespace('shardring'))
SELECT current_user, quote_ident(current_user), quote_ident(current_database()),
       pg_is_in_recovery(), current_setting('is_superuser') = 'on',
       (SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()),
       EXISTS (SELECT FROM pg_available_extensions WHERE name = 'postgres_fdw'),
       EXISTS (SELECT FROM pg_foreign_data_wrapper
                WHERE fdwname = 'postgres_fdw'
                  AND has_foreign_data_wrapper_privilege(oid, 'USAGE')),
       EXISTS (SELECT FROM pg_opclass WHERE opcnamespace = to_regnamespace('shardring_hash')),
       (SELECT pg_get_userbyid(relowner) FROM own WHERE relname = 'built'),
       EXISTS (SELECT FROM own WHERE relname = 'cluster'),
       (SELECT oid::regclass FROM pg_class c
         WHERE oid >= 16384 AND relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't'
           AND NOT EXISTS (SELECT FROM pg_depend
                            WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
         ORDER BY oid LIMIT 1)
