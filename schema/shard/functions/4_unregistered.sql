-- The guard on a table that `ddl` has made on a split cluster, until it is registered or accepted.

-- It fires for each row that a keyed call writes. A call with another key could miss that row.
CREATE OR REPLACE FUNCTION shardring.guard_unregistered() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    root CONSTANT text := shardring.root_of(TG_RELID)::regclass;
BEGIN
    IF shardring.is_split() AND NOT EXISTS (SELECT FROM shardring.accepted
                                             WHERE (kind, object) = ('unregistered', root)) THEN
        RAISE 'cannot write unregistered table % in a keyed call', root
        USING ERRCODE = 'object_not_in_prerequisite_state',
              DETAIL = 'The row would stay on this shard, and calls on others would miss it.',
              HINT = format('Register it: shardctl table add %s '
                            '(--key COLUMN | --reference | --local)', root);
    END IF;
    RETURN NULL;
END $$;
CALL shardring.permit('shardring.guard_unregistered()', 'PUBLIC');
