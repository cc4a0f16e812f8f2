-- Makes a shard's former primary serve no keys. It keeps its rows, and notes its token sets for
-- lift_fence.sql.
DO $$
BEGIN
    LOCK shardring.cluster IN EXCLUSIVE MODE;
    IF to_regproc('shardring.fenced') IS NULL THEN
        CALL shardring.define('fenced', ARRAY[shardring.settled(), shardring.leaving(),
                                              shardring.arriving()]);
    END IF;
    CALL shardring.assign('{(,)}', NULL);
END $$
