-- The database's own search path. The caller ends the transaction.
BEGIN;
SET LOCAL search_path TO DEFAULT;
SELECT pg_catalog.current_schemas(true);
