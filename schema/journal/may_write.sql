-- Whether this role may add to the journal; NULL on a shard that has none.
SELECT has_table_privilege(to_regclass('shardring.journal'), 'INSERT');
