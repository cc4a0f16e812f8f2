-- The statement that takes the rows of table $2 that meet the condition $3, if there are any, out
-- into the table shardring.$1.
SELECT format('DO %L', format($$
    DECLARE
        taken int8;
    BEGIN
        IF EXISTS (SELECT FROM %2$s t WHERE %3$s) THEN
            CREATE TABLE shardring.%1$I AS
                WITH gone AS (DELETE FROM %2$s t WHERE %3$s RETURNING t.*) SELECT * FROM gone;
            GET DIAGNOSTICS taken = ROW_COUNT;
            CALL shardring.seal('shardring.%1$I', 'CURRENT_USER');
            EXECUTE format('COMMENT ON TABLE shardring.%1$I IS %%L', taken || ' rows of ' || %2$L);
        END IF;
    END $$, $1::text, $2::text, $3::text));
