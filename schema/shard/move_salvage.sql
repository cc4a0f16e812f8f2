-- The statement that puts the rows of table $2 that meet the condition $3, if there are any, into
-- the table shardring.$1. They leave their own table if $5 is true. $4 says what rows they are.
SELECT format('DO %L', format($$
    DECLARE
        taken int8;
    BEGIN
        CREATE TABLE shardring.%1$I (LIKE %2$s);
        ALTER TABLE shardring.%1$I REPLICA IDENTITY FULL;
        WITH found AS (%3$s) INSERT INTO shardring.%1$I SELECT * FROM found;
        GET DIAGNOSTICS taken = ROW_COUNT;
        IF taken = 0 THEN
            DROP TABLE shardring.%1$I;
        ELSE
            CALL shardring.seal('shardring.%1$I', 'CURRENT_USER');
            EXECUTE format('COMMENT ON TABLE shardring.%1$I IS %%L',
                           taken || CASE taken WHEN 1 THEN ' row' ELSE ' rows' END || %4$L);
        END IF;
    END $$, $1::text, $2::text,
    format(CASE WHEN $5::bool THEN 'DELETE FROM %s t WHERE %s RETURNING t.*'
                ELSE 'SELECT t.* FROM %s t WHERE %s' END, $2::text, $3::text),
    format(' of %s %s', $2::text, $4::text)));
