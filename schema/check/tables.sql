-- Whether the registered tables' rows can be copied whole.
WITH relation AS (
    SELECT p.*, p.oid::regclass::text AS name, c.relkind, c.relpersistence, c.relowner,
           c.relnamespace, t.key_column
      FROM part p JOIN pg_class c ON c.oid = p.oid JOIN registered t ON t.id = p.id
),
-- Unique and exclusion indexes of sharded tables that do not include the key.
keyless AS (
    SELECT r.name, r.key_column, x.relname AS index, i.indimmediate
      FROM relation r JOIN pg_index i ON i.indrelid = r.oid AND (i.indisunique OR i.indisexclusion)
      JOIN pg_class x ON x.oid = i.indexrelid AND NOT x.relispartition
      JOIN pg_attribute k ON k.attrelid = r.oid AND k.attname = r.key_column::name
     WHERE r.role = 'sharded' AND k.attnum <> ALL ((i.indkey::int2[])[:i.indnkeyatts - 1])
)
SELECT 'problem', format('table %s does not exist', name), '',
       'Create it; or, if it was dropped or renamed, name it to `shardctl table remove`.', NULL
  FROM registered WHERE oid IS NULL
UNION ALL
SELECT 'problem', format('%s is not an ordinary table', name),
       'Views, foreign tables and the like hold no rows of their own to move.',
       'Register the tables behind it, or detach it if it is a partition.', NULL
  FROM relation WHERE relkind NOT IN ('r', 'p')
UNION ALL
SELECT 'problem', format('table %s is unlogged', name),
       'A crash empties it, so a move could silently lose its rows.',
       format('ALTER TABLE %s SET LOGGED;', name), NULL
  FROM relation WHERE relpersistence <> 'p'
UNION ALL
SELECT 'problem', format('table %s inherits from %s', i.inhrelid::regclass, i.inhparent::regclass),
       'Under old-style inheritance, the guard would miss the child''s rows.',
       format('Use declarative partitions, or: ALTER TABLE %s NO INHERIT %s;', i.inhrelid::regclass,
              i.inhparent::regclass), NULL
  FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid AND NOT c.relispartition
 WHERE EXISTS (SELECT FROM part WHERE oid IN (i.inhrelid, i.inhparent))
UNION ALL
SELECT 'problem', format('column %s.%I refers to large objects', attrelid::regclass, attname),
       'Large objects live outside the table, and would be left behind.',
       format('ALTER TABLE %s ALTER %I TYPE bytea USING lo_get(%2$I);', attrelid::regclass,
              attname), NULL
  FROM field f JOIN pg_type y ON y.oid = f.base
 WHERE 'oid'::regtype IN (y.oid, y.typelem, (SELECT base FROM domain_base WHERE oid = y.typelem))
UNION ALL
SELECT 'problem',
       format('trigger %I on %s is ENABLE %s', g.tgname, r.name,
              CASE g.tgenabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END),
       'It would fire on moved rows, and could rewrite or double them.',
       format('ALTER TABLE %s ENABLE TRIGGER %I;', r.name, g.tgname), NULL
  FROM relation r JOIN pg_trigger g ON g.tgrelid = r.oid
 WHERE g.tgenabled IN ('A', 'R') AND g.tgname NOT LIKE 'shardring\_%'
   AND NOT EXISTS (SELECT FROM pg_trigger WHERE oid = g.tgparentid AND tgenabled = g.tgenabled)
UNION ALL
SELECT 'problem',
       format('rule %I on %s is ENABLE %s', w.rulename, r.name,
              CASE w.ev_enabled WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END),
       'It would rewrite the statements that move rows.',
       format('ALTER TABLE %s ENABLE RULE %I;', r.name, w.rulename), NULL
  FROM relation r JOIN pg_rewrite w ON w.ev_class = r.oid WHERE w.ev_enabled IN ('A', 'R')
UNION ALL
SELECT 'problem', format('constraint %I on %s is DEFERRABLE and lacks the key', index, name),
       'It is not checked when rows arrive, so a move could double a value unseen.',
       format('Make it NOT DEFERRABLE, or add %I to its columns.', key_column), NULL
  FROM keyless WHERE NOT indimmediate
UNION ALL
SELECT 'problem', format('row-level security hides rows of %s from role %I', name, current_user),
       'A move would leave those rows behind.',
       format('As a superuser: ALTER ROLE %I BYPASSRLS;', current_user)
       || CASE WHEN pg_has_role(relowner, 'USAGE')
               THEN format(' or: ALTER TABLE %s NO FORCE ROW LEVEL SECURITY;', name) ELSE '' END,
       NULL
  FROM relation WHERE row_security_active(oid)
UNION ALL
SELECT 'problem', format('role %I does not own table %s', current_user, name),
       'Only its owner can fit the guard.',
       CASE WHEN rolsuper
            THEN format('As a superuser: ALTER TABLE %s OWNER TO %I;', name, current_user)
            ELSE format('GRANT %I TO %I;', rolname, current_user) END, NULL
  FROM relation JOIN pg_roles o ON o.oid = relowner WHERE NOT pg_has_role(relowner, 'USAGE')
UNION ALL
SELECT 'problem', format('role %I lacks privileges on table %s', current_user, name), '',
       format('GRANT %s ON %s TO %I;', string_agg(privilege, ', '), name, current_user), NULL
  FROM relation, unnest('{SELECT,INSERT,UPDATE,DELETE,TRIGGER}'::text[]) AS privilege
 WHERE pg_has_role(relowner, 'USAGE') AND NOT has_table_privilege(oid, privilege)
   AND (privilege <> 'UPDATE' OR role = 'reference')
 GROUP BY name
UNION ALL
SELECT 'problem',
       format('role %I may not use schema %s', current_user, relnamespace::regnamespace), '',
       format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user), NULL
  FROM relation WHERE NOT has_schema_privilege(relnamespace, 'USAGE')
UNION ALL
SELECT 'warning', format('reference table %s has no primary key', name),
       'Once there are several shards, it cannot be written without one.',
       format('ALTER TABLE %s ADD PRIMARY KEY (...);', name), NULL
  FROM relation r
 WHERE role = 'reference' AND oid = root AND relkind IN ('r', 'p')
   AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = r.oid AND indisprimary)
