-- Takes out of the gateway's database all that shardctl has made as its owner, and nothing else.
SET LOCAL client_min_messages = warning;
DO $$
DECLARE
    others  CONSTANT jsonb := (SELECT jsonb_agg(o) FROM shardring.objects() AS o, shardring.built
                                WHERE object <> ALL (made));
    setting record;
    lost    text;
BEGIN
    FOR setting IN SELECT s.* FROM shardring.built, jsonb_array_elements(settings) AS noted,
                                   jsonb_to_record(noted) AS s(role name, entry text)
                    WHERE shardring.settings() @> jsonb_build_array(noted) LOOP
        EXECUTE format('ALTER %s DATABASE %I RESET %I',
                       'ROLE ' || quote_ident(setting.role) || ' IN', current_database(),
                       split_part(setting.entry, '=', 1));
    END LOOP;

    CALL shardring.drop_schema();
    CALL shardring.detach_others('[]');
    DROP SERVER IF EXISTS shardring CASCADE;
    DROP SCHEMA shardring CASCADE;

    lost := (SELECT string_agg(object, E'\n')
               FROM jsonb_to_recordset(others) AS o(class oid, id oid, object text)
              WHERE pg_describe_object(class, id, 0) IS NULL);
    IF lost IS NOT NULL THEN
        RAISE dependent_objects_still_exist
        USING MESSAGE = 'objects that were made in the gateway depend on shardring''s',
              DETAIL = lost, HINT = 'Drop them there.';
    END IF;
END $$
