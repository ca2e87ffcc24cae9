#include "cmd/suggest.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"

enum {
    WORD_MAX = 32
};

/* Returns the fewest letters to add, remove, change or swap with a neighbour. */
static size_t distance_between(struct span typed, const char *known, size_t length)
{
    size_t edits[WORD_MAX + 1][WORD_MAX + 1];

    for (size_t i = 0; i <= typed.length; i++) {
        for (size_t j = 0; j <= length; j++) {
            size_t least = MAX(i, j);

            if (i > 0 && j > 0)
                least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1,
                            edits[i - 1][j - 1] + (tolower(typed.data[i - 1]) != known[j - 1]));
            if (i > 1 && j > 1 && typed.data[i - 1] == (uint8_t)known[j - 2] &&
                typed.data[i - 2] == (uint8_t)known[j - 1])
                least = MIN(least, edits[i - 2][j - 2] + 1);
            edits[i][j] = least;
        }
    }
    return edits[typed.length][length];
}

void suggestion_consider(struct suggestion *suggestion, const char *known)
{
    size_t length = strlen(known);

    if (MAX(length, suggestion->typed.length) > WORD_MAX)
        return;

    size_t distance = distance_between(suggestion->typed, known, length);
    bool is_shortened =
        suggestion->typed.length > 1 &&
        strncmp(known, (const char *)suggestion->typed.data, suggestion->typed.length) == 0;
    if ((is_shortened || distance <= MAX(length / 3, 1)) &&
        (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}
