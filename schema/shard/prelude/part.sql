-- Each registered table and all its partitions.
part(id, role, root, oid) AS (
    SELECT id, role, oid, oid FROM registered WHERE oid IS NOT NULL
    UNION ALL
    SELECT p.id, p.role, p.root, i.inhrelid
      FROM part p JOIN pg_inherits i ON i.inhparent = p.oid
      JOIN pg_class c ON c.oid = i.inhrelid AND c.relispartition
)
