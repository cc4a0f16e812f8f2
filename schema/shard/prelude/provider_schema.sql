-- The schemas that a provider keeps in each of its databases, such as "auth". This role cannot act
-- as their owner, and they hold no registered table and none of its own. It may be a member of some
-- of the provider's roles, but then not of all.
provider_schema AS (
    SELECT n.oid, n.nspname
      FROM pg_namespace n LEFT JOIN pg_class c ON c.relnamespace = n.oid
     WHERE n.nspname !~ '^(pg_|information_schema$|public$|shardring$)'
       AND NOT pg_has_role(n.nspowner, 'MEMBER')
     GROUP BY n.oid, n.nspname
    HAVING bool_or(pg_get_userbyid(c.relowner) = current_user
                   OR c.oid IN (SELECT oid FROM registered)) IS NOT TRUE
       AND bool_and(pg_has_role(c.relowner, 'MEMBER')) IS NOT TRUE
)
