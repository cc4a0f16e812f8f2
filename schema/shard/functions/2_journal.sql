-- Reading the journal and the pinned keys, which may quote users' data.

CALL shardring.seal('shardring.journal', 'CURRENT_USER');
CALL shardring.seal('shardring.pinned_keys', 'CURRENT_USER');

-- The whole entries for the operator, and their summaries for other roles.
CREATE OR REPLACE VIEW shardring.history WITH (security_barrier) AS
SELECT id,
       CASE WHEN allowed THEN entry ELSE summary END AS entry,
       CASE WHEN allowed THEN plan END AS plan
  FROM shardring.journal, has_table_privilege('shardring.journal'::regclass, 'SELECT') AS allowed;
CALL shardring.seal('shardring.history', 'PUBLIC');

-- Empty for other roles. shardring.pins hides the keys even from the operator, because routers
-- copy it into the catalog, which everyone on the host can read.
CREATE OR REPLACE VIEW shardring.pin_keys WITH (security_barrier) AS
SELECT token, key
  FROM shardring.pinned_keys
 WHERE has_table_privilege('shardring.pinned_keys'::regclass, 'SELECT');
CALL shardring.seal('shardring.pin_keys', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.changes AS SELECT * FROM shardring.history;
