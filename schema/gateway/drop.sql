-- Takes out of the gateway's database all that shardctl has made as its owner.
SET LOCAL client_min_messages = warning;
CALL shardring.drop_schema();
CALL shardring.detach_others('[]');
DROP SERVER IF EXISTS shardring CASCADE;
DROP SCHEMA shardring CASCADE;
DO $$
BEGIN
    EXECUTE format('ALTER DATABASE %I RESET ALL', current_database());
END $$
