-- Stores what the query of contents.sql gave, which is in the setting shardring.script. The setting
-- shardring.facts says whether the schema has just been cloned. No rollback undoes setval, so the
-- positions of sequences are only noted, for set_positions.sql.
--
-- No row is deleted. In a schema that was there before, a row with the same key stays as it is.
DO $$
DECLARE
    facts    jsonb := current_setting('shardring.facts');
    relation record;
    lacking  jsonb;
    conflict text;
    noted    jsonb := '{}';
BEGIN
    FOR relation IN
        SELECT i.*, c.oid, s.seqmin, s.seqmax
          FROM jsonb_to_recordset(current_setting('shardring.script')::jsonb)
               AS i(name text, position int8, hidden_by text, columns text, texts text, casts text,
                    rows jsonb)
          JOIN pg_namespace n ON n.nspname = (parse_ident(i.name))[1]::name
          JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = (parse_ident(i.name))[2]::name
          LEFT JOIN pg_sequence s ON s.seqrelid = c.oid
    LOOP
        -- No grant helps against a policy, so there the user's own copy counts.
        IF relation.hidden_by = 'grants'
           OR relation.hidden_by = 'policy' AND pg_relation_size(relation.oid) = 0 THEN
            RAISE insufficient_privilege
                USING MESSAGE = format('role %I may not read them all on the existing shards',
                                       current_user);
        ELSIF relation.position BETWEEN relation.seqmin AND relation.seqmax THEN
            CONTINUE WHEN pg_sequence_last_value(relation.oid) IS NOT NULL;
            noted := noted || jsonb_build_object(relation.oid, relation.position);
            IF NOT has_sequence_privilege(relation.oid, 'UPDATE') THEN
                RAISE insufficient_privilege
                    USING MESSAGE = 'permission denied to set the sequence';
            END IF;
        ELSIF relation.rows IS NOT NULL THEN
            EXECUTE format('SELECT jsonb_agg(item) FROM (SELECT jsonb_array_elements($1) '
                           'EXCEPT ALL SELECT to_jsonb(ARRAY[%s]) FROM ONLY %s) AS items(item)',
                           relation.texts, relation.name)
               INTO lacking USING relation.rows;
            CONTINUE WHEN lacking IS NULL;
            SELECT format('ON CONSTRAINT %I DO UPDATE SET (%s) = ROW(%s)', conname,
                          string_agg(quote_ident(attname), ', '),
                          string_agg('excluded.' || quote_ident(attname), ', '))
              INTO conflict
              FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid
             WHERE conrelid = relation.oid AND contype = 'p' AND (facts -> 'is_cloned')::bool
               AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND attidentity <> 'a'
             GROUP BY conname;
            EXECUTE format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s '
                           'FROM jsonb_array_elements($1) AS item ON CONFLICT %s', relation.name,
                           relation.columns, relation.casts, coalesce(conflict, 'DO NOTHING'))
              USING lacking;
        END IF;
    END LOOP;
    PERFORM set_config('shardring.positions', noted::text, true);
EXCEPTION WHEN OTHERS THEN
    RAISE 'cannot copy the contents of %: %', relation.name, SQLERRM USING ERRCODE = SQLSTATE,
        DETAIL = 'They belong to the schema, and no dump of it has them.',
        HINT = CASE WHEN SQLSTATE = '42501'
                    THEN format('On the new shard and the others, once it exists there: '
                                'GRANT SELECT, %sUPDATE ON %s TO %I; or copy them yourself.',
                                CASE WHEN relation.position IS NULL THEN 'INSERT, ' END,
                                relation.name, current_user)
                    ELSE 'Give the new shard the same version of its extension.' END;
END $$
