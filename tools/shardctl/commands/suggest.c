/* shardctl table suggest. What it prints is a shell script. */
#include "tools/shardctl/commands/commands.h"

#include <string.h>

#include "migrations/admin/suggest.h"
#include "migrations/base/shell.h"
#include "tools/shardctl/output/output.h"

struct script {
    struct arena *arena;
    json_t *commands;
    bool printed;
};

static void comment(const struct script *script, const char *text)
{
    if (script->printed)
        print_line(stdout, "# %s", text);
}

static void command(struct script *script, const char *words, const char *last)
{
    const char *line = format(script->arena, "shardctl %s %s", words, last);

    json_array_append_new(script->commands, json_string(line));
    if (script->printed)
        puts(line);
}

static bool share_a_command(const struct suggestion *one, const struct suggestion *other)
{
    return one->role == other->role && (!one->key || strcmp(one->key, other->key) == 0);
}

/* One command for all the tables of a role that have one key. */
static void register_tables(struct script *script, const struct suggestions *suggestions,
                            enum table_role role, const char *explanation)
{
    const struct suggestion *items = suggestions->items;
    bool *listed = arena_array(script->arena, suggestions->count, sizeof *listed);

    for (size_t i = 0; i < suggestions->count; i++) {
        struct lines words = {.separator = " "};

        if (listed[i] || items[i].role != role)
            continue;
        for (size_t j = i; j < suggestions->count; j++)
            if (share_a_command(&items[i], &items[j])) {
                lines_add(&words, "%s", shell_word(script->arena, items[j].table));
                listed[j] = true;
            }
        if (items[i].key)
            lines_add(&words, "--key %s", shell_word(script->arena, items[i].key));
        else
            lines_add(&words, "--%s", table_role_names[role]);
        if (explanation)
            comment(script, explanation);
        explanation = NULL;
        command(script, "table add", lines_finish(&words, script->arena));
    }
}

static void write_script(struct script *script, const struct suggestions *suggestions)
{
    for (size_t i = 0; i < suggestions->count; i++) {
        const struct suggestion *item = &suggestions->items[i];

        if (!item->parent)
            continue;
        comment(script, "This table points at a sharded one, and needs the key. Make the "
                        "application fill it too.");
        command(script, "ddl", shell_word(script->arena, item->add));
        command(script, "sql --all", shell_word(script->arena, item->fill));
        command(script, "ddl", shell_word(script->arena, item->require));
    }
    register_tables(script, suggestions, TABLE_REFERENCE,
                    "Keep these whole on every shard. Leave out any that is large or busy.");
    register_tables(script, suggestions, TABLE_LOCAL, "Let each shard keep its migration history.");
    register_tables(script, suggestions, TABLE_SHARDED, "Shard these.");
    if (suggestions->count == 0)
        comment(script, "Every table is registered.");
}

static json_t *suggestions_to_json(const struct suggestions *suggestions)
{
    json_t *tables = json_array();

    for (size_t i = 0; i < suggestions->count; i++) {
        const struct suggestion *item = &suggestions->items[i];

        json_array_append_new(tables, json_pack("{ss ss ss? ss?}", "name", item->table, "role",
                                                table_role_names[item->role], "key_column",
                                                item->key, "fill_from", item->parent));
    }
    return tables;
}

int run_table_suggest(struct invocation *invocation)
{
    struct cluster *cluster = open_synced(invocation);
    struct suggestions suggestions;

    if (!cluster || !suggest_tables(cluster, invocation->arguments[0], &suggestions,
                                    &invocation->findings, &invocation->error))
        return EXIT_FAILED;

    struct script script = {&invocation->arena, json_array(), false};
    script.printed = set_document(invocation, json_pack("{so so so}", "tables",
                                                        suggestions_to_json(&suggestions),
                                                        "commands", script.commands, "findings",
                                                        findings_to_json(&invocation->findings)));
    print_findings(stderr, &invocation->findings);
    write_script(&script, &suggestions);
    return EXIT_DONE;
}
