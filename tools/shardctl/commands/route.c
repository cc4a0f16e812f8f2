/* shardctl route: keys to shards, from the catalog alone. */
#include "tools/shardctl/commands/commands.h"

#include <errno.h>
#include <string.h>

#include "router/map/token.h"
#include "tools/shardctl/output/output.h"

struct routing {
    struct invocation *invocation;
    const struct map *map;
    uint32_t kind;
    json_t *routes; /* or NULL, to print each */
};

static bool route(const struct routing *routing, const char *text, size_t length)
{
    shardring_key key;

    if (!key_parse(routing->kind, text, length, &key, &routing->invocation->error))
        return false;

    const char *shard = routing->map->shards[ring_lookup(routing->map->ring, key.token)].name;
    if (routing->routes) {
        json_array_append_new(routing->routes, json_pack("{ss sI ss}", "key", text, "token",
                                                         (json_int_t)key.token, "shard", shard));
    } else {
        struct arena arena = {0};

        printf("%s\t%u\t%s\n", printable(&arena, text), key.token, shard);
        arena_free(&arena);
    }
    return true;
}

/* Reads a line with its end, or as much as fits. Returns its length, which is 0 after the last. */
static size_t read_line(FILE *input, char *line, size_t room)
{
    size_t length = 0;

    for (int byte = 0; byte != '\n' && length < room - 1 && (byte = getc_unlocked(input)) != EOF;)
        line[length++] = (char)byte;
    line[length] = '\0';
    return length;
}

/* A blank line is no key; the empty text can be given as an argument. */
static bool route_lines(const struct routing *routing, FILE *input)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    shardring_error **error = &routing->invocation->error;
    char line[2 * MAX_KEY_BYTES];

    for (size_t number = 1, length; (length = read_line(input, line, sizeof line)) > 0; number++) {
        const size_t start = number == 1 && strncmp(line, byte_order_mark, 3) == 0 ? 3 : 0;

        if (length == sizeof line - 1) {
            fail(error, SHARDRING_MISUSE, "line %zu: the line is too long", number);
            return error_hint(error, "Write one key on each line, of at most %d bytes.",
                              MAX_KEY_BYTES);
        }
        while (length > start && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            line[--length] = '\0';
        if (length > start && !route(routing, line + start, length - start))
            return error_context(error, "line %zu", number);
    }
    return !ferror(input) ||
           fail(error, SHARDRING_MISUSE, "cannot read the keys: %s", strerror(errno));
}

int run_route(struct invocation *invocation)
{
    const struct cluster *cluster = open_cluster(invocation, ACCESS_READ);

    if (!cluster ||
        (!option(invocation, OPTION_TYPE) && !cluster_require_all(cluster, &invocation->error)))
        return EXIT_FAILED;

    struct routing routing = {invocation, cluster->map, 0, NULL};
    const int status = key_kind(invocation, cluster->map, &routing.kind);
    if (status != EXIT_DONE)
        return status;
    if (!cluster_require_all(cluster, &invocation->error))
        return EXIT_FAILED;
    if (!set_document(invocation,
                      json_pack("{sI s[]}", "epoch", (json_int_t)cluster->map->epoch, "routes")))
        routing.routes = json_object_get(invocation->document, "routes");

    for (size_t i = 0; i < invocation->argument_count; i++) {
        const char *key = invocation->arguments[i];

        if (strcmp(key, "-") == 0 ? !route_lines(&routing, stdin)
                                  : !route(&routing, key, strlen(key)))
            return EXIT_FAILED;
    }
    return EXIT_DONE;
}
