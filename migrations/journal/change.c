/* Making a change in memory, and asking about it. */
#include "migrations/journal/change.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Valid until the next call. */
static const char *time_now(struct change *change)
{
    const time_t now = time(NULL);
    struct tm parts;

    strftime(change->clock, sizeof change->clock, "%FT%TZ", gmtime_r(&now, &parts));
    return change->clock;
}

struct change *change_new(enum change_kind kind, const struct change *previous, const char *command,
                          const struct map *target)
{
    struct change *change = must(malloc(sizeof *change));
    const struct passwd *user = getpwuid(geteuid());
    char host[256] = "";

    gethostname(host, sizeof host - 1);
    *change = (struct change){.id = change_id(previous) + 1, .kind = kind, .has_plan = true};
    change->command = format(&change->arena, "%s", command);
    change->operator_name = format(&change->arena, "%s@%s", user ? user->pw_name : "?", host);
    change->started = format(&change->arena, "%s", time_now(change));
    change->target = must(map_copy(target));
    change->entry = json_object();
    change->plan = json_object();
    return change;
}

void change_free(struct change *change)
{
    if (!change)
        return;
    for (size_t i = 0; i < change->move_count; i++)
        ranges_free(&change->moves[i].ranges);
    map_free(change->target);
    json_decref(change->entry);
    json_decref(change->plan);
    arena_free(&change->arena);
    free(change);
}

int64_t change_id(const struct change *change)
{
    return change ? change->id : 0;
}

void change_set_state(struct change *change, enum change_state state)
{
    change->state = state;
    if (!change_is_open(change))
        change->ended = format(&change->arena, "%s", time_now(change));
}

void change_stamp(struct change *change)
{
    change->serial++;
    change->noted = time_now(change);
}

void change_set_error(struct change *change, const shardring_error *error, const char *cause)
{
    change->error = error ? format(&change->arena, "%s", shardring_error_message(error)) : NULL;
    change->cause = cause;
}

/* Makes room for one more item. The room doubles whenever `count` is a power of two. */
static void *grow(struct arena *arena, void *items, size_t count, size_t size)
{
    if (count & (count - 1))
        return items;

    void *larger = arena_array(arena, 2 * count, size);
    return count > 0 ? memcpy(larger, items, count * size) : larger;
}

struct change_move *change_add_move(struct change *change)
{
    change->moves = grow(&change->arena, change->moves, change->move_count, sizeof *change->moves);
    change->moves[change->move_count] =
        (struct change_move){.backlog = -1, .rows = -1, .bytes = -1};
    return &change->moves[change->move_count++];
}

void change_plan_move(struct change *change, const char *name, const char *source,
                      const char *target, const struct ranges *ranges)
{
    struct change_move *move = change_add_move(change);

    move->name = format(&change->arena, "%s", name);
    move->source = format(&change->arena, "%s", source);
    move->target = format(&change->arena, "%s", target);
    move->tokens = arena_keep(&change->arena, ranges_format(ranges));
    must_succeed(ranges_parse(&move->ranges, move->tokens));
}

double change_weight(const struct change *change, const char *shard)
{
    const struct shard *planned = map_shard(change->target, shard);

    return planned ? planned->weight : 0;
}

bool change_loses(const struct change *change, const char *shard)
{
    return name_list_find(&change->lost, shard) != NULL;
}

int64_t change_rows_moved(const struct change *change)
{
    int64_t rows = 0;

    for (size_t i = 0; i < change->move_count; i++)
        if (change->moves[i].outcome != MOVE_UNDONE && change->moves[i].rows > 0)
            rows += change->moves[i].rows;
    return rows;
}

void name_list_add(struct name_list *list, struct arena *arena, const char *name, int64_t number)
{
    list->items = grow(arena, list->items, list->count, sizeof *list->items);
    list->items[list->count++] = (struct named){format(arena, "%s", name), number};
}

const struct named *name_list_find(const struct name_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i];
    return NULL;
}
