#include "launch/delivery.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

bool delivery_context_init(struct delivery_context *context, const char *agent_path, size_t hosts,
                           const struct transport_options *listening, struct error *error)
{
    context->listening = hosts > 1 ? listening : NULL;
    if (!agents_load(&context->agents, agent_path, error) ||
        !(context->chains = memory_allocate(context->agents.count, sizeof *context->chains, error)))
        return false;
    for (size_t i = 0; i < context->agents.count; i++)
        context->chains[i].undecided = hosts;
    return true;
}

void delivery_context_free(struct delivery_context *context)
{
    agents_free(&context->agents);
    free(context->chains);
}

static void pass_chains(struct delivery *delivery, size_t count)
{
    for (; delivery->chains_passed < count; delivery->chains_passed++)
        delivery->context->chains[delivery->chains_passed].undecided--;
}

void delivery_end(struct delivery *delivery)
{
    pass_chains(delivery, delivery->context->agents.count);
}

void delivery_free(struct delivery *delivery)
{
    buffer_free(&delivery->answer);
}

/* Returns the emptied buffer for an answer. The host waits for each, so the last one has gone. */
static struct buffer *begin_answer(struct delivery *delivery)
{
    delivery->answer.length = 0;
    return &delivery->answer;
}

static bool send_answer(struct delivery *delivery, struct error *error)
{
    delivery->output = delivery->answer.failed ? (struct span){0} : buffer_span(&delivery->answer);
    return !delivery->answer.failed || FAIL_MEMORY(error);
}

/* Offers the first agent from `first` on that is for the host's architecture. */
static bool offer(struct delivery *delivery, size_t first, struct error *error)
{
    struct agents *agents = &delivery->context->agents;
    const char *machine = delivery->machine.text;
    size_t index = agents_find(agents, first, machine);

    if (index == agents->count)
        return FAIL(error,
                    "the host has another architecture, %s; the program of 'make release' serves "
                    "both x86_64 and aarch64, or name a build that suits it with --agent",
                    machine);

    struct agent_image *image = &agents->items[index];
    bool is_last = agents_find(agents, index + 1, machine) == agents->count;
    if (!agent_image_hash(image, error))
        return false;
    delivery->offered = index;
    pass_chains(delivery, index);
    buffer_printf(begin_answer(delivery), "%s %zu %zu %s %s %s\n", image->hash.text,
                  image->bytes.length, delivery->context->listening ? image->loader.length : 0,
                  is_last ? "last" : "more", image->linker && !is_last ? image->linker : "/",
                  delivery->control_socket);
    return send_answer(delivery, error);
}

static bool answer_loader(struct delivery *delivery, const char *line, struct error *error)
{
    const struct transport_options *listening = delivery->context->listening;
    const struct agent_image *image = &delivery->context->agents.items[delivery->offered];
    struct delivery_chain *chain = &delivery->context->chains[delivery->offered];
    const char *contact = strstr(line, LOADER_CONTACT);

    if (text_has_suffix(line, BOOT_SEND_LOADER))
        delivery->output = image->loader;
    if (text_has_suffix(line, LOADER_HELLO)) {
        buffer_printf(begin_answer(delivery), "%zu %u %u %s\n", image->bytes.length,
                      listening->lowest_port, listening->highest_port,
                      listening->interface ? listening->interface : "");
        return send_answer(delivery, error);
    }
    if (!contact)
        return true;
    pass_chains(delivery, delivery->offered + 1);
    buffer_printf(begin_answer(delivery), "%d %s\n", chain->undecided > 0, chain->last_contact);
    snprintf(chain->last_contact, sizeof chain->last_contact, "%s",
             contact + strlen(LOADER_CONTACT));
    return send_answer(delivery, error);
}

static bool answer_bootstrap(struct delivery *delivery, const char *line, struct error *error)
{
    if (text_has_suffix(line, BOOT_ANOTHER))
        return offer(delivery, delivery->offered + 1, error);
    if (text_has_suffix(line, BOOT_SEND))
        delivery->output = delivery->context->agents.items[delivery->offered].bytes;
    if (text_has_suffix(line, BOOT_RUN)) {
        delivery->stage = DELIVERY_STARTING;
        delivery_end(delivery);
    }
    return !delivery->context->listening || answer_loader(delivery, line, error);
}

bool delivery_take_line(struct delivery *delivery, const char *line, struct error *error)
{
    const char *greeting = strstr(line, BOOT_HOST);

    if (strstr(line, BOOT_READY_ANY)) {
        if (!text_has_suffix(line, BOOT_READY))
            return FAIL(error, "the --agent program is of another version of relaycp");
        delivery->stage = DELIVERY_DONE;
        return true;
    }
    if (delivery->stage == DELIVERY_FETCHING)
        return answer_bootstrap(delivery, line, error);
    /* Under --local no bootstrap runs, and there are no agents to offer. */
    if (delivery->stage != DELIVERY_UNHEARD || !greeting || delivery->context->agents.count == 0)
        return true;
    delivery->stage = DELIVERY_FETCHING;
    snprintf(delivery->machine.text, sizeof delivery->machine.text, "%s",
             greeting + strlen(BOOT_HOST));
    return offer(delivery, 0, error);
}
