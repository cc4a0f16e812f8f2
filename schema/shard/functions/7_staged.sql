-- A load's staged rows are for the operator's eyes only.

CALL shardring.seal('shardring.staged', 'CURRENT_USER');
