#include "payload/finding.h"

const char *finding_name(enum finding_kind kind)
{
    static const char *const names[FINDING_KINDS] = {"missing", "changed", "wrong-kind", "extra",
                                                     "unreadable"};

    return names[kind];
}

void put_finding(struct buffer *buffer, const struct finding *finding)
{
    put_u32(buffer, finding->kind);
    put_string(buffer, finding->path);
    put_string(buffer, finding->detail ? finding->detail : "");
    put_blob(buffer, finding->ranges);
}

struct finding get_finding(struct reader *reader)
{
    struct finding finding;

    finding.kind = get_bounded(reader, 0, FINDING_KINDS - 1);
    finding.path = get_string(reader);
    finding.detail = get_string(reader);
    finding.ranges = get_blob(reader);
    return finding;
}
