-- What any role can see of the gateway. $1 has the names of the cluster's shards, as JSON. The
-- columns are those of migrations/gateway/inspection.h.
WITH partitioned AS (
    SELECT partstrat FROM pg_partitioned_table JOIN pg_class c ON c.oid = partrelid
     WHERE relnamespace = to_regnamespace('shardring_tables')
)
SELECT shardring.home() ->> 'shard', shardring.home() ->> 'code',
       ARRAY(SELECT DISTINCT option_value FROM pg_foreign_table, pg_options_to_table(ftoptions)
              WHERE option_name = 'table_name' AND option_value ~ '^export_[0-9a-f]{12}_'),
       (SELECT min(name) FROM jsonb_object_keys(shardring.slots()) AS name WHERE NOT $1::jsonb ? name),
       coalesce((SELECT bool_or(partstrat = 'h') FROM partitioned),
                to_regnamespace('shardring_hash') IS NOT NULL),
       (SELECT pg_has_role(nspowner, 'USAGE') FROM pg_namespace WHERE nspname = 'shardring')
