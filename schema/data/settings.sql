-- The settings that decide what a name or a value means, and over them those in the object $1.
SELECT jsonb_object_agg(name, reset_val) || $1::jsonb FROM pg_settings
 WHERE name IN ('search_path', 'TimeZone', 'DateStyle', 'IntervalStyle')
