/* What the checks share: finding a value's place, and finding overlaps without comparing pairs. */
#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *family_word(enum family family)
{
    return family == IPV4 ? "IPv4" : "IPv6";
}

static int compare_origins(const void *a, const void *b)
{
    return place_compare(((const struct origin *)a)->place, ((const struct origin *)b)->place);
}

void origins_sort(struct origins *origins)
{
    SORT(origins->records, compare_origins);
}

static const struct node *owner_node(const struct origins *origins, const struct place *owner)
{
    if (!owner || !origins->records.count)
        return owner ? NULL : origins->root;

    const struct origin *found =
        bsearch(&(struct origin){.place = *owner}, origins->records.items, origins->records.count,
                sizeof(struct origin), compare_origins);

    return found ? found->node : NULL;
}

static const struct node *follow_keys(const struct node *node, const char *keys)
{
    const char *dot = strchr(keys, '.');
    struct text first;

    if (!dot)
        return node_get(node, keys);
    snprintf(first.text, sizeof(first.text), "%.*s", (int)(dot - keys), keys);
    return follow_keys(node_get(node, first.text), dot + 1);
}

static struct place spot_place(const struct check *check, struct spot spot)
{
    const struct node *node =
        spot.key ? follow_keys(owner_node(&check->origins, spot.owner), spot.key) : NULL;

    if (!node)
        return spot.owner ? *spot.owner : (struct place){1, 1};
    if (spot.index && node->kind >= NODE_SEQUENCE) {
        size_t child = (spot.index - 1) * (node->kind == NODE_MAPPING ? 2 : 1);

        if (child < node->count)
            return node->children[child]->place;
    }
    return node->place;
}

bool check_report(struct check *check, enum severity severity, struct spot spot, char *cause)
{
    return report_add(check->report, severity, spot_place(check, spot), cause);
}

struct claim claim_prefix(const struct prefix *prefix)
{
    unsigned __int128 first = addr_number(&prefix->addr);
    unsigned __int128 rest = prefix->length == 128 ? 0 : ~(unsigned __int128)0 >> prefix->length;

    return (struct claim){
        .group = addr_family(&prefix->addr), .first = first & ~rest, .last = first | rest};
}

struct claim claim_range(const struct address_range *range)
{
    unsigned __int128 first = addr_number(&range->first);

    return (struct claim){
        .group = addr_family(&range->first), .first = first, .last = first + range->count - 1};
}

static int compare_scopes(const struct claim *a, const struct claim *b)
{
    if (a->group != b->group)
        return a->group < b->group ? -1 : 1;
    return addr_compare(&a->key, &b->key);
}

static int compare_claims(const void *left, const void *right)
{
    const struct claim *a = left, *b = right;
    int order = compare_scopes(a, b);

    return order ? order : (a->first > b->first) - (a->first < b->first);
}

void claims_sort(struct claims *claims)
{
    SORT(*claims, compare_claims);
}

/* What a command added has no place, and is later than anything in the file. */
static bool stands_before(struct spot a, struct spot b)
{
    if (a.owner == b.owner || !a.owner || !b.owner)
        return a.owner == b.owner ? a.index <= b.index : a.owner != NULL;
    if (!a.owner->line || !b.owner->line)
        return a.owner->line || (!b.owner->line && a.owner < b.owner);
    return place_compare(*a.owner, *b.owner) <= 0;
}

void claims_settle(struct check *check, struct claims *claims,
                   void (*clash)(struct check *check, const struct claim *earlier,
                                 const struct claim *later))
{
    const struct claim *furthest = NULL;

    claims_sort(claims);
    for (size_t i = 0; i < claims->count && !report_is_full(check->report, SEVERITY_ERROR); i++) {
        const struct claim *claim = &claims->items[i];
        bool overlaps =
            furthest && compare_scopes(furthest, claim) == 0 && claim->first <= furthest->last;

        if (overlaps && stands_before(furthest->spot, claim->spot))
            clash(check, furthest, claim);
        else if (overlaps)
            clash(check, claim, furthest);
        if (!overlaps || claim->last > furthest->last)
            furthest = claim;
    }
    free(claims->items);
    *claims = (struct claims){0};
}

void refuse_overlap(struct check *check, const struct claim *earlier, const struct claim *later)
{
    struct text where = {""};

    if (check->origins.root)
        snprintf(where.text, sizeof(where.text), " on line %u",
                 spot_place(check, earlier->spot).line);
    refuse(check, later->spot, "%s: overlaps %s%s%s%s", later->spot.key, earlier->noun,
           earlier->name ? " " : "", earlier->name ? quote(earlier->name).text : "", where.text);
}
