-- Drops a shardring schema that belongs to no cluster, and its triggers on users' tables.
--
-- A dump of a shard's schema brings one. Its constants claim that shard's tokens, and it may be of
-- an older format. schema/check/copy.sql has refused one that anything else would go with.
DO $$
BEGIN
    IF to_regclass('shardring.cluster') IS NOT NULL THEN
        IF NOT EXISTS (SELECT FROM shardring.cluster) THEN
            SET LOCAL client_min_messages = warning;
            DROP SCHEMA shardring CASCADE;
        END IF;
    END IF;
END $$;
