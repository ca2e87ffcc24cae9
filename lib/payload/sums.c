#include "payload/sums.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <string.h>
#include <unistd.h>

#include "base/io.h"
#include "base/text.h"
#include "base/text_file.h"

#define SUMS_FILE_MAX ((size_t)INT32_MAX)
#define READ_SIZE (256 * KIB)
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define BLANKS " \t"

void put_sum(struct buffer *list, const struct sum *sum)
{
    put_u32(list, sum->kind);
    put_raw(list, sum->hash.bytes, hash_length(sum->kind));
    put_string(list, sum->path);
}

struct sum get_sum(struct reader *list)
{
    struct sum sum = {.kind = get_bounded(list, HASH_XXH128, HASH_SHA256)};

    sum.hash.length = hash_length(sum.kind);
    get_raw(list, sum.hash.bytes, sum.hash.length);
    sum.path = get_string(list);
    return sum;
}

static bool parse_hash(const char *digits, struct sum *sum, struct error *error)
{
    size_t count = strlen(digits);

    sum->kind = count == 2 * hash_length(HASH_SHA256) ? HASH_SHA256 : HASH_XXH128;
    if (digits[strspn(digits, HEX_DIGITS)] || count == 0)
        return FAIL(error, "expected a checksum in hexadecimal digits, and a name");
    if (count != 2 * hash_length(sum->kind))
        return FAIL(error, "the checksum has %zu digits; XXH128 has 32, and SHA-256 has 64", count);
    return OPENSSL_hexstr2buf_ex(sum->hash.bytes, sizeof sum->hash.bytes, &sum->hash.length, digits,
                                 '\0') == 1 ||
           FAIL(error, "cannot read the checksum");
}

static bool unescape(char *name, struct error *error)
{
    for (const char *at = name; (*name = *at); at++, name++) {
        if (*at != '\\')
            continue;
        if (*++at != '\\' && *at != 'n' && *at != 'r')
            return FAIL(error, "the name has an escape other than \\\\, \\n or \\r");
        *name = (char)(*at == 'n' ? '\n' : *at == 'r' ? '\r' : '\\');
    }
    return true;
}

/* ALGORITHM (name) = digits */
static bool parse_tagged(char *line, char *open, struct sum *sum, char **name, struct error *error)
{
    char *close = strrchr(open, ')');
    char *digits = close ? close + 1 + strspn(close + 1, BLANKS) : NULL;

    if (!digits || *digits++ != '=')
        return FAIL(error, "expected ALGORITHM (NAME) = CHECKSUM");
    digits += strspn(digits, BLANKS);
    digits[strcspn(digits, BLANKS)] = '\0';
    line[strcspn(line, BLANKS "(")] = '\0';
    *close = '\0';
    *name = open + 1;

    bool sha256 = strcasecmp(line, "SHA256") == 0 || strcasecmp(line, "SHA2-256") == 0;
    if (!sha256 && strcasecmp(line, "XXH128") != 0)
        return FAIL(error, "%s is neither SHA256 nor XXH128", line);
    return parse_hash(digits, sum, error) &&
           ((sum->kind == HASH_SHA256) == sha256 || FAIL(error, "the checksum is not of %s", line));
}

/* digits, a blank, then a second blank or '*' or neither, and the name */
static bool parse_plain(char *line, struct sum *sum, char **name, struct error *error)
{
    *name = line + strcspn(line, BLANKS);
    if (**name)
        *(*name)++ = '\0';
    *name += **name == ' ' || **name == '*';
    return parse_hash(line, sum, error);
}

static bool parse_line(char *line, struct buffer *list, struct error *error)
{
    struct sum sum;
    char *name;

    if (strchr(line, '\r'))
        return FAIL(error, "holds a carriage return; lines must end in LF or CRLF");
    line += strspn(line, BLANKS);
    if (!*line || *line == '#')
        return true;

    bool escaped = *line == '\\';
    line += escaped;
    size_t first_word = strcspn(line, BLANKS "(");
    char *open = line + first_word + strspn(line + first_word, BLANKS);
    bool tagged = *open == '(' && strspn(line, HEX_DIGITS) < first_word;
    if (!(tagged ? parse_tagged(line, open, &sum, &name, error)
                 : parse_plain(line, &sum, &name, error)) ||
        (escaped && !unescape(name, error)))
        return false;
    while (has_prefix(name, "./"))
        name += 1 + strspn(name + 1, "/");
    if (!*name || strlen(name) >= PATH_MAX)
        return FAIL(error, "the name is %s", *name ? "too long" : "missing");
    sum.path = name;
    put_sum(list, &sum);
    return !list->failed || FAIL_MEMORY(error);
}

bool sums_parse(char *text, struct buffer *list, struct error *error)
{
    size_t number = 1;

    for (char *line; (line = next_line(&text)); number++) {
        bool pasted = strstr(line, NO_BREAK_SPACE) != NULL;

        if (!parse_line(line, list, error))
            return FAIL_WITHIN(error, "line %zu%s", number,
                               pasted ? ", which holds a no-break space" : "");
    }
    return list->length > 0 || FAIL(error, "lists no file");
}

static bool name_contains(const char *path, const char *word)
{
    const char *slash = strrchr(path, '/');

    return strcasestr(slash ? slash + 1 : path, word) != NULL;
}

bool sums_read(const char *path, struct buffer *list, struct error *error)
{
    struct buffer text = {0};
    bool ok = read_text_file(path, SUMS_FILE_MAX, &text, error) &&
              (sums_parse((char *)text.data, list, error) || FAIL_WITHIN(error, "%s", path));

    buffer_free(&text);
    /* Its 32 digits look like XXH128's, and every file would be called changed. */
    if (ok && name_contains(path, "md5"))
        return FAIL(error, "%s: by its name this holds MD5, and only XXH128 and SHA-256 are read",
                    path);
    return ok;
}

enum hash_kind sums_kind_for(const char *path)
{
    return name_contains(path, "sha256") ? HASH_SHA256 : HASH_XXH128;
}

static bool check_name(const char *name, enum hash_kind kind, struct error *error)
{
    return kind == HASH_SHA256 || !strpbrk(name, "\r\n") ||
           FAIL(error,
                "%s: xxh128sum cannot read a name with a line break; put \"sha256\" in the "
                "name of the checksum file",
                name);
}

bool sums_check_names(const struct tree *tree, enum hash_kind kind, struct error *error)
{
    struct path path;

    for (uint32_t index = 0; index < manifest_count(&tree->manifest); index++)
        if (S_ISREG(manifest_get(&tree->manifest, index).mode) &&
            !check_name(manifest_path(&tree->manifest, index, &path), kind, error))
            return false;
    return true;
}

static bool hash_file(const char *path, struct hasher *hasher, uint8_t *chunk,
                      const atomic_bool *stop, atomic_uint_least64_t *strides, struct stat *status,
                      struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t count = -1;

    for (uint64_t at = 0; fd >= 0 && !*stop && (count = read_at(fd, chunk, READ_SIZE, at)) > 0;
         at += (uint64_t)count, ++*strides)
        hasher_add(hasher, chunk, (size_t)count);
    bool ok = (count == 0 && fstat(fd, status) == 0) || FAIL_ERRNO(error, "cannot read %s", path);
    close_fd(&fd);
    return ok;
}

bool sums_of_tree(const struct tree *tree, enum hash_kind kind, const atomic_bool *stop,
                  atomic_uint_least64_t *strides, struct buffer *list, struct error *error)
{
    struct hasher *hasher = hasher_create(kind, error);
    uint8_t *chunk = hasher ? allocate(READ_SIZE, 1, error) : NULL;
    struct buffer source_path = {0};
    struct path path;
    struct stat status;
    bool ok = chunk != NULL;

    for (uint32_t index = 0; ok && index < manifest_count(&tree->manifest); index++) {
        struct sum sum = {.kind = kind};

        if (!S_ISREG(manifest_get(&tree->manifest, index).mode))
            continue;
        sum.path = manifest_path(&tree->manifest, index, &path);
        ok = hash_file(tree_source_path(tree, index, &source_path), hasher, chunk, stop, strides,
                       &status, error) &&
             tree_check_unchanged(tree, index, &status, error) &&
             hasher_finish(hasher, &sum.hash, error);
        put_sum(list, &sum);
        ++*strides;
    }
    buffer_free(&source_path);
    free(chunk);
    hasher_destroy(hasher);
    return ok && (!list->failed || FAIL_MEMORY(error));
}

/* With "./", no name can be taken for standard input. */
static void put_line(struct buffer *text, const struct sum *sum)
{
    bool escaped = sum->kind == HASH_SHA256 && strpbrk(sum->path, "\\\r\n");

    buffer_printf(text, "%s%s  ./", escaped ? "\\" : "",
                  format_hex(sum->hash.bytes, sum->hash.length).text);
    for (const char *at = sum->path; *at; at++) {
        if (escaped && strchr("\\\r\n", *at))
            buffer_printf(text, "\\%c", *at == '\n' ? 'n' : *at == '\r' ? 'r' : '\\');
        else
            put_u8(text, (uint8_t)*at);
    }
    put_u8(text, '\n');
}

bool sums_write(const char *path, struct span list, const char *only_name, struct error *error)
{
    struct buffer text = {0};
    bool ok = true;

    for (struct reader reader = reader_over(list); ok && reader.left > 0;) {
        struct sum sum = get_sum(&reader);

        if (*only_name)
            sum.path = only_name;
        ok = check_name(sum.path, sum.kind, error);
        put_line(&text, &sum);
    }
    ok = ok && (!text.failed || FAIL_MEMORY(error)) && write_file(path, buffer_span(&text), error);
    buffer_free(&text);
    return ok;
}
