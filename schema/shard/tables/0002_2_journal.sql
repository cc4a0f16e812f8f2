-- Format 2: the journal names each change's kind, and only the operator can read what may quote
-- users' data: the journal, and the pinned keys.

-- The shardctl of format 1 reads shardring.changes before it changes anything. Under a new name,
-- the journal is out of its reach.
ALTER TABLE shardring.changes RENAME TO journal;
ALTER TABLE shardring.journal RENAME CONSTRAINT changes_pkey TO journal_pkey;

-- Format 1 left the kind to be told from the plan, or once that was gone, from the command.
UPDATE shardring.journal
   SET entry = entry || jsonb_build_object('kind',
           CASE WHEN plan ? 'lost' OR entry ->> 'command' LIKE 'remove % --lost' THEN 'lost'
                WHEN plan ? 'sql' OR entry ->> 'command' LIKE 'ddl %' THEN 'ddl'
                ELSE 'moves' END);

-- The part of the entry that every role may read.
ALTER TABLE shardring.journal ADD summary jsonb NOT NULL DEFAULT '{}';
UPDATE shardring.journal
   SET summary = entry - '{error,dropped_pins,salvage,created,dropped}'::text[]
              || jsonb_strip_nulls(jsonb_build_object(
                     'summary', true,
                     'command', substring(entry ->> 'command'
                                          FROM '^(?:add|remove|weight|rebalance) .*|^[^ ]*'),
                     'error', CASE WHEN entry ? 'error' THEN 'a step failed' END));

-- The keys of the map's pins, and of those that the open change plans. The map has their tokens.
CREATE TABLE shardring.pinned_keys (
    token int8 PRIMARY KEY,
    key   text NOT NULL
);
INSERT INTO shardring.pinned_keys
SELECT token, key
  FROM shardring.cluster, jsonb_to_recordset(map -> 'pins') AS pin(token int8, key text)
    ON CONFLICT DO NOTHING;
UPDATE shardring.cluster
   SET map = jsonb_set(map, '{pins}',
                       (SELECT jsonb_agg(pin || '{"key": "(hidden)"}' ORDER BY n)
                          FROM jsonb_array_elements(map -> 'pins') WITH ORDINALITY AS p(pin, n)))
 WHERE jsonb_array_length(map -> 'pins') > 0;
