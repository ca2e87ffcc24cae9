/* A control message that is accepted encodes to one that is accepted and stays the same. */
#include "broadcast/message.h"
#include "control/control.h"
#include "job/merged_findings.h"
#include "tests/fuzz/fuzz.h"

enum {
    HOSTS = 300
};

static void use(const struct control *message)
{
    struct findings findings = {.host_count = HOSTS};
    struct broadcast_message inner;
    struct error error;

    if (message->kind == CONTROL_BROADCAST &&
        broadcast_message_decode(message->bulk.bytes, HOSTS, &inner) &&
        inner.kind == BROADCAST_PLAN && inner.plan.position != 0)
        for (uint64_t block = 0; block < 40; block++)
            require(plan_supplier_of(&inner.plan, block) < HOSTS);
    if (message->kind == CONTROL_FINDINGS &&
        findings_add(&findings, 7, message->bulk.bytes, &error)) {
        findings_sort(&findings);
        for (size_t i = 0; i < findings_count(&findings); i++)
            require(findings_has(&findings, i, 7) && finding_name(findings_get(&findings, i).kind));
    }
    findings_free(&findings);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer once = {0}, twice = {0};
    struct control message;

    if (!control_decode((struct span){data, size}, HOSTS, &message))
        return 0;
    use(&message);
    control_put(&once, &message);
    require(once.length == size && control_decode(buffer_span(&once), HOSTS, &message));
    control_put(&twice, &message);
    require(span_equal(buffer_span(&once), buffer_span(&twice)));
    buffer_free(&once);
    buffer_free(&twice);
    return 0;
}
