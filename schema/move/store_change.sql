-- Stores a change's entry $1 and its plan $2, which is empty once the change is closed. A change
-- never goes back to an earlier state, whatever an operator that was away believes. A schema
-- change's mark is this shard's own, and stays as long as the plan.
INSERT INTO shardring.journal AS c (id, entry, plan)
VALUES (($1::jsonb ->> 'id')::int8, $1, nullif($2, '')::jsonb)
    ON CONFLICT (id) DO UPDATE
   SET entry = excluded.entry,
       plan = excluded.plan || CASE WHEN c.plan ? 'mark'
                                    THEN jsonb_build_object('mark', c.plan -> 'mark') ELSE '{}' END
 WHERE array_position('{running,aborting,done,aborted}', c.entry ->> 'state')
    <= array_position('{running,aborting,done,aborted}', excluded.entry ->> 'state');
