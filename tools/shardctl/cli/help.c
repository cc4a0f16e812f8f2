/* --help, from the tables of commands and options. */
#include "tools/shardctl/cli/arguments.h"

#include <string.h>

static void print_options(FILE *to, const char *title, uint64_t which)
{
    if (which)
        fprintf(to, "\n%s\n", title);
    for (int id = 0; id < OPTION_COUNT; id++) {
        if (!(which >> id & 1))
            continue;

        const int width =
            fprintf(to, "  --%s %s", options[id].name, options[id].value ? options[id].value : "");
        fprintf(to, "%*s%s\n", 25 - width, "", options[id].help);
    }
}

static void print_commands(FILE *to, const struct command *commands, const char *group)
{
    fprintf(to, "Usage: shardctl [OPTION]... COMMAND [ARGUMENT]...\n\nCommands:\n");
    for (const struct command *command = commands; command->name; command++)
        if (!group || strncmp(command->name, group, strlen(group)) == 0)
            fprintf(to, "  %-17s%s\n", command->name, command->summary);
}

void print_help(FILE *to, const struct invocation *invocation)
{
    const struct command *command = invocation->command;

    if (command) {
        fprintf(to, "shardctl %s: %s\n\n", command->name, command->summary);
        fprintf(to, "Usage: shardctl %s [OPTION]... %s\n", command->name, command->synopsis);
        if (command->description)
            fprintf(to, "\n%s\n", command->description);
        print_options(to, "Options:", command->options);
    } else {
        fprintf(to,
                "shardctl spreads a PostgreSQL database over shards, and moves rows between them\n"
                "while the application keeps writing.\n\n");
        print_commands(to, invocation->commands, invocation->group);
    }
    print_options(to, "For every command:", TAKEN_BY_ALL);
    if (!command)
        fprintf(to, "\n`shardctl COMMAND --help` describes a command. Exit status: 0 done; 1 "
                    "failed, refused\n"
                    "or a problem found; 2 wrong usage.\n");
}
