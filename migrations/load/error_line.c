/* Finding the line of the row that a server has refused, by reading the file again. */
#include "migrations/load/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The server names a row either by its place among those that it got, or by some of its values. */
struct search {
    const struct load *load;
    uint32_t shard;
    int64_t place;      /* or 0 */
    const char *names;  /* "a, b)=(1, 2)..." */
    const char *values; /* "1, 2)..." */
    int64_t line;
};

/* The context ends "COPY table, line 7, column c: ...", in the server's language. */
static int64_t place_in_context(const struct load *load, const char *context)
{
    const char *opening = format(load->write.arena, "COPY %s,", load->bare_name);
    const char *rest = context ? strstr(context, opening) : NULL;

    if (!rest)
        return 0;
    rest += strlen(opening);
    return strtoll(rest + strcspn(rest, "0123456789"), NULL, 10);
}

/* Passes `item` and the ", " or ")" after it. NULL if the list goes on otherwise. */
static const char *past_item(const char *list, const char *item)
{
    const size_t length = strlen(item);

    if (strncmp(list, item, length) != 0)
        return NULL;
    if (list[length] == ')')
        return list + length;
    return strncmp(list + length, ", ", 2) == 0 ? list + length + 2 : NULL;
}

static bool has_values(const struct search *search, const struct record *row)
{
    const char *names = search->names, *values = search->values;

    while (values && *names != ')') {
        const char *next = NULL;
        size_t field = 0;

        for (; !next && field < row->count; field++) {
            next = past_item(names, search->load->fields[field]->name);
            if (!next)
                next = past_item(names, search->load->fields[field]->quoted);
        }
        if (!next)
            return false;
        names = next;
        values = past_item(values, record_text(row, field - 1));
    }
    return values != NULL;
}

/* Fails to stop the reading. */
static bool look_at(void *context, const struct record *row, uint32_t shard,
                    shardring_error **error)
{
    struct search *search = context;

    (void)error;
    if (shard != search->shard || !(search->names ? has_values(search, row) : --search->place == 0))
        return true;
    search->line = row->line;
    return false;
}

void error_line_add(struct load *load, uint32_t shard, const PGresult *failure,
                    shardring_error **error)
{
    const char *context = PQresultErrorField(failure, PG_DIAG_CONTEXT);
    const char *detail = PQresultErrorField(failure, PG_DIAG_MESSAGE_DETAIL);
    struct search search = {load, shard, .place = place_in_context(load, context)};

    /* Foreign keys and deferred constraints are checked after the last row: "Key (a)=(1) ...". */
    if (search.place == 0 && detail && strstr(detail, ")=(") && strchr(detail, '(')) {
        search.names = strchr(detail, '(') + 1;
        search.values = strstr(detail, ")=(") + 3;
    }
    if ((search.place || search.names) && !scan_rows(load, look_at, &search, NULL) && search.line)
        error_context(error, "line %" PRId64, search.line);
    if (context && !detail && strstr(context, ", column "))
        error_detail(error, "In%s", strstr(context, ", column ") + 1);
}
