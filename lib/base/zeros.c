#include "base/zeros.h"

#include <string.h>

#include "base/memory.h"

bool zeros_only(struct span bytes)
{
    return bytes.length == 0 ||
           (bytes.data[0] == 0 && memcmp(bytes.data, bytes.data + 1, bytes.length - 1) == 0);
}

static struct span next_page(const struct reader *rest, uint64_t offset)
{
    return (struct span){rest->at, MIN(rest->left, ZEROS_PAGE_SIZE - offset % ZEROS_PAGE_SIZE)};
}

struct run zeros_next_run(struct reader *rest, uint64_t offset)
{
    struct span page = next_page(rest, offset);
    struct run run = {{rest->at, 0}, zeros_only(page)};

    do {
        run.bytes.length += wire_get_span(rest, page.length).length;
        page = next_page(rest, 0);
    } while (page.length > 0 && zeros_only(page) == run.is_zeros);
    return run;
}

/* The inner loop has a fixed length and a narrow sum, so that compilers use vectors for it. */
size_t zeros_count(struct span bytes)
{
    enum {
        STEP = 128
    };
    size_t count = 0, at = 0;

    for (; at + STEP <= bytes.length; at += STEP) {
        uint8_t in_step = 0;

        for (size_t i = 0; i < STEP; i++)
            in_step = (uint8_t)(in_step + (bytes.data[at + i] == 0));
        count += in_step;
    }
    for (; at < bytes.length; at++)
        count += bytes.data[at] == 0;
    return count;
}
