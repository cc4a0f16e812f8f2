-- From the last column of schema/provision/objects.sql in $1: pg_dump's further arguments for the
-- gateway, in the same form, and the schemas of the equality operators.
SELECT json_build_object('exclusions', '{--no-owner}' || ARRAY(
           SELECT '--exclude-table=' || json_array_elements_text($1::json -> 'unreadable'))),
       $1::json ->> 'equality_path'
