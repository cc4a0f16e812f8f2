-- The rows that a round must ship, by partition, given the log's new "entries". Each comes with
-- the number of those, and the oldest transaction that the snapshot does not see. If there is no
-- row to ship, those two come alone.
SELECT partition::regclass, table_id, to_json(identity), round.*
  FROM (SELECT count(*), pg_snapshot_xmin(pg_current_snapshot()) FROM entries) AS round
  LEFT JOIN (SELECT DISTINCT partition, table_id, identity FROM entries WHERE moves) AS changed
         ON pg_relation_filenode(partition) IS NOT NULL -- else it has been dropped
 ORDER BY partition
