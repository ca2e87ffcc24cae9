/*
 * The double binary tree of Sanders, Speck and Träff. Even blocks go down one tree and odd blocks
 * down the other. The trees have one shape, on nodes 1 to m, in which the odd nodes have no
 * children. The second is shifted by one position, so that nobody has children in both.
 *
 * With racks, the racks are the nodes of one such pair of trees, and the hosts of each rack are the
 * nodes of another. A pair leaves room to send two more halves, and those go to other racks.
 */
#include "schedules/schedule.h"

#include "base/memory.h"

#define NO_EDGE UINT32_MAX

/* Edge 2 * position + tree leads into that position in that tree. */
struct edge {
    uint32_t sibling; /* The other edge with the same sender, or NO_EDGE. */
    uint32_t colour;  /* The parity of the rounds in which the edge is used. */
    bool coloured;
};

/* Nodes are numbered in order, so the lowest set bit gives the height. Node 0 is the source. */
static uint32_t parent_node(uint32_t nodes, uint32_t node)
{
    uint32_t lowest_bit = node & -node;

    if (node == 1U << number_floor_log2(nodes))
        return 0;
    if ((node & 2 * lowest_bit) || node + lowest_bit > nodes)
        return node - lowest_bit;
    return node + lowest_bit;
}

static uint32_t position_of(uint32_t nodes, uint32_t tree, uint32_t node)
{
    if (tree == 0 || node == 0)
        return node;
    return node == nodes ? 1 : node + 1;
}

static uint32_t node_at(uint32_t nodes, uint32_t tree, uint32_t position)
{
    if (tree == 0)
        return position;
    return position == 1 ? nodes : position - 1;
}

static uint32_t supplier(uint32_t members, uint32_t position, uint64_t block)
{
    uint32_t nodes = members - 1, tree = block % 2;

    return position_of(nodes, tree, parent_node(nodes, node_at(nodes, tree, position)));
}

static uint32_t rack_of(const struct rack_layout *racks, uint32_t position)
{
    uint32_t low = 0, high = racks->count;

    while (high - low > 1) {
        uint32_t middle = low + (high - low) / 2;

        if (racks->starts[middle] <= position)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* Returns the position before a rack's first node. The source is no node of its rack's trees. */
static uint32_t base_of(const struct rack_layout *racks, uint32_t rack)
{
    return rack == 0 ? 0 : racks->starts[rack] - 1;
}

/*
 * Returns the position that sends the first or the `second` of the two halves that leave a rack.
 * Among an odd number of nodes the first has no children, and among an even number the first and
 * the last have one each. A source that is alone in its rack sends both.
 */
static uint32_t exit_of(const struct rack_layout *racks, uint32_t rack, bool second)
{
    uint32_t base = base_of(racks, rack), nodes = racks->starts[rack + 1] - 1 - base;

    return base + (nodes == 0 || (second && nodes % 2 == 0) ? nodes : 1);
}

static uint32_t supplier_in_racks(const struct rack_layout *racks, uint32_t position,
                                  uint64_t block)
{
    uint32_t rack = rack_of(racks, position), base = base_of(racks, rack), tree = block % 2;
    uint32_t within = supplier(racks->starts[rack + 1] - base, position - base, block);

    if (within != 0 || rack == 0)
        return base + within;

    uint32_t nodes = racks->count - 1, node = node_at(nodes, tree, rack);
    uint32_t parent = parent_node(nodes, node);
    return exit_of(racks, position_of(nodes, tree, parent), parent == 0 ? tree : node > parent);
}

static uint32_t sender_in(const struct timetable *timetable, uint32_t position, uint32_t tree)
{
    return timetable->racks ? supplier_in_racks(timetable->racks, position, tree)
                            : supplier(timetable->members, position, tree);
}

static uint32_t period(uint32_t members)
{
    return 2;
}

static bool pair_siblings(const struct timetable *timetable, struct edge *edges,
                          struct error *error)
{
    uint32_t members = timetable->members;
    uint32_t *first_out = memory_allocate(members, sizeof *first_out, error);

    if (!first_out)
        return false;
    for (uint32_t edge = 2; edge < 2 * members; edge++) {
        uint32_t *first = &first_out[sender_in(timetable, edge / 2, edge % 2)];

        edges[edge].sibling = *first ? *first : NO_EDGE;
        if (*first)
            edges[*first].sibling = edge;
        else
            *first = edge;
    }
    free(first_out);
    return true;
}

/*
 * Edges that share a sender or a receiver must differ in colour. Such edges form paths and even
 * cycles, so it is enough to alternate along them in both directions from `start`.
 */
static void spread_colours(struct edge *edges, uint32_t start)
{
    if (edges[start].coloured)
        return;
    edges[start].coloured = true;
    for (int direction = 0; direction < 2; direction++) {
        uint32_t at = start;

        for (bool by_sender = direction == 0;; by_sender = !by_sender) {
            uint32_t next = by_sender ? edges[at].sibling : at ^ 1;

            if (next == NO_EDGE || edges[next].coloured)
                break;
            edges[next].colour = !edges[at].colour;
            edges[next].coloured = true;
            at = next;
        }
    }
}

/*
 * Returns the round in which the first block of `tree` reaches `position`. Each hop from the source
 * takes one round, or two if it has the colour of the hop before.
 */
static uint64_t first_round(const struct timetable *timetable, const struct edge *edges,
                            uint32_t position, uint32_t tree)
{
    for (uint64_t rounds = 0;;) {
        uint32_t colour = edges[2 * position + tree].colour;

        position = sender_in(timetable, position, tree);
        if (position == 0)
            return rounds + colour;
        rounds += colour == edges[2 * position + tree].colour ? 2 : 1;
    }
}

static bool time_hops(struct timetable *timetable, struct error *error)
{
    uint32_t members = timetable->members, nodes = members - 1;
    struct edge *edges = memory_allocate(2 * (size_t)members, sizeof *edges, error);

    if (!edges || !pair_siblings(timetable, edges, error)) {
        free(edges);
        return false;
    }
    /* The edge into the first tree's root gets colour 0, so that the source begins with block 0. */
    uint32_t root = 1;
    while (sender_in(timetable, root, 0) != 0)
        root = sender_in(timetable, root, 0);
    spread_colours(edges, 2 * root);
    for (uint32_t tree = 0; tree < 2; tree++)
        for (uint32_t node = 1; node <= nodes; node++)
            spread_colours(edges, 2 * position_of(nodes, tree, node) + tree);

    for (size_t i = 0; i < timetable->hop_count; i++) {
        struct hop *hop = &timetable->hops[i];
        uint32_t tree = hop->block % 2;

        hop->sender = sender_in(timetable, hop->receiver, tree);
        hop->round = first_round(timetable, edges, hop->receiver, tree) + hop->block - tree;
    }
    free(edges);
    return true;
}

const struct schedule tree_schedule = {"tree", supplier, supplier_in_racks, period, time_hops};
