-- Whether the shardring schema records its format, as format 1 did not, and whether this role may
-- change it. No row if there is no such schema.
SELECT to_regprocedure('shardring.schema_format()') IS NOT NULL, pg_has_role(nspowner, 'USAGE')
  FROM pg_namespace WHERE nspname = 'shardring';
