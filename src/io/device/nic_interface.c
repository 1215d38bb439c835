/* Brings up a device's kernel interface, and asks after its link. */
#include "nic_interface.h"

#include <errno.h>
#include <net/if.h>

bool nic_raise_interface(struct nic *nic, struct error *error)
{
    int mtu = netif_mtu(nic->name);

    if (mtu < 0)
        return fail(error, "there is no such interface; `ip link` lists them");
    nic->interface = if_nametoindex(nic->name);
    if (mtu < (int)nic->mtu && !netif_set_mtu(nic->name, nic->mtu))
        return fail(error, "cannot raise its MTU from %d to %u: %s", mtu, nic->mtu,
                    strerror(errno));
    if (!netif_change_flags(nic->name, IFF_UP, 0))
        return fail(error, "cannot bring it up: %s", strerror(errno));
    return true;
}

bool nic_interface_is_up(const struct nic *nic)
{
    int flags = netif_flags(nic->name);

    return flags >= 0 && (flags & IFF_RUNNING);
}

bool nic_interface_has_gone(const struct nic *nic)
{
    return !if_indextoname(nic->interface, (char[IFNAMSIZ]){0}) && errno == ENXIO;
}
