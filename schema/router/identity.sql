-- Who a new connection has reached. $1 is the process id that the login reported, which a pooler
-- makes up. The last column has the settings that a pooler makes for each client, which RESET ALL
-- would take from this one.
SELECT id, shard, format, pg_catalog.pg_is_in_recovery(),
       pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) $1::integer,
       pg_catalog.to_regproc('shardring.clean') IS NOT NULL,
       (SELECT pg_catalog.array_agg(ARRAY[name, pg_catalog.current_setting(name)])
          FROM pg_catalog.unnest(ARRAY['client_encoding', 'DateStyle', 'TimeZone',
                                       'standard_conforming_strings', 'application_name']) AS name)
  FROM shardring.cluster
