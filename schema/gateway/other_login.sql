-- A role as which this session would read a shard, other than the one that the JSON object $1 has
-- for that shard. Only the owner can see its mappings' options. A reader logs in as itself.
SELECT login
  FROM json_each_text($1) AS own(shard, role)
  JOIN pg_user_mappings
    ON usename = current_user AND (srvname = 'shardring_' || shard
                                   OR srvname = 'shardring' AND shard = shardring.home() ->> 'shard'),
       coalesce((SELECT option_value FROM pg_options_to_table(umoptions) WHERE option_name = 'user'),
                current_user) AS login
 WHERE login <> role
 LIMIT 1
