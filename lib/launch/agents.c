#include "launch/agents.h"

#include <elf.h>
#include <string.h>

#include "base/hasher.h"
#include "base/io.h"
#include "base/memory.h"
#include "launch/carried.h"

/* Copies a structure out of the image. Returns false if it does not lie wholly inside. */
static bool read_at(struct span bytes, uint64_t offset, void *structure, size_t size)
{
    if (offset > bytes.length || size > bytes.length - offset)
        return false;
    memcpy(structure, bytes.data + offset, size);
    return true;
}

/* An image that is a script, or is for an architecture that is not named here, keeps its NULLs. */
static void read_needs(struct agent_image *image)
{
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    char last;

    if (!read_at(image->bytes, 0, &header, sizeof header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return;
    image->machine = header.e_machine == EM_X86_64    ? "x86_64"
                     : header.e_machine == EM_AARCH64 ? "aarch64"
                                                      : NULL;
    for (size_t i = 0; i < header.e_phnum; i++)
        if (read_at(image->bytes, header.e_phoff + i * sizeof segment, &segment, sizeof segment) &&
            segment.p_type == PT_INTERP && segment.p_offset < image->bytes.length &&
            segment.p_filesz > 0 && segment.p_filesz <= image->bytes.length &&
            read_at(image->bytes, segment.p_offset + segment.p_filesz - 1, &last, 1) && !last)
            image->linker = (const char *)image->bytes.data + segment.p_offset;
}

static bool map_agent(struct agents *agents, const char *path, struct error *error)
{
    return io_map_file(path, &agents->mapping) ||
           FAIL_ERRNO(error, "cannot read the agent %s", path);
}

/*
 * Makes the file the only agent, for every host. It takes the loader of a carried agent that has
 * the same needs, since that is the likeliest to run.
 */
static bool replace_all(struct agents *agents, const char *path, struct error *error)
{
    if (!map_agent(agents, path, error))
        return false;

    struct agent_image image = {.bytes = agents->mapping, .loader = agents->items[0].loader};
    read_needs(&image);
    for (size_t i = 0; image.machine && i < agents->count; i++) {
        const struct agent_image *like = &agents->items[i];

        if (like->machine && strcmp(like->machine, image.machine) == 0 &&
            !like->linker == !image.linker)
            image.loader = like->loader;
    }
    image.machine = NULL;
    agents->items[0] = image;
    agents->count = 1;
    return true;
}

bool agents_load(struct agents *agents, const char *path, struct error *error)
{
    if (!(agents->items = memory_allocate(carried_agent_count, sizeof *agents->items, error)))
        return false;
    for (; agents->count < carried_agent_count; agents->count++) {
        const struct carried_agent *carried = &carried_agents[agents->count];
        struct agent_image *image = &agents->items[agents->count];

        *image = (struct agent_image){.bytes = carried->program, .loader = carried->loader};
        if (image->bytes.length == 0 && !path) {
            if (!map_agent(agents, "/proc/self/exe", error))
                return false;
            image->bytes = agents->mapping;
        }
        read_needs(image);
    }
    return !path || replace_all(agents, path, error);
}

void agents_free(struct agents *agents)
{
    io_unmap_file(agents->mapping);
    free(agents->items);
}

size_t agents_find(const struct agents *agents, size_t first, const char *machine)
{
    while (first < agents->count && *machine && agents->items[first].machine &&
           strcmp(agents->items[first].machine, machine) != 0)
        first++;
    return first;
}

bool agent_image_hash(struct agent_image *image, struct error *error)
{
    if (*image->hash.text)
        return true;

    struct hasher *hasher = hasher_create(HASH_SHA256, error);
    struct hash hash;

    if (hasher)
        hasher_add(hasher, image->bytes.data, image->bytes.length);
    bool ok = hasher && hasher_finish(hasher, &hash, error);
    if (ok)
        image->hash = format_hex(hash.bytes, hash.length);
    hasher_destroy(hasher);
    return ok;
}
