#include "payload/finding.h"

const char *finding_name(enum finding_kind kind)
{
    static const char *const names[FINDING_KINDS] = {"missing", "changed",    "wrong-kind",
                                                     "extra",   "unreadable", "version",
                                                     "version", "lost",       "removed"};

    return names[kind];
}

void finding_put(struct buffer *buffer, const struct finding *finding)
{
    wire_put_u32(buffer, finding->kind);
    wire_put_string(buffer, finding->path);
    wire_put_string(buffer, finding->detail ? finding->detail : "");
    wire_put_blob(buffer, finding->ranges);
}

struct finding finding_get(struct reader *reader)
{
    struct finding finding;

    finding.kind = wire_get_bounded(reader, 0, FINDING_KINDS - 1);
    finding.path = wire_get_string(reader);
    finding.detail = wire_get_string(reader);
    finding.ranges = wire_get_blob(reader);
    return finding;
}
