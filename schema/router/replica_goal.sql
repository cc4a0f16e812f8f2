-- On a primary that does not tell its position in the WAL: two transaction ids, for
-- replica_passed.sql. All that has committed so far is below the first. If some transaction below it
-- is still open, the second is this statement's own, whose commit follows all those in the WAL.
SELECT ARRAY[pg_catalog.pg_snapshot_xmax(s),
             CASE WHEN pg_catalog.pg_snapshot_xmin(s) OPERATOR(pg_catalog.<) pg_catalog.pg_snapshot_xmax(s)
                  THEN pg_catalog.pg_current_xact_id() END]
  FROM pg_catalog.pg_current_snapshot() AS s
