-- Who owns this database's objects and who may use them, as JSON for grant_differences.sql.
-- The operators $1 count as one role, whose canonical name is ''. $2 says whether MAINTAIN counts.
-- The provider's schemas $3 are left out, but for the grants on one that holds an extension. So are
-- the default privileges of their owners.
--
-- A privilege is listed only where it differs from what the object started with, so the order of
-- an ACL plays no part, nor whether it is spelt out.
WITH stored(class, oid, namespace, kind, name, owner, acl, code) AS (
    SELECT tableoid, oid, relnamespace, CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END,
           oid::regclass::text, relowner, relacl, CASE relkind WHEN 'S' THEN 's' ELSE 'r' END
      FROM pg_class WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND relpersistence <> 't'
    UNION ALL
    SELECT tableoid, oid, pronamespace, 'ROUTINE', oid::regprocedure::text, proowner, proacl, 'f'
      FROM pg_proc p
     WHERE (oid >= 16384 OR proacl IS NOT NULL)
       AND NOT EXISTS (SELECT FROM pg_depend
                        WHERE (classid, objid, deptype) = (p.tableoid, p.oid, 'i'))
    UNION ALL
    SELECT tableoid, oid, typnamespace, 'TYPE', oid::regtype::text, typowner, typacl, 'T'
      FROM pg_type y
     WHERE oid >= 16384 AND NOT EXISTS (SELECT FROM pg_depend
                                         WHERE (classid, objid, deptype) = (y.tableoid, y.oid, 'i'))
    UNION ALL
    SELECT tableoid, oid, oid, 'SCHEMA', quote_ident(nspname), nspowner, nspacl, 'n'
      FROM pg_namespace
    UNION ALL
    SELECT tableoid, oid, 0, 'LANGUAGE', quote_ident(lanname), lanowner, lanacl, 'l'
      FROM pg_language WHERE lanpltrusted
    UNION ALL
    SELECT tableoid, oid, 0, 'FOREIGN DATA WRAPPER', quote_ident(fdwname), fdwowner, fdwacl, 'F'
      FROM pg_foreign_data_wrapper
    UNION ALL
    SELECT tableoid, oid, 0, 'FOREIGN SERVER', quote_ident(srvname), srvowner, srvacl, 'S'
      FROM pg_foreign_server
    UNION ALL
    SELECT tableoid, oid, 0, 'DATABASE', '', datdba, datacl, 'd'
      FROM pg_database WHERE datname = current_database()
),
-- Every database has the "common" ones, whose owner is each server's own affair.
object AS (
    SELECT s.*, CASE WHEN kind = 'DATABASE' OR (kind, name) = ('SCHEMA', 'public') THEN 'common'
                     WHEN s.oid < 16384 THEN 'system'
                     WHEN d.deptype = 'e' THEN 'extension' ELSE 'user' END AS origin,
           d.deptype IS NOT NULL OR nspname = ANY ($3::name[]) IS TRUE AS follows_another
      FROM stored s LEFT JOIN pg_namespace n ON n.oid = s.namespace
      LEFT JOIN LATERAL (SELECT deptype FROM pg_depend
                          WHERE (classid, objid, objsubid) = (s.class, s.oid, 0)
                            AND (deptype = 'e' OR kind = 'SEQUENCE' AND refobjsubid > 0)
                          ORDER BY deptype <> 'e' LIMIT 1) AS d ON true
     WHERE coalesce(nspname, '') !~ '^(shardring$|information_schema$|pg_(toast|temp))'
       AND (coalesce(nspname, '') <> ALL ($3)
            OR kind = 'SCHEMA' AND s.oid IN (SELECT extnamespace FROM pg_extension))
),
list(kind, name, origin, owner, columns, acl, start) AS (
    SELECT kind, name, origin, owner, '', coalesce(acl, usual),
           CASE WHEN origin <> 'common' THEN coalesce(i.initprivs, usual) END
      FROM object o
      LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.class, o.oid, 0),
           acldefault(code::"char", owner) AS usual
     WHERE acl IS NOT NULL AND acl IS DISTINCT FROM i.initprivs OR origin = 'common'
    UNION ALL
    SELECT kind, name, origin, owner, format(' (%I)', attname), attacl, i.initprivs
      FROM object o JOIN pg_attribute a ON kind = 'TABLE' AND attrelid = o.oid AND NOT attisdropped
      LEFT JOIN pg_init_privs i ON (i.classoid, i.objoid, i.objsubid) = (o.class, o.oid, attnum)
     WHERE attacl IS NOT NULL AND attacl IS DISTINCT FROM i.initprivs
    UNION ALL
    SELECT CASE defaclobjtype WHEN 'r' THEN 'TABLES' WHEN 'S' THEN 'SEQUENCES'
                              WHEN 'f' THEN 'ROUTINES' WHEN 'T' THEN 'TYPES'
                              WHEN 'n' THEN 'SCHEMAS' ELSE 'LARGE OBJECTS' END,
           coalesce(quote_ident(nspname), ''), 'default', defaclrole, '', defaclacl,
           CASE WHEN defaclnamespace = 0
                THEN acldefault(translate(defaclobjtype::text, 'S', 's')::"char", defaclrole) END
      FROM pg_default_acl LEFT JOIN pg_namespace n ON n.oid = defaclnamespace
     WHERE coalesce(nspname, '') <> ALL ($3 || 'shardring'::name)
       AND defaclrole NOT IN (SELECT nspowner FROM pg_namespace
                               WHERE nspname = ANY ($3) AND NOT pg_has_role(nspowner, 'MEMBER'))
),
entry AS (
    SELECT l.kind, l.name, l.origin, l.owner, e.grantee, e.privilege_type || columns AS privilege,
           option, bool_or(held) AS held,
           max(e.grantor) FILTER (WHERE held AND e.grantor <> l.owner) AS grantor,
           bool_or(CASE WHEN l.origin = 'common'
                        THEN l.acl @> makeaclitem(0, l.owner, e.privilege_type, false) END
           ) AS is_public
      FROM list l, LATERAL (VALUES (true, acl), (false, start)) AS side(held, items),
           aclexplode(CASE WHEN cardinality(items) > 0 THEN items END) AS e,
           (VALUES (false), (true)) AS options(option)
     WHERE ($2 OR e.privilege_type <> 'MAINTAIN')
       AND (NOT option OR e.is_grantable AND e.grantee <> l.owner)
     GROUP BY 1, 2, 3, 4, 5, 6, 7 HAVING bool_or(held) <> bool_or(NOT held)
),
role(oid, name, canonical, is_administrator) AS (
    SELECT r.oid, quote_ident(r.rolname),
           CASE WHEN meant.rolname = ANY ($1::name[]) THEN '' ELSE quote_ident(meant.rolname) END,
           meant.rolname = ANY ($1::name[]) OR meant.rolsuper
      FROM pg_roles r JOIN pg_database d ON d.datname = current_database()
      JOIN pg_roles meant
        ON meant.oid = CASE r.rolname WHEN 'pg_database_owner' THEN d.datdba ELSE r.oid END
    UNION ALL
    SELECT 0, 'PUBLIC', 'PUBLIC', false
)
SELECT json_build_object(
    'objects', (SELECT json_agg(json_build_object(
                           'kind', kind, 'name', o.name, 'owner', r.name,
                           'canonical', CASE WHEN origin = 'user' AND NOT follows_another
                                             THEN canonical END))
                  FROM object o JOIN role r ON r.oid = o.owner),
    'grants', (SELECT json_agg(json_build_object(
                          'kind', kind, 'name', e.name, 'origin', origin, 'privilege', privilege,
                          'option', option, 'held', held, 'owner', o.name,
                          'owner_canonical', CASE WHEN origin = 'default'
                                                  THEN o.canonical ELSE '' END,
                          'role', r.name, 'grantor', g.name, 'is_owner', grantee = owner,
                          'canonical', CASE WHEN grantee = owner AND origin <> 'common' THEN 'OWNER'
                                            ELSE r.canonical END,
                          'optional', origin = 'common'
                                      AND (r.is_administrator OR grantee = owner
                                           AND (is_public OR privilege = 'CREATE'))))
                 FROM entry e JOIN role r ON r.oid = grantee JOIN role o ON o.oid = owner
                 LEFT JOIN role g ON g.oid = grantor));
