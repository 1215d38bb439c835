/*
 * Preloaded into weir, this hides the DPDK drivers that no lab has a device for. Loading all that
 * Debian ships takes much of each start, and most of one on an emulated CPU.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>

static const char *const kept[] = {
    "_bus_pci.",   "_bus_vdev.", "_mempool_ring.", "_net_af_packet.", "_net_af_xdp.", "_net_bond.",
    "_net_memif.", "_net_null.", "_net_ring.",     "_net_tap.",       "_net_virtio.",
};

static bool is_hidden(const char *name)
{
    for (size_t i = 0; i < sizeof(kept) / sizeof(*kept); i++)
        if (strstr(name, kept[i]))
            return false;
    return strncmp(name, "librte_", strlen("librte_")) == 0;
}

/* DPDK is built with 64-bit file offsets, so this is its readdir(). */
struct dirent64 *readdir64(DIR *dirp)
{
    __typeof__(&readdir64) real = (__typeof__(&readdir64))dlsym(RTLD_NEXT, "readdir64");
    struct dirent64 *entry = real(dirp);

    while (entry && is_hidden(entry->d_name))
        entry = real(dirp);
    return entry;
}
