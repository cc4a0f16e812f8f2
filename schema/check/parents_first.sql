-- The tables' ids, each after those that its foreign keys lead to, unless they form a cycle.
WITH RECURSIVE link(child, parent) AS (
    SELECT c.id, p.id FROM pg_constraint k
      JOIN part c ON c.oid = k.conrelid JOIN part p ON p.oid = k.confrelid
),
ancestor(id, parent) AS (
    SELECT id, id FROM registered
    UNION
    SELECT a.id, l.parent FROM ancestor a JOIN link l ON l.child = a.parent
)
SELECT id FROM ancestor GROUP BY id ORDER BY count(*), id
