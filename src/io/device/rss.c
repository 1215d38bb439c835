/* Loads a card's RSS table, and samples frames to check that it obeys. */
#include "rss.h"

#include <inttypes.h>

#include <rte_ethdev.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/net/dissect.h"

#include "bond.h"

/* A few odd frames prove nothing: cards differ over tunnels and extension headers. */
enum { SAMPLES_A_WATCH = 8, SAMPLES_A_VERDICT = 128, TOLERATED_ONE_IN = 8 };

static void predict(struct nic *nic)
{
    const struct engines_setup *setup = &nic->platform->setup;

    if (!nic->rss.ownership)
        nic->rss.ownership = xcalloc(1, sizeof(*nic->rss.ownership));
    ownership_init(nic->rss.ownership, setup->workers);
    if (setup->reta_size)
        ownership_narrow(nic->rss.ownership, setup->reta_size);
    for (unsigned i = 0; i < nic->rx_queues; i++) {
        nic->queues[i].samples.ownership = nic->rss.ownership;
        nic->queues[i].samples.queues = nic->rx_queues;
    }
}

/*
 * bnxt learns its table's size only as it is configured. mlx5 then reports as few slots as it has
 * queues, but still takes the size that it offered before.
 */
static unsigned table_size(const struct nic *card)
{
    struct rte_eth_dev_info now;

    if (rte_eth_dev_info_get(card->port, &now) != 0 || now.reta_size < RTE_ETH_RSS_RETA_SIZE_64)
        return card->rss.offered_size;
    return now.reta_size;
}

static bool load_card(const struct nic *nic, uint16_t port, unsigned size)
{
    struct rte_eth_rss_reta_entry64 *groups =
        xcalloc(size / RTE_ETH_RETA_GROUP_SIZE + 1, sizeof(*groups));

    for (unsigned i = 0; i < size; i++) {
        struct rte_eth_rss_reta_entry64 *group = &groups[i / RTE_ETH_RETA_GROUP_SIZE];

        group->mask |= RTE_BIT64(i % RTE_ETH_RETA_GROUP_SIZE);
        group->reta[i % RTE_ETH_RETA_GROUP_SIZE] =
            nic->rss.ownership->reta[i % RETA_SIZE] % nic->rx_queues;
    }

    bool loaded = size > 0 && rte_eth_dev_rss_reta_update(port, groups, size) == 0;

    free(groups);
    return loaded;
}

/* A bond would pass the table on, but with the sizes that its members had as they joined. */
void rss_load_table(struct nic *nic)
{
    const struct nic *card;

    nic->rss.loaded = nic->rss_mode == RSS_WITH_OUR_KEY;
    if (!nic->rss.loaded)
        return;
    if (!nic->rss.ownership)
        predict(nic);
    nic->rss.watched = false;
    nic->rss.table_size = UINT16_MAX;
    for (unsigned i = 0; (card = nic_card(nic, i)); i++) {
        if (!ethdev_takes_calls(card))
            continue;

        unsigned size = table_size(card);

        nic->rss.table_size = RTE_MIN(nic->rss.table_size, size);
        nic->rss.loaded &= load_card(nic, card->port, size);
    }
}

void rss_agree(struct engines_setup *setup, struct nic *nics, unsigned count)
{
    for (const struct nic *nic = nics; nic < nics + count; nic++)
        if (nic->rss.loaded && nic->rss.table_size == RTE_ETH_RSS_RETA_SIZE_64)
            setup->reta_size = RTE_ETH_RSS_RETA_SIZE_64;
    for (struct nic *nic = nics; nic < nics + count; nic++) {
        if (nic->rss.loaded) {
            predict(nic);
            rss_load_table(nic);
        }
    }
}

void rss_sample(struct queue *queue, struct rte_mbuf *const *frames, unsigned count)
{
    struct rss_samples *samples = &queue->samples;
    uint64_t wanted = counter_read(&samples->wanted) - samples->taken;

    for (unsigned i = 0; i < count && i < wanted; i++) {
        struct dissection dissection =
            dissect_frame(rte_pktmbuf_mtod(frames[i], const uint8_t *), frames[i]->data_len);

        counter_add(&samples->taken, 1);
        if (!dissection.has_ports)
            continue;
        counter_add(&samples->counts.checked, 1);
        if (ownership_of(samples->ownership, &dissection.tuple) % samples->queues != queue->index)
            counter_add(&samples->counts.misplaced, 1);
    }
}

struct rss_counts rss_counts(const struct nic *nic)
{
    struct rss_counts sum = {0};

    for (unsigned i = 0; i < nic->rx_queues; i++) {
        sum.misplaced += counter_read(&nic->queues[i].samples.counts.misplaced);
        sum.checked += counter_read(&nic->queues[i].samples.counts.checked);
    }
    return sum;
}

/* The verdict stands, because one large flow may well lie on the right queue by chance. */
static void judge(struct nic *nic)
{
    struct rss_counts now = rss_counts(nic);
    uint64_t checked = now.checked - nic->rss.judged.checked;
    uint64_t misplaced = now.misplaced - nic->rss.judged.misplaced;

    if (nic->rss.disproved || checked < SAMPLES_A_VERDICT)
        return;
    nic->rss.judged = now;
    nic->rss.disproved = misplaced > checked / TOLERATED_ONE_IN;
    if (nic->rss.disproved)
        log_warning("port %s: the device does not hash as it was told: %" PRIu64 " of %" PRIu64
                    " sampled packets came on the wrong queue. Workers pass such packets on, "
                    "which costs speed",
                    nic->port_name, misplaced, checked);
}

void rss_watch(struct nic *nic)
{
    if (!nic->rss.loaded || nic->rx_queues < 2)
        return;
    judge(nic);
    /* At first the queues may hold frames from before the table was loaded. */
    for (unsigned i = 0; nic->rss.watched && i < nic->rx_queues; i++) {
        struct rss_samples *samples = &nic->queues[i].samples;

        if (counter_read(&samples->taken) == samples->wanted)
            counter_add(&samples->wanted, SAMPLES_A_WATCH);
    }
    nic->rss.watched = true;
}
