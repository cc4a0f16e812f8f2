-- The last $1 entries, oldest first.
SELECT * FROM (SELECT entry, id FROM shardring.history ORDER BY id DESC LIMIT $1) AS newest ORDER BY id;
