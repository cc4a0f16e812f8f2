/* Parsing the command line. Options may stand anywhere, and "-1" is a key, not an option. */
#include "tools/shardctl/cli/arguments.h"

#include <ctype.h>
#include <string.h>

#include "migrations/base/spelling.h"
#include "router/base/conninfo.h"

/* If it were taken for a name, a key or a file, a message would quote it with its password. */
static bool misplaced_dsn(struct invocation *invocation)
{
    return !wrong_usage(invocation, "a connection string stands where none belongs");
}

struct guess {
    const char *typed, *best;
    size_t distance;
};

static void consider(struct invocation *invocation, struct guess *guess, const char *name)
{
    const size_t edits = spelling_distance(&invocation->arena, guess->typed, name, false);

    if (edits < guess->distance && edits < strlen(name)) {
        guess->distance = edits;
        guess->best = name;
    }
}

/* SQL may open with a comment, but no option's name holds a space. */
static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]) &&
           !isspace((unsigned char)word[strcspn(word, "= \t\r\n")]);
}

/* Two commands may each have an option of one name, such as --key; both then take a value. */
static int find_option(const char *name, uint64_t among)
{
    for (int id = 0; id < OPTION_COUNT; id++)
        if ((among >> id & 1) && strcmp(options[id].name, name) == 0)
            return id;
    return -1;
}

static bool unknown_option(struct invocation *invocation, const char *name)
{
    struct guess guess = {name, NULL, 3};

    if (conninfo_is_dsn(name))
        return misplaced_dsn(invocation);
    for (int id = 0; id < OPTION_COUNT; id++)
        consider(invocation, &guess, options[id].name);
    wrong_usage(invocation, "unknown option --%s", name);
    return guess.best && error_hint(&invocation->error, "Did you mean --%s?", guess.best);
}

/* Advances `at` past a value that stands in a word of its own. */
static bool take_option(struct invocation *invocation, char **words, int *at)
{
    const char *word = strcmp(words[*at], "-h") == 0 ? "--help" : words[*at];
    const char *start = word + strspn(word, "-"), *equals = strchr(start, '=');
    const char *name = format(&invocation->arena, "%.*s", (int)strcspn(start, "="), start);
    const int id = find_option(name, UINT64_MAX);

    if (id < 0)
        return unknown_option(invocation, name);
    if (!options[id].value && equals)
        return !wrong_usage(invocation, "--%s takes no value", name);

    const char *value = !options[id].value ? "" : equals ? equals + 1 : words[++*at];
    if (!value)
        return !wrong_usage(invocation, "--%s needs a value: %s", name, options[id].value);
    invocation->given[invocation->given_count++] = (struct given_option){name, value};
    return true;
}

static bool find_command(struct invocation *invocation)
{
    const char *first = invocation->arguments[0], *second = invocation->arguments[1];
    const char *both = second ? format(&invocation->arena, "%s %s", first, second) : first;

    for (const struct command *command = invocation->commands; command->name; command++) {
        const size_t length = strcspn(command->name, " "), words = command->name[length] ? 2 : 1;

        if (strcmp(command->name, words == 2 ? both : first) == 0 &&
            words <= invocation->argument_count) {
            invocation->command = command;
            invocation->arguments += words;
            invocation->argument_count -= words;
            return true;
        }
        if (words == 2 && strlen(first) == length && strncmp(command->name, first, length) == 0)
            invocation->group = first;
    }
    if (invocation->group && !second)
        return true;

    if (conninfo_is_dsn(invocation->group ? both : first))
        return misplaced_dsn(invocation);

    struct guess guess = {invocation->group ? both : first, NULL, 3}, longer = {both, NULL, 3};
    for (const struct command *command = invocation->commands; command->name; command++) {
        consider(invocation, &guess, command->name);
        consider(invocation, &longer, command->name);
    }
    wrong_usage(invocation, "unknown command \"%s\"", guess.typed);
    return (guess.best || longer.best) && error_hint(&invocation->error, "Did you mean \"%s\"?",
                                                     guess.best ? guess.best : longer.best);
}

/* SQL and keys may hold a DSN, but do not begin like one. */
static bool begins_as_dsn(const char *text)
{
    const char *start = text + strspn(text, " \t\r\n");
    const char *rest = start + strspn(start, "abcdefghijklmnopqrstuvwxyz_");

    return conninfo_is_dsn(text) &&
           (rest[strspn(rest, " ")] == '=' || (*rest == ':' && strstr(text, "postgres")));
}

static bool is_misplaced_argument(const struct invocation *invocation, size_t index)
{
    const enum arguments kind = invocation->command->arguments;
    const char *text = invocation->arguments[index];

    if (kind == ONE_DSN || (kind == NAMES_AND_DSNS && index % 2 == 1))
        return false;
    if (kind == TEXTS || (kind == TEXT_AND_NAME && index == 0))
        return begins_as_dsn(text);
    return conninfo_is_dsn(text);
}

static bool is_misplaced_value(const struct given_option *given)
{
    if (strcmp(given->name, "dsn") == 0 || strcmp(given->name, "replica") == 0)
        return false;
    return strcmp(given->name, "key") == 0 ? begins_as_dsn(given->value)
                                           : conninfo_is_dsn(given->value);
}

static bool check_against_command(struct invocation *invocation)
{
    const struct command *command = invocation->command;

    for (size_t i = 0; i < invocation->given_count; i++)
        if (find_option(invocation->given[i].name, command->options | TAKEN_BY_ALL) < 0)
            return !wrong_usage(invocation, "\"%s\" does not take --%s", command->name,
                                invocation->given[i].name);
    if (invocation->argument_count < command->least)
        return !wrong_usage(invocation, "too few arguments for \"%s\"", command->name);
    if (invocation->argument_count > command->most)
        return !wrong_usage(invocation, "too many arguments for \"%s\"", command->name);
    for (size_t i = 0; i < invocation->argument_count; i++)
        if (is_misplaced_argument(invocation, i))
            return misplaced_dsn(invocation);
    for (size_t i = 0; i < invocation->given_count; i++)
        if (is_misplaced_value(&invocation->given[i]))
            return misplaced_dsn(invocation);
    return true;
}

static bool unknown_kind(struct invocation *invocation, const char *name)
{
    struct lines kinds = {.separator = ", "};

    for (size_t kind = 0; kind < DIFFERENCE_KIND_COUNT; kind++)
        lines_add(&kinds, "%s", difference_kinds[kind].name);
    wrong_usage(invocation, "--accept knows no kind \"%s\"", name);
    return error_hint(&invocation->error, "The kinds are: %s.",
                      lines_finish(&kinds, &invocation->arena));
}

static void accept_kind(struct invocation *invocation, const char *name)
{
    invocation->accept =
        invocation->accept ? format(&invocation->arena, "%s,%s", invocation->accept, name) : name;
}

static bool read_accept(struct invocation *invocation)
{
    for (const char *const *list = option_values(invocation, OPTION_ACCEPT); *list; list++) {
        for (char *rest = format(&invocation->arena, "%s", *list); rest;) {
            const char *name = strsep(&rest, ",");

            name += strspn(name, " ");
            if (difference_kind_named(name) < 0)
                return unknown_kind(invocation, name);
            accept_kind(invocation, name);
        }
    }
    /* Only such a foreign key can have parted rows. */
    if (option(invocation, OPTION_ALLOW_PARTED_ROWS))
        accept_kind(invocation, difference_kinds[DIFFERENCE_FOREIGN_KEY].name);
    return true;
}

bool parse_arguments(struct invocation *invocation, int count, char **words)
{
    bool only_arguments = false;

    invocation->arguments = arena_array(&invocation->arena, (size_t)count + 1, sizeof(char *));
    invocation->given = arena_array(&invocation->arena, (size_t)count, sizeof *invocation->given);
    for (int at = 1; at < count; at++) {
        if (!only_arguments && strcmp(words[at], "--") == 0)
            only_arguments = true;
        else if (!only_arguments && invocation->argument_count == 0 &&
                 strcmp(words[at], "help") == 0)
            invocation->given[invocation->given_count++] = (struct given_option){"help", ""};
        else if (only_arguments || !is_option(words[at]))
            invocation->arguments[invocation->argument_count++] = words[at];
        else if (!take_option(invocation, words, &at))
            return false;
    }
    if (invocation->argument_count > 0 && !find_command(invocation))
        return false;
    return !invocation->command || option(invocation, OPTION_HELP) ||
           option(invocation, OPTION_VERSION) ||
           (check_against_command(invocation) && read_accept(invocation));
}
