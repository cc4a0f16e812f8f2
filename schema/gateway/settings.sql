-- The settings that a new gateway's database gets, unless it has a value of its own.
DO $$
BEGIN
    EXECUTE concat(string_agg(format('ALTER DATABASE %I SET %s = %L;', current_database(), name,
                                     value), ''))
       FROM (VALUES
           -- With these, joins on the key and GROUP BY the key run on the shards.
           ('enable_partitionwise_join', 'on'), ('enable_partitionwise_aggregate', 'on'),
           ('jit', 'off'),
           -- With no statistics, a join of many tables seems to give billions of rows. To save
           -- sorting those, the planner would compare every pair of rows in a nested loop. So make
           -- sorting seem cheap. enable_nestloop = off would ship whole tables for one key's joins.
           ('cpu_operator_cost', '0.0001'), ('seq_page_cost', '0.01'), ('random_page_cost', '0.01'),
           -- A plan for any value of a parameter asks every shard for estimates, and is never kept.
           ('plan_cache_mode', 'force_custom_plan'),
           -- A reader's transaction holds locks on the shards.
           ('idle_in_transaction_session_timeout', '30s'), ('statement_timeout', '10min')
       ) AS setting(name, value)
      WHERE NOT EXISTS (SELECT FROM jsonb_to_recordset(shardring.settings()) AS s(role name, entry text)
                         WHERE role IS NULL AND entry ^@ (name || '='));
END $$
