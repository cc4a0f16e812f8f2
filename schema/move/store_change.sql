-- Stores a change's entry $1 and its plan $2, which is empty once the change is closed.
INSERT INTO shardring.changes (id, entry, plan)
VALUES (($1::jsonb ->> 'id')::int8, $1, nullif($2, '')::jsonb)
    ON CONFLICT (id) DO UPDATE SET entry = excluded.entry, plan = excluded.plan;
