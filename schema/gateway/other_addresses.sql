-- The shards that the gateway lacks, or would look for in another place. $1 has the options of each
-- shard's server, by its name. Those on TLS do not count, since each host may ask for its own.
SELECT DISTINCT wanted.shard
  FROM jsonb_each($1) AS wanted(shard, options)
  LEFT JOIN shardring.servers() AS s USING (shard)
  LEFT JOIN pg_foreign_server ON srvname = s.server
 WHERE NOT shardring.slots() ? shard
    OR EXISTS (SELECT FROM unnest('{host,hostaddr,port,dbname}'::text[]) AS option_name
                 LEFT JOIN pg_options_to_table(srvoptions) USING (option_name)
                WHERE option_value IS DISTINCT FROM options ->> option_name)
 ORDER BY 1
