-- The rows that the log's new "entries" name, by partition. Each comes with the number of entries,
-- and the oldest transaction that the snapshot does not see. If there is no row, those come alone.
-- A name always has its schema, since the target reads it on another search path.
SELECT (pg_identify_object('pg_class'::regclass, partition, 0)).identity,
       table_id, token, to_json(identity), round.*
  FROM (SELECT count(*), pg_snapshot_xmin(pg_current_snapshot()) FROM entries) AS round
  LEFT JOIN (SELECT DISTINCT partition, table_id, token, identity FROM entries) AS changed
         ON pg_relation_filenode(partition) IS NOT NULL -- else it has been dropped
 ORDER BY partition
