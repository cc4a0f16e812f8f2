-- How this database's owners and grants differ from a model's. $1 is the model's result of
-- schema/provision/grants.sql, and $2 this database's own. $3 is the operator here, and $4 says
-- whether the model's schema is yet to be cloned. The columns are those of
-- migrations/provision/grants.c.
WITH side(is_model, facts) AS (VALUES (true, $1::json), (false, $2::json)),
object AS (
    SELECT is_model, o.*
      FROM side, json_to_recordset(facts -> 'objects')
                 AS o(kind text, name text, owner text, canonical text)
),
pair AS (
    SELECT kind, name, own.owner, own.canonical, model.canonical AS model_canonical
      FROM object own JOIN object model USING (kind, name) WHERE model.is_model AND NOT own.is_model
),
entry AS (
    SELECT *, bool_or(is_model) OVER same AND bool_or(NOT is_model) OVER same AS agreed
      FROM side, json_to_recordset((facts ->> 'grants')::json)
                 AS e(kind text, name text, origin text, privilege text, option bool, held bool,
                      owner text, owner_canonical text, role text, canonical text, grantor text,
                      is_owner bool, optional bool)
    WINDOW same AS (PARTITION BY kind, name, owner_canonical, privilege, option, held, canonical)
),
-- The model's roles are named as they are here.
difference AS (
    SELECT e.kind, e.name, origin, privilege, option, is_model = held AS is_lacking, here.owner,
           CASE WHEN NOT is_model THEN role WHEN e.canonical = 'OWNER' THEN here.owner
                WHEN e.canonical = '' THEN quote_ident($3) ELSE e.canonical END AS role,
           CASE WHEN NOT is_model THEN grantor END AS grantor
      FROM entry e LEFT JOIN pair p USING (kind, name),
           LATERAL (SELECT CASE WHEN origin = 'default' AND is_model AND owner_canonical = ''
                                THEN quote_ident($3) ELSE coalesce(p.owner, e.owner) END
                   ) AS here(owner)
     WHERE NOT agreed AND NOT optional
       AND CASE origin
           WHEN 'default' THEN e.name = '' OR $4 AND is_model
                               OR e.name IN (SELECT name FROM pair WHERE kind = 'SCHEMA')
           WHEN 'extension' THEN p.name IS NOT NULL OR $4 AND is_model
           -- Providers differ in these, and only a superuser could make them agree.
           WHEN 'system' THEN current_setting('is_superuser')::bool
                              AND (p.name IS NOT NULL
                                   OR kind = 'ROUTINE' AND to_regprocedure(e.name) IS NOT NULL)
           WHEN 'common' THEN p.name IS NOT NULL
                              AND NOT (is_owner AND to_regrole(nullif(e.canonical, '')) IS NULL)
           ELSE p.name IS NOT NULL END
),
grouped AS (
    SELECT origin, option, is_lacking, owner, role, grantor,
           string_agg(DISTINCT privilege, ', ') AS privileges,
           CASE WHEN origin = 'default' THEN kind
                WHEN kind = 'DATABASE' THEN format('DATABASE %I', current_database())
                ELSE kind || ' ' || name END AS target,
           CASE WHEN origin = 'default'
                THEN format('FOR ROLE %s%s', owner, ' IN SCHEMA ' || nullif(name, '')) END AS scope,
           origin = 'common' AND is_lacking AS is_early
      FROM difference GROUP BY kind, name, origin, option, is_lacking, owner, role, grantor
),
line(rank, is_lacking, text, fix, settable, is_common, is_early) AS (
    SELECT 1, false,
           format('%s owns %s %s', owner, kind, name),
           format('ALTER %s %s OWNER TO %s;', replace(kind, 'FOREIGN SERVER', 'SERVER'), name,
                  coalesce(nullif(model_canonical, ''), quote_ident($3))), false, false, false
      FROM pair WHERE canonical <> model_canonical
    UNION ALL
    -- A grant that was passed on goes first, while its grantor can still revoke it.
    SELECT CASE WHEN is_lacking THEN 4 WHEN grantor IS NULL THEN 3 ELSE 2 END, is_lacking,
           format('%s has %s%s on %s%s', role, CASE WHEN option THEN 'the grant option for ' END,
                  privileges, target, ', by default ' || scope),
           concat('SET ROLE ' || grantor || '; ', 'ALTER DEFAULT PRIVILEGES ' || scope || ' ',
                  CASE WHEN is_lacking
                       THEN format('GRANT %s ON %s TO %s%s;', privileges, target, role,
                                   CASE WHEN option THEN ' WITH GRANT OPTION' END)
                       ELSE format('REVOKE %s%s ON %s FROM %s CASCADE;',
                                   CASE WHEN option THEN 'GRANT OPTION FOR ' END, privileges,
                                   target, role) END,
                  CASE WHEN grantor IS NOT NULL THEN ' RESET ROLE;' END),
           -- schema/check/new_shard.sql reports a role that is missing.
           pg_has_role(to_regrole(coalesce(grantor, owner)), 'USAGE') IS NOT FALSE,
           origin IN ('common', 'default', 'system'), is_early
      FROM grouped
)
SELECT is_lacking, text, fix, settable, is_common, is_early FROM line ORDER BY rank, text;
