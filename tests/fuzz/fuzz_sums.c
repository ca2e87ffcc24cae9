/* A checksum file that is accepted gives a well-formed list, and any text prints harmlessly. */
#include "base/text.h"
#include "files/sums.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer list = {0}, printable = {0};
    struct error error;
    char *text = as_text(data, size);

    if (sums_parse(text, &list, &error))
        for (struct reader reader = reader_over(buffer_span(&list)); reader.left > 0;)
            require(*sum_get(&reader).path && !reader.failed);
    text_put_printable(&printable, (struct span){data, size});
    for (size_t i = 0; i < printable.length; i++)
        require(printable.data[i] >= ' ' || printable.data[i] == '\t');
    buffer_free(&printable);
    buffer_free(&list);
    free(text);
    return 0;
}
