-- Whether the backend $1 has gone, or is waiting for its client.
SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_stat_get_activity($1)
                    WHERE (wait_event_type OPERATOR(pg_catalog.=) 'Client') IS NOT TRUE)
