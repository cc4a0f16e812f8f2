-- Drops the schema that came with a dump, once nothing of the user's depends on it.
SET LOCAL client_min_messages = warning;
DROP SCHEMA shardring_dumped CASCADE;
