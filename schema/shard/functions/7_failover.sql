-- The evidence by which a move notices a failover.

CALL shardring.seal('shardring.receipts', 'CURRENT_USER');
CALL shardring.seal('shardring.arrival_writes', 'CURRENT_USER');
CALL shardring.seal('shardring.fills', 'CURRENT_USER');

-- Called by the guard. It reads no table, so that it cannot fail a serializable transaction.
CREATE OR REPLACE FUNCTION shardring.record_arrival_write(token int8) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF token <@ shardring.arriving() THEN
        INSERT INTO shardring.arrival_writes VALUES (token);
    END IF;
END $$;
CALL shardring.permit('shardring.record_arrival_write(int8)', 'PUBLIC');
