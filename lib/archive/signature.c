#include "archive/signature.h"

#include <string.h>

#include "base/memory.h"

bool signature_matches(struct span start, struct signature signature)
{
    return start.length >= signature.offset + signature.length &&
           memcmp(start.data + signature.offset, signature.bytes, signature.length) == 0;
}

bool signature_is_later_volume(struct span start)
{
    return signature_matches(start, (struct signature)SIGNATURE_AT(156, "M\0"));
}

const char *signature_foreign_format(struct span start)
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
        if (signature_matches(start, formats[i].signature))
            return formats[i].name;
    return NULL;
}
