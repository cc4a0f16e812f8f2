-- For the rest of the transaction, the settings that the application's own REFRESH would have.
SET LOCAL TimeZone TO DEFAULT; SET LOCAL DateStyle TO DEFAULT; SET LOCAL IntervalStyle TO DEFAULT;
SET LOCAL extra_float_digits TO DEFAULT; SET LOCAL bytea_output TO DEFAULT;
SET LOCAL lc_monetary TO DEFAULT; SET LOCAL row_security TO DEFAULT;
SET LOCAL search_path TO DEFAULT;
