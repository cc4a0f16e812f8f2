-- The running transactions that the backend $1 waits for, or NULL.
SELECT array_agg(DISTINCT virtualtransaction)
  FROM pg_blocking_pids($1) AS blockers JOIN pg_locks ON pid = ANY (blockers)
 WHERE cardinality(blockers) > 0
