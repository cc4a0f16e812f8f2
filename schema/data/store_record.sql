-- Replaces the commit record $2 of the open change $1 with $3. An empty text stands for no record.
-- Since format 1, the record is the member "mark" of this shard's copy of the plan.
-- Once an abort has begun, a shard takes a record only if some shard has one already ($4).
UPDATE shardring.journal
   SET plan = CASE WHEN $3 = '' THEN plan - 'mark'
                   ELSE jsonb_set(plan, '{mark}', nullif($3, '')::jsonb) END
 WHERE id = $1 AND plan IS NOT NULL AND (entry ->> 'state' = 'running' OR $4 OR $3 = '')
   AND plan -> 'mark' IS NOT DISTINCT FROM nullif($2, '')::jsonb
