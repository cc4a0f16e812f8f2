-- A shard's whole map, as the rows that router/map_rows.h describes. The last column is the format
-- of the shard's schema.
SELECT part.*, (SELECT format FROM shardring.cluster)
  FROM (SELECT 0, epoch, cluster::text, revision::text, placement, vnodes::text
          FROM shardring.map
        UNION ALL
        SELECT 1, position, name, address, NULL, weight::text
          FROM shardring.shards
        UNION ALL
        SELECT 2, position, replica, NULL, NULL, lpad(n::text, 9)
          FROM shardring.shards, unnest(replicas) WITH ORDINALITY AS r(replica, n)
        UNION ALL
        SELECT 3, count(*), string_agg(token || ' ' || position, ' ' ORDER BY token),
               NULL, NULL, NULL
          FROM shardring.vnodes
        UNION ALL
        SELECT 4, id, name, role, key_column, key_kind
          FROM shardring.tables
        UNION ALL
        SELECT 5, token, key, key_kind, shard, NULL
          FROM shardring.pins) AS part
 ORDER BY 1, 2, 6
