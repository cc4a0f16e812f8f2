-- This database's prepared transactions.
SELECT ARRAY(SELECT transaction FROM pg_prepared_xacts WHERE database = current_database());
