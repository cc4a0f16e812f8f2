-- This shard's operator; the array $2 with that name added; and the roles whose attributes matter
-- here: those that own something or are named in a grant or a policy, and their plain members.
-- Then the array $3 with the provider's schemas added, unless the other shard uses them, as $4
-- says; and last, those that this one uses.
WITH RECURSIVE operator(name) AS (
    SELECT coalesce((SELECT pg_get_userbyid(nspowner) FROM pg_namespace
                      WHERE nspname = 'shardring'), current_user)
),
named(oid) AS (
    SELECT refobjid FROM pg_shdepend JOIN pg_database d ON d.oid = dbid
     WHERE d.datname = current_database() AND refclassid = 'pg_authid'::regclass
       AND CASE WHEN NOT EXISTS (TABLE provider_schema) THEN true
                ELSE (SELECT coalesce(schema, name, '') FROM pg_identify_object(classid, objid, 0))
                     NOT IN (SELECT quote_ident(nspname) FROM provider_schema) END
    UNION
    SELECT r.oid FROM named JOIN pg_auth_members m ON m.roleid = named.oid
      JOIN pg_roles r ON r.oid = m.member AND NOT r.rolsuper AND NOT r.rolcreaterole
     WHERE NOT pg_has_role((TABLE operator), named.oid, 'MEMBER')
)
SELECT name, $2::name[] || name AS operators, ARRAY(SELECT pg_get_userbyid(oid) FROM named),
       $3::name[] || ARRAY(SELECT nspname FROM provider_schema WHERE nspname <> ALL ($4::name[])),
       ARRAY(SELECT nspname FROM pg_namespace WHERE oid IN (SELECT relnamespace FROM pg_class)
             EXCEPT SELECT nspname FROM provider_schema)
  FROM operator
