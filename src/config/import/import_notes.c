/* What an import says: a note for each thing that it leaves out, or why it gives up. */
#include <stdlib.h>
#include <string.h>

#include "import.h"

bool import_within(struct import *import, uint32_t line, size_t amount, size_t limit,
                   const char *what)
{
    if (amount > limit && !import->refusal.cause)
        import->refusal =
            (struct remark){{line, 0}, xasprintf("more than the limit of %zu %s", limit, what)};
    return !import->refusal.cause;
}

bool import_spend(struct import *import, const struct statement *statement, size_t addresses)
{
    import->addresses_read += addresses;
    return import_within(import, statement->line, import->addresses_read, IMPORT_ADDRESSES_MAX,
                         "addresses from groups, counted for each service that names one");
}

bool import_may_note(struct import *import, uint32_t line, size_t count)
{
    return import_within(import, line, count + 1, IMPORT_NOTES_MAX,
                         "things that are not carried over");
}

bool import_add_note(struct import *import, uint32_t line, char *cause)
{
    if (import_may_note(import, line, import->notes.count))
        *APPEND(import->notes) = (struct remark){{line, 0}, cause};
    else
        free(cause);
    return false;
}

void mark_used(struct statement *statement)
{
    statement->used = true;
    for (size_t i = 0; i < statement->children.count; i++)
        mark_used(statement->children.items[i]);
}

bool import_skip(struct import *import, struct statement *statement, const char *why)
{
    /* A group's lines come by once for each service that names it. */
    if (statement->skipped)
        return false;
    statement->skipped = true;
    mark_used(statement);
    return note(import, statement->line, "%s is not carried over: %s",
                statement_text(statement).text, why);
}

static const struct {
    const char *keywords, *why;
} reasons[] = {
    {"vrrp_script vrrp_track_file vrrp_track_process track_script track_file track_process "
     "track_bfd",
     "weir watches only its links and workers; a script can run weirctl node drain"},
    {"track_interface dont_track_primary", "the link of every port counts"},
    {"use_vmac use_vmac_addr vmac_xmit_base", "weir uses each port's own MAC"},
    {"preempt_delay", "weir preempts as soon as it is in sync"},
    {"static_ipaddress static_routes virtual_routes", "write these under ports and routes"},
    {"notify_up notify_down quorum_up quorum_down omega notify notify_master notify_backup "
     "notify_fault notify_stop",
     "weir runs no scripts on events"},
    {"url", "a health check has one path"},
    {"digest", "weir compares no digest, so any body passes; see health.expect"},
    {"nb_get_retry", "keepalived ignores it too, outside HTTP_GET and SSL_GET"},
    {"lb_kind", "keepalived ignores it too: a real_server takes lvs_method"},
    {"bindto bind_port bind_if", "checks come from the address of weir's port"},
    {"warmup", "weir checks a new backend at once"},
    {"host", "weir checks only the server's own address"},
    {"ha_suspend", "weir checks backends all the time"},
    {"nat_mask net_mask", "keepalived ignores it too"},
    {"lvs_sync_daemon_interface", "connections outlive a failover only under \"cluster\""},
    {"lthreshold", "a backend takes connections whenever it is under max-connections"},
    {"virtual_server_group local_address_group deny_address_group allow_address_group",
     "no imported service uses it"},
    {"virtual_server real_server vrrp_instance", "it is inside another block; is a } missing?"},
};

static const char *reason_for(const struct statement *statement)
{
    const char *keyword = statement_word(statement, 0);

    if (statement->overridden)
        return "a later line replaces it";
    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
        if (is_one_of(keyword, reasons[i].keywords))
            return reasons[i].why;
    }
    if (*keyword && strchr("$@~", *keyword))
        return "parameters and conditions are not expanded";
    return "weir has no such setting here";
}

void note_unused(struct import *import, const struct statement *parent)
{
    for (size_t i = 0; i < parent->children.count && !import->refusal.cause; i++) {
        struct statement *child = parent->children.items[i];

        if (child->used)
            note_unused(import, child);
        else
            import_skip(import, child, reason_for(child));
    }
}

/* True if the note says that its line is left out. It then gives the advice, and only once. */
static bool advise_on_loss(struct remark *remark, const char *advice)
{
    char *cause = remark->cause;

    if (!strstr(cause, " is not carried over"))
        return false;
    remark->cause = xasprintf("%s%s", cause, strstr(cause, advice) ? "" : advice);
    free(cause);
    return true;
}

static void note_lookalikes(struct import *import)
{
    size_t at = 0, count = import->notes.count;

    SORT(import->notes, finding_compare);
    for (size_t i = 0; i < import->lookalikes.count; i++) {
        const struct lookalike *found = &import->lookalikes.items[i];
        bool lost = false;

        for (; at < count && import->notes.items[at].place.line <= found->line; at++)
            if (import->notes.items[at].place.line == found->line)
                lost |= advise_on_loss(&import->notes.items[at], found->advice);
        if (!lost)
            note(import, found->line, "%s is read as it stands%s", found->text.text, found->advice);
    }
}

/* `source` is where to start looking. */
static void add_line(const struct import *import, const struct import_source **source,
                     const struct remark *finding, struct lines *lines)
{
    const struct import_source *last = import->sources.items + import->sources.count - 1;

    while (*source < last && (*source)[1].base < finding->place.line)
        ++*source;

    char *line = xasprintf("%s:%u: %s", (*source)->path, finding->place.line - (*source)->base,
                           finding->cause);

    /* A note becomes a comment of the new file, and a path may have any bytes. */
    *APPEND(*lines) = spell_out(line);
    free(line);
}

void import_deliver(struct import *import, struct diagnostics *diagnostics)
{
    const struct import_source *source = import->sources.items;

    note_lookalikes(import);

    struct remark *notes = import->notes.items;

    if (import->refusal.cause) {
        add_line(import, &source, &import->refusal, &diagnostics->errors);
        return;
    }
    SORT(import->notes, finding_compare);
    for (size_t i = 0; notes && i < import->notes.count; i++) {
        if (!i || finding_compare(&notes[i - 1], &notes[i]) != 0)
            add_line(import, &source, &notes[i], &diagnostics->warnings);
    }
}
