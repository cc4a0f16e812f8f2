-- From the last column of schema/provision/objects.sql in $1: pg_dump's further arguments for the
-- gateway, in the same form, and the schemas of the equality operators.
SELECT json_build_object('exclusions', '{--no-owner}' || ARRAY(
           SELECT '--exclude-table=' || json_array_elements_text($1::json -> 'unreadable')
           UNION ALL
           SELECT '--exclude-schema=' || quote_ident(nspname) FROM pg_namespace
            WHERE NOT has_schema_privilege(oid, 'USAGE') AND nspname !~ '^pg_')),
       $1::json ->> 'equality_path'
