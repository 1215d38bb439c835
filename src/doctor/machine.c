/* Finds the NUMA nodes of CPUs and NICs, and counts receive queues. */
#include "weir/doctor/machine.h"

#include "weir/doctor/doctor.h"
#include "weir/doctor/sysfs.h"

int machine_cpu_node(const char *root, unsigned cpu)
{
    for (int node = 0; node < NODES_MAX; node++)
        if (file_exists(root, CPU_DIRECTORY "/cpu%u/node%d", cpu, node))
            return node;
    return 0;
}

int machine_card_node(const char *root, const struct config_device *device)
{
    if (device->kind != DEVICE_PCI)
        return -1;

    long node = file_number(root, PCI_DIRECTORY "/%s/numa_node", card_address(device).text);

    return node >= 0 && node < NODES_MAX ? (int)node : -1;
}

unsigned machine_receive_queues(const char *root, const char *interface)
{
    unsigned count = 1;

    while (file_exists(root, "/sys/class/net/%s/queues/rx-%u", interface, count))
        count++;
    return count;
}
