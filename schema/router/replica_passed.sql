-- Whether a standby has all that was committed before the goal $1, from replica_goal.sql: every
-- transaction below the first id has ended here, or the second has committed. Asking after an id
-- that the standby has not heard of would be an error.
SELECT CASE WHEN pg_catalog.pg_snapshot_xmin(s) OPERATOR(pg_catalog.>=) goal[1] THEN true
            WHEN pg_catalog.pg_snapshot_xmax(s) OPERATOR(pg_catalog.>) goal[2]
            THEN pg_catalog.pg_xact_status(goal[2]) OPERATOR(pg_catalog.=) 'committed' END
  FROM pg_catalog.pg_current_snapshot() AS s, CAST($1 AS pg_catalog.xid8[]) AS goal
