/*
 * libFuzzer's way into each parser that shardring has of its own; $PARSER picks one. Besides what
 * the sanitizers find, a refusal must come with an error, and what is accepted must hold together.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "migrations/load/notation.h"
#include "migrations/load/records.h"
#include "migrations/meaning/judge.h"
#include "migrations/meaning/script.h"
#include "router/base/text.h"
#include "router/host/address.h"
#include "router/host/passwords.h"
#include "router/map/map_rows.h"
#include "router/map/table_names.h"
#include "router/map/token.h"
#include "router/statement/prepared.h"
#include "tools/shardctl/cli/arguments.h"
#include "tools/shardctl/command_table.h"
#include "tools/shardctl/data/sql_text.h"

struct input {
    char *text; /* a copy, with a NUL after it */
    size_t size;
    int file; /* -1 until path_of is called */
    char path[sizeof "/proc/self/fd/2147483647"];
    shardring_error *error;
};

/* A file that holds the input. Most parsers need none, and are spared its system calls. */
static const char *path_of(struct input *input)
{
    input->file = memfd_create("input", 0);
    must_succeed(write(input->file, input->text, input->size) == (ssize_t)input->size);
    snprintf(input->path, sizeof input->path, "/proc/self/fd/%d", input->file);
    return input->path;
}

/* Passes on whether the parser accepted the input, and readies the error for another call. */
static bool accepted(struct input *input, bool outcome)
{
    assert(outcome == !input->error);
    error_clear(&input->error);
    return outcome;
}

static void parse_key(struct input *input)
{
    for (uint32_t kind = SHARDRING_KEY_INT; kind <= SHARDRING_KEY_UUID; kind++) {
        shardring_key key = {0};

        if (accepted(input, key_parse(kind, input->text, input->size, &key, &input->error)))
            assert(key.kind == kind && strlen(input->text) == input->size);
    }
}

static void parse_settings(struct input *input)
{
    struct config *config = config_load(path_of(input), &input->error);

    if (accepted(input, config))
        assert(config->pool_size > 0 && config->jobs > 0 && config->max_rate >= 0 &&
               config->max_pause >= 0);
    config_free(config);
}

static void parse_address(struct input *input)
{
    struct address address = {0}, again = {0};

    if (accepted(input, address_parse(input->text, &address, &input->error)) && *address.place) {
        must_succeed(address_parse(address.place, &again, NULL));
        assert(text_equal(again.place, address.place) && !again.user && !again.secrets);
    }
    address_free(&again);
    address_free(&address);
}

static void parse_passwords(struct input *input)
{
    struct password *list = NULL;

    must_succeed(passwords_load(&list, path_of(input)) == 0);
    for (struct password *entry = list; entry; entry = entry->next)
        assert(entry->secrets && passwords_find(list, entry->shard) == entry);
    passwords_free(list);
}

static void parse_ranges(struct input *input)
{
    struct ranges ranges = {0};

    if (ranges_parse(&ranges, input->text))
        for (size_t i = 0; i < ranges.count; i++)
            assert(ranges.items[i].first <= ranges.items[i].last &&
                   (i == 0 || ranges.items[i].first > (uint64_t)ranges.items[i - 1].last + 1));
    ranges_free(&ranges);
}

/* A line is a row, "|" parts its fields, and those that it lacks are NULL. */
static void parse_map(struct input *input)
{
    struct map *map = must(map_new());
    bool ok = true;

    for (char *rest = input->text, *line; ok && (line = strsep(&rest, "\n")) && *line;) {
        const char *row[MAP_ROW_WIDTH];

        for (size_t i = 0; i < LENGTH(row); i++)
            row[i] = strsep(&line, "|");
        ok = map_read_row(map, row, &input->error);
    }
    if (accepted(input, ok && map_read_end(map, &input->error)) && map->ring)
        for (size_t i = 0; i < map->ring->count; i++)
            assert(ring_lookup(map->ring, map->ring->vnodes[i].token) ==
                       map->ring->vnodes[i].shard &&
                   map->ring->vnodes[i].shard < map->shard_count);
    map_free(map);
}

/* The first line is looked up among the others. */
static void parse_table_name(struct input *input)
{
    struct map *map = must(map_new());
    char *rest = input->text;
    const char *name = strsep(&rest, "\n");

    for (const char *line; (line = strsep(&rest, "\n"));)
        must_succeed(map_add_table(map, 0, line, TABLE_LOCAL, NULL, 0));
    if (!accepted(input, table_named(map, name, &input->error)))
        assert(!map_table(map, name));
    map_free(map);
}

/* The library and shardctl must agree on whether there is a statement at all. */
static void parse_sql(struct input *input)
{
    assert((statement_kind(input->text) == STATEMENT_EMPTY) ==
           (sql_text_read(input->text).purpose == SQL_NOTHING));
    json_decref(script_steps(input->text));
}

/* The facts name no table, so that the judge may pass only what is whole. */
static void parse_tree(struct input *input)
{
    SCOPED_ARENA arena = {0};
    struct judge judge = {.arena = &arena};
    json_auto_t *facts = json_pack("{so}", "tree", json_any_string(input->text));

    judge_statement(&judge, facts);
    assert(judge.doubt || judge.is_whole);
}

static bool check_record(void *last_line, struct record *record, shardring_error **error)
{
    (void)error;
    assert(record->line > *(int64_t *)last_line && record->count > 0);
    *(int64_t *)last_line = record->line;
    for (size_t i = 0; i < record->count; i++) {
        /* An array of rows of ranges of some simple type; the line chooses where to start. */
        struct notation nest[] = {{CONTENT_ARRAY, .members = &nest[1], .member_count = 1},
                                  {CONTENT_ROW, .members = &nest[2], .member_count = 2},
                                  {CONTENT_RANGE, .members = &nest[3], .member_count = 1},
                                  {(enum content)(i % (CONTENT_MONEY + 1)), .decimals = 2,
                                   .server_mark = '.', .file_mark = record->line & 4 ? ',' : '\0'}};
        size_t length = record->fields[i].length;

        assert(strlen(record_text(record, i)) == length);
        notation_read(&nest[record->line % 4], record_text(record, i), &length);
        assert(length <= record->fields[i].length);
    }
    return true;
}

static void parse_csv(struct input *input)
{
    struct text_file *file = must(text_file_open(path_of(input), "UTF-8", NULL));
    int64_t last_line = 0;

    accepted(input, text_file_start(file, &input->error) &&
                        records_read(file, (struct record_place){.line = 1, .delimiter = ','},
                                     check_record, &last_line, &input->error));
    text_file_close(file);
}

/* A line is a word. */
static void parse_command_line(struct input *input)
{
    struct invocation invocation = {.commands = command_table};
    char **words = arena_array(&invocation.arena, input->size + 2, sizeof *words);
    int count = 0;

    for (char *rest = input->text; (words[count] = strsep(&rest, "\n"));)
        count++;

    const bool ok = parse_arguments(&invocation, count, words);
    input->error = invocation.error;
    if (accepted(input, ok))
        assert(!invocation.arguments[invocation.argument_count]);
    arena_free(&invocation.arena);
}

static const struct {
    const char *name; /* also that of its file in seeds/ */
    void (*parse)(struct input *input);
} parsers[] = {
    {"address", parse_address}, {"arguments", parse_command_line},
    {"csv", parse_csv},         {"key", parse_key},
    {"map", parse_map},         {"passwords", parse_passwords},
    {"ranges", parse_ranges},   {"settings", parse_settings},
    {"sql", parse_sql},         {"table_name", parse_table_name},
    {"tree", parse_tree},
};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct input input = {memcpy(must(calloc(size + 1, 1)), bytes, size), size, .file = -1};
    size_t i = 0;

    while (i < LENGTH(parsers) && !text_equal(parsers[i].name, getenv("PARSER")))
        i++;
    assert(i < LENGTH(parsers));
    parsers[i].parse(&input);

    if (input.file >= 0)
        close(input.file);
    free(input.text);
    return 0;
}
