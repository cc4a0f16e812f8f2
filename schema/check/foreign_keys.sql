-- Foreign keys of which a move would leave one side behind.
WITH reference AS (
    SELECT coalesce(pg_partition_root(c.conrelid), c.conrelid)::regclass AS child,
           coalesce(pg_partition_root(c.confrelid), c.confrelid)::regclass AS parent,
           min(c.conname::text) AS name
      FROM pg_constraint c WHERE c.contype = 'f' GROUP BY 1, 2
)
SELECT 'move',
       format('foreign key %I leads from %s table %s to %s table %s', r.name, child_role, r.child,
              parent_role, r.parent),
       'A move would leave one side behind.',
       CASE WHEN parent_role = 'unregistered'
            THEN format('shardctl table add %s --reference%s; or drop the foreign key.', r.parent,
                        CASE WHEN child_role = 'sharded' THEN ', or with --key COLUMN' END)
            WHEN child_role = 'unregistered'
            THEN format('shardctl table add %s --key COLUMN; or drop the foreign key.', r.child)
            ELSE 'Shard both tables, or drop the foreign key.' END, NULL
  FROM reference r,
       coalesce((SELECT role FROM registered WHERE oid = r.child), 'unregistered') AS child_role,
       coalesce((SELECT role FROM registered WHERE oid = r.parent), 'unregistered') AS parent_role
 WHERE (child_role = 'sharded' AND parent_role NOT IN ('sharded', 'reference'))
    OR (parent_role = 'sharded' AND child_role <> 'sharded')
    OR (child_role IN ('reference', 'local') AND parent_role = 'unregistered')
 ORDER BY 2
