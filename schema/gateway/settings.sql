-- The settings that a new gateway's database gets. Its owner may change them afterwards.
DO $$
BEGIN
    EXECUTE string_agg(format('ALTER DATABASE %I SET %s = %L', current_database(), name, value), '; ')
       FROM (VALUES
           -- With these, joins on the key and GROUP BY the key run on the shards.
           ('enable_partitionwise_join', 'on'), ('enable_partitionwise_aggregate', 'on'),
           ('jit', 'off'),
           -- A reader's transaction holds locks on the shards.
           ('idle_in_transaction_session_timeout', '30s'), ('statement_timeout', '10min')
       ) AS setting(name, value);
END $$
