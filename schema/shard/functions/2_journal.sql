-- Reading the journal and the pinned keys, which may quote users' data.

CALL shardring.seal('shardring.journal', 'CURRENT_USER');
CALL shardring.seal('shardring.pinned_keys', 'CURRENT_USER');

-- The whole entries for the operator, and their summaries for other roles. It hides no row, so it
-- needs no security barrier, which would make a query for the newest read them all.
CREATE OR REPLACE VIEW shardring.history AS
SELECT id,
       CASE WHEN allowed THEN entry ELSE summary END AS entry,
       CASE WHEN allowed THEN plan END AS plan
  FROM shardring.journal,
       LATERAL (SELECT has_table_privilege('shardring.journal'::regclass, 'SELECT')) AS role(allowed);
CALL shardring.seal('shardring.history', 'PUBLIC');

-- Empty for other roles. shardring.pins hides the keys even from the operator, because routers
-- copy it into the catalog, which everyone on the host can read.
CREATE OR REPLACE VIEW shardring.pin_keys WITH (security_barrier) AS
SELECT token, key
  FROM shardring.pinned_keys
 WHERE has_table_privilege('shardring.pinned_keys'::regclass, 'SELECT');
CALL shardring.seal('shardring.pin_keys', 'PUBLIC');

-- The shardctl of format 1 reads shardring.changes before it changes anything, and stops here.
CREATE OR REPLACE FUNCTION shardring.refuse_old_shardctl(OUT id int8, OUT entry jsonb, OUT plan jsonb)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE feature_not_supported
    USING MESSAGE = 'this cluster has been upgraded; upgrade shardctl on this host',
          HINT = 'The journal is now shardring.history.';
END $$;
CALL shardring.permit('shardring.refuse_old_shardctl()', 'PUBLIC');

CREATE OR REPLACE VIEW shardring.changes AS SELECT * FROM shardring.refuse_old_shardctl();
CALL shardring.seal('shardring.changes', 'PUBLIC');
