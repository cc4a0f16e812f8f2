-- Ends the gateway's readers that the backend $1 waits for, if that leaves nobody in its way.
SELECT pg_terminate_backend(pid)
  FROM pg_blocking_pids($1) AS blockers, unnest(blockers) AS pid
 WHERE blockers <@ ARRAY(SELECT pid FROM gateway_readers WHERE may_end)
