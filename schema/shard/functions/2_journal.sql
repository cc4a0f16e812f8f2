-- Who may read the journal.

CALL shardring.seal('shardring.journal', 'PUBLIC');
