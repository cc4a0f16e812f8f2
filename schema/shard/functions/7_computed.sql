-- No statement can write a stored generated column, so a move's target computes it again. This
-- compares the hashes of what it has computed with those of the source's values.
CREATE OR REPLACE FUNCTION shardring.assert_computed(here int8[], there int8[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF here <> there THEN
        RAISE data_corrupted
        USING MESSAGE = 'a generated column computes another value than the source has',
              HINT = 'Its function may read a table or a setting. Mend that, or make it a plain '
                     'column on every shard: ALTER TABLE ... ALTER ... DROP EXPRESSION';
    END IF;
END $$;
CALL shardring.permit('shardring.assert_computed(int8[], int8[])', 'CURRENT_USER');
