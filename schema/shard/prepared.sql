-- Which of the transactions $1 are still prepared.
SELECT string_agg(format('prepared transaction %L', gid), ', ')
  FROM pg_prepared_xacts WHERE transaction = ANY ($1::xid[]);
