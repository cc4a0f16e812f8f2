-- Rows that were set aside in a shardring schema that is to be made afresh.
SELECT 'problem', format('table %s has rows on the new shard', oid::regclass),
       'Or it may: this role cannot read it.',
       format('Use an empty database, or keep them: ALTER TABLE %s SET SCHEMA public;',
              oid::regclass),
       format($$SELECT 'Its schema is made afresh, which would drop them.' FROM %s LIMIT 1$$,
              oid::regclass)
  FROM pg_class
 WHERE relnamespace = 'shardring'::regnamespace AND relkind = 'r' AND relname LIKE 'salvage\_%';
