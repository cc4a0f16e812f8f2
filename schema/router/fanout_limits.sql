-- For one transaction: the statement timeout $1, unless it is 0, and an end to a query whose
-- caller has hung up.
SELECT CASE WHEN $1::pg_catalog.text OPERATOR(pg_catalog.<>) '0'
            THEN pg_catalog.set_config('statement_timeout', $1, true) END,
       pg_catalog.set_config('client_connection_check_interval', '1000', true)
