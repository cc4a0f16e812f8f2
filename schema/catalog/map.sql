-- The catalog's whole map, as the rows that router/map/map_rows.h describes, but with only the size of
-- the ring. The last column of the first row is its checksum. quote() prints a real number without loss.
SELECT 0, epoch, id, revision, placement, vnodes, checksum FROM cluster
UNION ALL
SELECT 1, position, name, address, user, quote(weight), NULL FROM shards
UNION ALL
SELECT 2, shard, address, NULL, NULL, rowid, NULL FROM replicas
UNION ALL
SELECT 3, count(*), NULL, NULL, NULL, NULL, NULL FROM vnodes
UNION ALL
SELECT 4, id, name, role, key_column, key_kind, NULL FROM tables
UNION ALL
SELECT 5, token, key, key_kind, shard, NULL, NULL FROM pins
ORDER BY 1, 2, 6
