/* Noting the ids that a file gives to columns with a sequence, and taking it past them. */
#include "migrations/load/internal.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "migrations/provision/taken_ids.h"
#include "schema/sql.h"

/* One column's ids in the range of one sequence on one shard. */
struct loaded_ids {
    struct loaded_ids *next;
    struct taken_ids *taken; /* which other columns with that sequence share */
    enum {
        SPELLED_AS_NUMBER,
        SPELLED_AS_LAST_DIGITS, /* as in INV-2024-000123 */
        SPELLED_OTHERWISE
    } spelling;
    bool must_differ;
    bool any; /* also among those that the sequence has given: a session may have them cached */
};

/* In any way that the server reads an integer, or else as it reads a fraction: 1e3, 12.0. */
static bool read_number(const char *text, int64_t *id)
{
    static const char prefixes[] = "xob";
    static const int bases[] = {16, 8, 2};
    char digits[80], *end = digits;
    int base = 10;

    for (const char *from = text; *from && end < digits + sizeof digits - 1; from++) {
        const char *prefix = strchr(prefixes, tolower((unsigned char)*from));

        if (prefix && base == 10 && end > digits && end[-1] == '0')
            base = bases[prefix - prefixes];
        else if (*from != '_' && !isspace((unsigned char)*from))
            *end++ = *from;
    }
    *end = '\0';
    *id = strtoll(digits, &end, base);
    if (!*end || base != 10)
        return end > digits;

    const long double fraction = strtold(digits, &end);
    if (*end || !(fraction > -0x1p63L && fraction < 0x1p63L - 1))
        return false;
    *id = (int64_t)(fraction + (fraction < 0 ? -0.5L : 0.5L));
    return true;
}

static bool read_last_digits(const char *text, const struct sequence *sequence, int64_t *id)
{
    const char *at = text + strlen(text);

    while (at > text && !isdigit((unsigned char)at[-1]))
        at--;
    while (at > text && isdigit((unsigned char)at[-1]))
        at--;
    *id = sequence->sign * strtoll(at, NULL, 10);
    return isdigit((unsigned char)*at);
}

/* Tries the default with a shard's first id, and its last or, if that is no choice, an early one.
 */
static bool ends_in_its_id(const struct sequences *shard, const struct sequence *sequence,
                           const char *formula)
{
    enum { EARLY_ID = 99 };
    const int64_t last =
        sequence_is_type_limit(sequence->range.last) ? EARLY_ID : sequence_end(sequence);
    const int64_t ids[] = {sequence_actual(sequence, sequence->start),
                           sequence_actual(sequence, last)};
    struct session *session = shard->session;
    bool agrees = session_runf(session, NULL,
                               "BEGIN READ ONLY; SELECT (%s)::text"
                               "  FROM unnest('{%" PRId64 ",%" PRId64 "}'::int8[]) AS shardring_id",
                               formula, ids[0], ids[1]);

    for (int i = 0; agrees && i < 2; i++) {
        int64_t id;

        agrees = read_last_digits(PQgetvalue(session->result, i, 0), sequence, &id) && id == ids[i];
    }
    session_rollback(session);
    return agrees;
}

static struct taken_ids *taken_of(struct arena *arena, struct taken_ids **list,
                                  struct sequences *shard, struct sequence *sequence)
{
    for (struct taken_ids *taken = *list; taken; taken = taken->next)
        if (taken->sequence == sequence)
            return taken;
    return taken_ids_new(arena, list, shard, sequence, sequence_unused(sequence));
}

static void watch_column(struct load *load, struct load_column *column, struct sequences *all,
                         const PGresult *holders, int row, struct taken_ids **list)
{
    for (struct sequences *shard = all; shard < all + load->map->shard_count; shard++) {
        struct sequence *sequence =
            sequences_find(shard, PQgetvalue(holders, row, HOLDER_SEQUENCE));

        if (!sequence)
            continue;

        struct loaded_ids *ids = arena_array(load->write.arena, 1, sizeof *ids);
        *ids = (struct loaded_ids){column->ids, taken_of(load->write.arena, list, shard, sequence),
                                   .must_differ = result_bool(holders, row, HOLDER_MUST_DIFFER)};
        if (!PQgetisnull(holders, row, HOLDER_FORMULA))
            ids->spelling =
                ends_in_its_id(shard, sequence, PQgetvalue(holders, row, HOLDER_FORMULA))
                    ? SPELLED_AS_LAST_DIGITS
                    : SPELLED_OTHERWISE;
        column->ids = ids;
    }
}

bool loaded_ids_prepare(struct load *load, shardring_error **error)
{
    struct cluster *cluster = load->write.cluster;
    const PGresult *holders = sequences_inspect(cluster_any(cluster, error), load->write.arena,
                                                load->map, sql_provision_id_holders, NULL, error);
    struct sequences *all = NULL;
    struct taken_ids *list = NULL;

    for (int row = 0; row < PQntuples(holders); row++) {
        if (result_integer(holders, row, HOLDER_TABLE_ID) != load->table->id ||
            !result_bool(holders, row, HOLDER_IS_FILLED))
            continue;
        if (!all && !(all = sequences_read_all(cluster, load->write.arena, error)))
            return false;
        for (size_t i = 0; i < load->column_count; i++)
            if (strcmp(load->columns[i].name, PQgetvalue(holders, row, HOLDER_NAME)) == 0)
                watch_column(load, &load->columns[i], all, holders, row, &list);
    }
    return holders != NULL;
}

bool loaded_ids_allow(const struct load_column *column, shardring_error **error)
{
    for (const struct loaded_ids *ids = column->ids; ids; ids = ids->next) {
        if (ids->spelling != SPELLED_OTHERWISE || !ids->must_differ)
            continue;
        fail(error, SHARDRING_MISUSE, "cannot tell which ids of %s the values of \"%s\" stand for",
             ids->taken->sequence->name, column->name);
        error_detail(error, "The column's default could give the same values again.");
        return error_hint(error, "Leave the column out. Or drop its default with `shardctl ddl`, "
                                 "load the file, and give it a default that cannot repeat them.");
    }
    return true;
}

void loaded_ids_note(const struct load_column *column, const char *value)
{
    int64_t number;
    const bool is_number = read_number(value, &number);

    for (struct loaded_ids *ids = column->ids; ids; ids = ids->next) {
        const struct sequence *sequence = ids->taken->sequence;
        int64_t id = number;

        if (ids->spelling == SPELLED_AS_NUMBER
                ? !is_number
                : ids->spelling == SPELLED_OTHERWISE || !read_last_digits(value, sequence, &id))
            continue;
        id = sequence_actual(sequence, id);
        ids->any |= sequence_touches(sequence, (struct id_range){id, id});
        taken_ids_add(ids->taken, id);
    }
}

bool loaded_ids_avoid(const struct load *load, shardring_error **error)
{
    for (size_t i = 0; i < load->column_count; i++)
        for (const struct loaded_ids *ids = load->columns[i].ids; ids; ids = ids->next)
            if (ids->any && !taken_ids_avoid(load->write.cluster, ids->taken, error))
                return false;
    return true;
}
