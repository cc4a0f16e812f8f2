-- Each extension's version, and whether that is the one which this server installs. With $1, also
-- those that it would install. plpgsql is left out, so that most databases read no control file.
SELECT name, coalesce(installed_version, default_version),
       coalesce(installed_version, default_version) = default_version
  FROM pg_available_extensions
 WHERE name <> 'plpgsql' AND (installed_version IS NOT NULL OR $1)
   AND ($1 OR EXISTS (SELECT FROM pg_extension WHERE extname <> 'plpgsql'))
