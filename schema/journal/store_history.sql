-- Adds the closed changes $1, as [entry, summary], that are older than this shard's newest.
INSERT INTO shardring.journal (id, entry, summary)
SELECT id, pair -> 0, pair -> 1
  FROM jsonb_array_elements($1) AS pair, CAST(pair -> 0 ->> 'id' AS int8) AS id
 WHERE id < (SELECT max(j.id) FROM shardring.journal j)
    ON CONFLICT DO NOTHING;
