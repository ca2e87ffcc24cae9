#include "archive/archive_formats.h"

#include <archive.h>

#include "archive/lookahead.h"

bool check_for_tar_or_cpio(struct span start, bool *found, struct error *error)
{
    struct archive *probe = archive_read_new();
    bool ok = probe && archive_read_support_format_tar(probe) == ARCHIVE_OK &&
              archive_read_support_format_cpio(probe) == ARCHIVE_OK;

    *found = ok && archive_read_open_memory(probe, start.data, start.length) == ARCHIVE_OK;
    archive_read_free(probe);
    return ok || FAIL_MEMORY(error);
}

const char *foreign_format_of(struct span start)
{
    static const struct {
        struct signature signature;
        const char *name;
    } formats[] = {
        {SIGNATURE("7z\xbc\xaf\x27\x1c"), "a 7z archive"},
        {SIGNATURE("Rar!\x1a\x07"), "a RAR archive"},
        {SIGNATURE("!<arch>\ndebian"), "a Debian package"},
        {SIGNATURE("!<arch>\n"), "an ar archive"},
        {SIGNATURE("\xed\xab\xee\xdb"), "an RPM package"},
        {SIGNATURE("MSCF\0\0\0\0"), "a Microsoft cabinet"},
        {SIGNATURE("MSWIM\0"), "a WIM image"},
        {SIGNATURE("xar!"), "a xar archive"},
        {SIGNATURE("hsqs"), "a squashfs image"},
        {SIGNATURE("QFI\xfb"), "a qcow disk image"},
        {SIGNATURE_AT(32, "SIF_MAGIC"), "a SIF container image"},
        {SIGNATURE_AT(1024, "\xe2\xe1\xf5\xe0"), "an EROFS image"},
        {SIGNATURE_AT(32769, "CD001"), "an ISO 9660 image"},
        {SIGNATURE("\x89LZO\0"), "lzop data"},
        {SIGNATURE("LRZI"), "lrzip data"},
        {SIGNATURE("BZ3v1"), "bzip3 data"},
        {SIGNATURE("\xff\6\0\0sNaPpY"), "Snappy data"},
        {SIGNATURE("\x78\x01"), "zlib data"},
        {SIGNATURE("\x78\x5e"), "zlib data"},
        {SIGNATURE("\x78\x9c"), "zlib data"},
        {SIGNATURE("\x78\xda"), "zlib data"},
        {SIGNATURE("Salted__"), "data that openssl encrypted"},
        {SIGNATURE("age-encryption.org/"), "data that age encrypted"},
        {SIGNATURE("-----BEGIN PGP MESSAGE"), "a PGP message"},
        {SIGNATURE("version https://git-lfs"), "a Git LFS pointer"},
        {SIGNATURE("<!DOCTYPE html"), "a web page"},
        {SIGNATURE("<!doctype html"), "a web page"},
        {SIGNATURE("<html"), "a web page"},
    };

    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (has_signature(start, formats[i].signature))
            return formats[i].name;
    return NULL;
}
