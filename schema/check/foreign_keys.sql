-- Foreign keys of which a move would leave one side behind, on tables with an id of $2 or more.
-- Those that one command mends make one finding. The last column is for `ddl`: whether this
-- transaction has made the key, and no `table add` can mend it.
WITH RECURSIVE link AS (
    SELECT l.*, coalesce(c.role, 'unregistered') AS child_role,
           coalesce(p.role, 'unregistered') AS parent_role,
           greatest(c.id, p.id) >= $2::int AS wanted
      FROM (SELECT coalesce(pg_partition_root(conrelid), conrelid)::regclass AS child,
                   coalesce(pg_partition_root(confrelid), confrelid)::regclass AS parent,
                   min(conname::text) AS name, min(age(xmin)) <= 0 AS is_new
              FROM pg_constraint WHERE contype = 'f' GROUP BY 1, 2) AS l
      LEFT JOIN registered c ON c.oid = l.child
      LEFT JOIN registered p ON p.oid = l.parent
),
-- Unregistered tables whose rows belong to sharded ones, however indirectly.
follower(oid, wanted) AS (
    SELECT child, wanted FROM link WHERE parent_role = 'sharded' AND child_role = 'unregistered'
    UNION
    SELECT l.child, f.wanted FROM follower f JOIN link l ON l.parent = f.oid
     WHERE l.child_role = 'unregistered'
),
-- Unregistered tables that registered ones need, however indirectly.
needed(oid) AS (
    SELECT parent FROM link WHERE wanted AND parent_role = 'unregistered'
    UNION
    SELECT l.parent FROM needed n JOIN link l ON l.child = n.oid
     WHERE l.parent_role = 'unregistered'
),
remedy AS (
    SELECT oid, CASE WHEN oid IN (SELECT oid FROM follower) THEN '--key COLUMN'
                     ELSE '--reference' END AS option
      FROM (SELECT oid FROM needed UNION SELECT oid FROM follower WHERE wanted) AS unregistered
)
SELECT 'move',
       CASE option WHEN '--reference' THEN 'foreign keys lead to unregistered tables'
                   ELSE 'foreign keys lead from unregistered tables to sharded ones' END,
       (SELECT E'A move would leave one side behind:\n'
               || string_agg(format('%I, from %s to %s', name, child, parent), E'\n' ORDER BY name)
          FROM link
         WHERE CASE option WHEN '--reference' THEN parent = ANY (array_agg(r.oid))
                           ELSE child = ANY (array_agg(r.oid))
                                AND (parent_role = 'sharded' OR parent = ANY (array_agg(r.oid))) END
           AND (child_role <> 'unregistered' OR child IN (SELECT oid FROM remedy))),
       format(E'%s, or drop the foreign keys:\nshardctl table add',
              CASE option WHEN '--reference' THEN 'Keep them whole on every shard, or shard them'
                          ELSE 'Shard them too' END), NULL,
       to_json(array_agg(oid::text ORDER BY oid::text) || string_to_array(option, ' ')), false
  FROM remedy r GROUP BY option
UNION ALL
SELECT 'move',
       format('foreign key %I leads from %s table %s to %s table %s', name, child_role, child,
              parent_role, parent),
       'A move would leave one side behind.',
       format('%s, or: ALTER TABLE %s DROP CONSTRAINT %I;',
              CASE WHEN parent_role = 'local' THEN format('Make %s a reference table', parent)
                   ELSE 'Shard both tables' END, child, name), NULL, NULL, is_new
  FROM link
 WHERE wanted AND (child_role, parent_role) IN (('sharded', 'local'), ('local', 'sharded'),
                                                ('reference', 'sharded'), ('reference', 'local'))
 ORDER BY 2
