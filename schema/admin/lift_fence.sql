-- Gives a server the token sets back that fence.sql has taken, if it has.
DO $$
BEGIN
    IF to_regproc('shardring.fenced') IS NOT NULL THEN
        CALL shardring.assign((shardring.fenced())[1], 'settled');
        CALL shardring.assign((shardring.fenced())[2], 'leaving');
        CALL shardring.assign((shardring.fenced())[3], 'arriving');
        DROP FUNCTION shardring.fenced();
    END IF;
END $$
