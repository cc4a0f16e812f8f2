-- Attempts at what a move does to each table and partition. $2 says that the shard is new, and so
-- has its reference and local tables emptied too. tables.sql reports the missing privileges.
WITH RECURSIVE leaf AS (
    SELECT p.*, p.oid::regclass AS name, c.relreplident
      FROM part p JOIN pg_class c ON c.oid = p.oid AND c.relkind = 'r'
     WHERE has_table_privilege(c.oid, 'SELECT') AND has_table_privilege(c.oid, 'DELETE')
       AND has_schema_privilege(c.relnamespace, 'USAGE') AND NOT row_security_active(c.oid)
       -- A rollback within the trial costs as much as its schema is large. The existing shards have
       -- tried every partition, so one stands for all, unless publications tell them apart.
       AND (NOT $2::bool OR EXISTS (SELECT FROM pg_publication)
            OR p.oid IN (SELECT min(oid) FROM part JOIN pg_class USING (oid)
                          WHERE relkind = 'r' GROUP BY root))
),
-- What the server computes for each row that arrives, and the condition under which it does.
computed(root, name, object, expression, condition) AS (
    SELECT l.root, l.name, format('index %s', i.indexrelid::regclass),
           concat_ws(', ', 'NULL', pg_get_expr(i.indexprs, i.indrelid)),
           pg_get_expr(i.indpred, i.indrelid)
      FROM pg_index i JOIN leaf l ON l.oid = i.indrelid
     WHERE i.indisready AND (i.indexprs IS NOT NULL OR i.indpred IS NOT NULL)
    UNION ALL
    SELECT l.root, l.name, format('column %s.%I', l.name, a.attname),
           pg_get_expr(d.adbin, d.adrelid), NULL
      FROM leaf l JOIN pg_attribute a ON a.attrelid = l.oid AND a.attgenerated = 's'
      JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
),
-- The types that hold a domain from whose NOT VALID constraint the operator cannot exempt itself.
unexempt(type, domain) AS (
    SELECT y.oid, y.oid::regtype FROM pg_constraint c JOIN pg_type y ON y.oid = c.contypid
     WHERE NOT c.convalidated AND NOT pg_has_role(y.typowner, 'USAGE')
    UNION
    SELECT y.oid, u.domain FROM unexempt u, pg_type y
     WHERE u.type IN (y.typbasetype, y.typelem)
        OR y.typrelid IN (SELECT attrelid FROM pg_attribute WHERE atttypid = u.type)
),
attempt(root, step, name, severity, message, hint, statements) AS (
    SELECT root, 1, name, 'problem', format('role %I cannot query table %s', current_user, name),
           E'A function in an index or a constraint may need the search path. Give it its own:\n'
           '  ALTER FUNCTION ... SET search_path = ...;\n'
           'shardctl uses no schema in which another role may create, or that has operators on '
           'built-in types.',
           format('EXPLAIN SELECT FROM ONLY %s', name)
      FROM leaf
    UNION ALL
    -- Parsed on our search path, and computed on the database's own.
    SELECT root, 2, name, 'move', format('role %I cannot compute %s', current_user, object),
           E'Its functions must work in a new session of this role. They may need a grant, or:\n'
           '  ALTER FUNCTION ... SET search_path = ...;',
           format('DECLARE attempt CURSOR FOR SELECT %s FROM (SELECT * FROM ONLY %s LIMIT 10) t %s;'
                  'SET LOCAL search_path TO DEFAULT; MOVE ALL attempt',
                  expression, name, 'WHERE ' || condition)
      FROM computed
    UNION ALL
    -- EXPLAIN makes the checks of a DELETE, fires no trigger, and works in a read-only session.
    SELECT root, 3, name, 'move', format('rows cannot be deleted from table %s', name),
           CASE WHEN relreplident <> 'f'
                THEN format('A move deletes rows on both shards. If a publication is the cause: '
                            'ALTER TABLE %s REPLICA IDENTITY FULL; or take the table out of it.',
                            name)
                ELSE format('A move deletes rows on both shards. If a publication is the cause, '
                            'let it publish every column, generated ones too; or: ALTER TABLE %s '
                            'REPLICA IDENTITY USING INDEX ...;', name) END,
           -- The replica role turns rules off. try_server.sql reports it if that is not allowed.
           format('%sEXPLAIN DELETE FROM ONLY %s',
                  CASE WHEN EXISTS (SELECT FROM pg_rewrite WHERE ev_class = leaf.oid)
                       THEN 'DO $$ BEGIN SET LOCAL session_replication_role = replica; '
                            'EXCEPTION WHEN insufficient_privilege THEN END $$; ' END, name)
      FROM leaf WHERE role = 'sharded' OR $2::bool
    UNION ALL
    SELECT root, 4, name, 'move',
           format('values of column %s.%I break a constraint of domain %s', name, attname, domain),
           format('Only its owner can let them move. As a superuser: ALTER DOMAIN %s OWNER TO %I;',
                  domain, current_user),
           format('DECLARE attempt CURSOR FOR SELECT %I::text::%s FROM ONLY %s;'
                  'SET LOCAL search_path TO DEFAULT; MOVE ALL attempt',
                  attname, format_type(atttypid, -1), name)
      FROM unexempt JOIN pg_attribute ON atttypid = type JOIN leaf ON leaf.oid = attrelid
    UNION ALL
    -- The target computes a stored column again, and a users' function may only claim IMMUTABLE.
    -- The locks show which tables it has read.
    SELECT root, 5, name, 'move', format('a move would change column %s.%I', name, attname),
           format('Make it a plain column: ALTER TABLE %s ALTER %I DROP EXPRESSION; or mend its '
                  'function, and update the rows. It may read only reference and local tables.',
                  root::regclass, attname),
           format($sql$DECLARE attempt CURSOR FOR SELECT FROM ONLY %s
                         WHERE %I::text COLLATE "C" IS DISTINCT FROM (%s)::%s::text;
                       SET LOCAL search_path TO DEFAULT;
                       DO 'DECLARE rows pg_catalog.refcursor := ''attempt''; BEGIN MOVE rows;
                           IF FOUND THEN
                               RAISE ''Its expression no longer gives the stored values.'';
                           END IF; END';
                       SET LOCAL search_path = pg_catalog, pg_temp;
                       DO $do$ DECLARE other regclass; BEGIN
                           FOR other IN SELECT oid FROM pg_locks JOIN pg_class ON oid = relation
                                         WHERE pid = pg_backend_pid() AND relkind = 'r'
                                           AND oid >= 16384 AND oid <> ALL (%L) LOOP
                               RAISE 'It reads table %%, whose rows differ between shards.', other;
                           END LOOP; END $do$ $sql$,
                  name, attname, pg_get_expr(adbin, adrelid), format_type(atttypid, atttypmod),
                  leaf.oid || ARRAY(SELECT oid FROM part WHERE role <> 'sharded'))
      FROM leaf JOIN pg_attribute a ON attrelid = leaf.oid AND attgenerated = 's'
      JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
     WHERE NOT $2
       AND EXISTS (SELECT FROM pg_depend
                     JOIN pg_proc f ON (f.tableoid, f.oid) = (refclassid, refobjid)
                     JOIN pg_language l ON l.oid = f.prolang AND l.lanname <> 'c'
                    WHERE (classid, objid) = (d.tableoid, d.oid))
)
SELECT severity, message, root::text, hint, statements FROM attempt ORDER BY root, step, name::text
