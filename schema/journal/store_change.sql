-- Stores a change's entry $1, its summary $2, and its plan $3, which is empty once the change is
-- closed. A change never goes back to an earlier state, whatever an operator that was away
-- believes. The plan's "mark" is this shard's own commit record, and stays as long as the plan.
INSERT INTO shardring.journal AS c (id, entry, summary, plan)
VALUES (($1::jsonb ->> 'id')::int8, $1, $2, nullif($3, '')::jsonb)
    ON CONFLICT (id) DO UPDATE
   SET entry = excluded.entry, summary = excluded.summary,
       plan = excluded.plan || CASE WHEN c.plan ? 'mark'
                                    THEN jsonb_build_object('mark', c.plan -> 'mark') ELSE '{}' END
 WHERE array_position('{running,aborting,done,aborted}', c.entry ->> 'state')
    <= array_position('{running,aborting,done,aborted}', excluded.entry ->> 'state');
