-- A row if the dump that made this schema left out the privileges.
SELECT 1 WHERE NOT has_schema_privilege('public', 'shardring', 'USAGE');
