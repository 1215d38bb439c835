/* The kernel's news of its interfaces. It shows a loss of link that is over before the next poll.
 */
#pragma once

#include <libmnl/libmnl.h>

/* NULL if the kernel refuses. The other functions then do nothing. */
struct mnl_socket *link_events_open(void);
void link_events_close(struct mnl_socket *events);
/* Calls `lost` with the index of each interface that was without a link since the last call. */
void link_events_read(struct mnl_socket *events, void (*lost)(unsigned interface, void *context),
                      void *context);
