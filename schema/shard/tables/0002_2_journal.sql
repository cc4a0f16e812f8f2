-- Format 2: the journal names each change's kind.

-- Format 1 left the kind to be told from the plan, or once that was gone, from the command.
UPDATE shardring.changes
   SET entry = entry || jsonb_build_object('kind',
           CASE WHEN plan ? 'lost' OR entry ->> 'command' LIKE 'remove % --lost' THEN 'lost'
                WHEN plan ? 'sql' OR entry ->> 'command' LIKE 'ddl%' THEN 'ddl'
                ELSE 'moves' END);

ALTER TABLE shardring.changes RENAME TO journal;
ALTER TABLE shardring.journal RENAME CONSTRAINT changes_pkey TO journal_pkey;
CREATE VIEW shardring.changes AS SELECT * FROM shardring.journal;
