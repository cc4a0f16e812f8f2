/* The Levenshtein distance. */
#include "migrations/base/spelling.h"

#include <string.h>

size_t spelling_distance(struct arena *arena, const char *one, const char *other, bool any_case)
{
    const size_t length = strlen(other);
    size_t *row = arena_array(arena, length + 1, sizeof *row);

    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *one; one++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < length; j++) {
            const size_t changed =
                diagonal + ((any_case ? strncasecmp : strncmp)(one, other + j, 1) != 0);
            const size_t skipped = 1 + (row[j] < row[j + 1] ? row[j] : row[j + 1]);

            diagonal = row[j + 1];
            row[j + 1] = changed < skipped ? changed : skipped;
        }
    }
    return row[length];
}
