-- Run on a shard, on the user's search path: the settings that decide how a query is read, and how
-- its rows are written, as JSON. The path is spelt out, since "$user" may be another in the gateway.
SELECT pg_catalog.json_object_agg(name, CASE WHEN name OPERATOR(pg_catalog.=) 'search_path'
           THEN (SELECT pg_catalog.concat(pg_catalog.string_agg(pg_catalog.quote_ident(schema), ','))
                   FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) AS schema)
           ELSE pg_catalog.current_setting(name) END)
  FROM pg_catalog.unnest('{search_path, TimeZone, timezone_abbreviations, DateStyle, IntervalStyle,
                           lc_monetary, lc_numeric, lc_time, extra_float_digits, bytea_output,
                           xmlbinary, xmloption, default_text_search_config, array_nulls,
                           standard_conforming_strings, transform_null_equals}'::pg_catalog.text[])
       AS name
