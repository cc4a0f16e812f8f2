-- A shard's whole map, as the rows that router/map/map_rows.h describes. The last column is the format
-- of the shard's schema.
SELECT part.*, (SELECT format FROM shardring.cluster)
  FROM (SELECT 0, epoch, cluster::pg_catalog.text, revision::pg_catalog.text, placement,
               vnodes::pg_catalog.text
          FROM shardring.map
        UNION ALL
        SELECT 1, position, name, address, NULL, weight::pg_catalog.text
          FROM shardring.shards
        UNION ALL
        SELECT 2, position, replica, NULL, NULL, pg_catalog.lpad(n::pg_catalog.text, 9)
          FROM shardring.shards, pg_catalog.unnest(replicas) WITH ORDINALITY AS r(replica, n)
        UNION ALL
        SELECT 3, pg_catalog.jsonb_array_length(ring),
               pg_catalog.translate(ring::pg_catalog.text, '[],', ''), NULL, NULL, NULL
          FROM shardring.own, pg_catalog.jsonb_extract_path(map, 'ring') AS ring
        UNION ALL
        SELECT 4, id, name, role, key_column, key_kind
          FROM shardring.tables
        UNION ALL
        SELECT 5, token, key, key_kind, shard, NULL
          FROM shardring.pins) AS part
 ORDER BY 1, 2, 6
