/* Whether the devices exist, DPDK can have them, and the workers are near them. */
#include <net/if.h>
#include <string.h>

#include "checks.h"

enum { PCI_CLASS_SHIFT = 16, PCI_CLASS_NETWORK = 2, PCI_CLASS_BRIDGE = 6 };

static struct line driver_of(const struct doctor *doctor, const char *address)
{
    return file_link(doctor->root, PCI_DIRECTORY "/%s/driver", address);
}

static long class_of(const struct doctor *doctor, const char *address)
{
    return file_number(doctor->root, PCI_DIRECTORY "/%s/class", address) / (1 << PCI_CLASS_SHIFT);
}

static bool is_card(const struct doctor *doctor, const struct config_device *device)
{
    return device->kind == DEVICE_PCI &&
           class_of(doctor, card_address(device).text) == PCI_CLASS_NETWORK;
}

/* DPDK reaches these cards through their kernel driver. */
static bool is_bifurcated(const char *driver)
{
    return !strcmp(driver, "mlx5_core") || !strcmp(driver, "mlx4_core") || !strcmp(driver, "mana");
}

static bool is_uio(const char *driver)
{
    return !strcmp(driver, "igb_uio") || !strcmp(driver, "uio_pci_generic");
}

/* The name of an interface of the card that is up, or an empty one. */
static struct line interface_in_use(const struct doctor *doctor, const char *address)
{
    static const char *const places[] = {"net", "virtio*/net"};
    struct line name = {""};

    for (size_t place = 0; place < ARRAY_SIZE(places); place++) {
        glob_t names = file_names(doctor->root, PCI_DIRECTORY "/%s/%s/*", address, places[place]);

        for (size_t i = 0; i < names.gl_pathc; i++) {
            long flags = file_number(doctor->root, "/sys/class/net/%s/flags", names.gl_pathv[i]);

            if (flags > 0 && flags & IFF_UP)
                snprintf(name.text, sizeof(name.text), "%s", names.gl_pathv[i]);
        }
        globfree(&names);
    }
    return name;
}

static void check_binding(struct doctor *doctor, const char *label, const char *address)
{
    struct line driver = driver_of(doctor, address), use = interface_in_use(doctor, address);
    bool loaded = file_exists(doctor->root, "/sys/bus/pci/drivers/vfio-pci");

    if (!strcmp(driver.text, "vfio-pci") || is_bifurcated(driver.text) || is_uio(driver.text)) {
        report(doctor, FINDING_OK, "%s: it is bound to %s", label, driver.text);
        return;
    }
    report(doctor, FINDING_ERROR, "%s: it is bound to %s, not to vfio-pci%s%s", label,
           driver.text[0] ? driver.text : "no driver",
           use.text[0] ? "; binding it takes away the kernel's interface " : "", use.text);
    fix(doctor, "%sdpdk-devbind.py --bind=vfio-pci %s", loaded ? "" : "modprobe vfio-pci && ",
        address);
}

static void check_card(struct doctor *doctor, const char *label, const struct config_device *device)
{
    struct line address = card_address(device);

    if (!file_exists(doctor->root, PCI_DIRECTORY "/%s", address.text))
        report(doctor, FINDING_ERROR,
               "%s: this machine has no such PCI device; `lspci -D` lists them", label);
    else if (!is_card(doctor, device))
        report(doctor, FINDING_ERROR, "%s: it is not a network card; `lspci -D` lists them", label);
    else
        check_binding(doctor, label, address.text);
}

/* Unlike /sys/class/net, this file always shows the network namespace of its reader. */
static void check_interface(struct doctor *doctor, const char *label, const char *name)
{
    if (file_value(doctor->root, "/proc/net/dev", name).text[0])
        report(doctor, FINDING_OK, "%s: the interface exists", label);
    else if (file_exists(doctor->root, "/proc/net/dev"))
        report(doctor, FINDING_ERROR, "%s: there is no such interface; `ip link` lists them",
               label);
}

void check_device(struct doctor *doctor, const char *label, const struct config_device *device)
{
    if (device->kind == DEVICE_PCI)
        check_card(doctor, label, device);
    else if (device->kind == DEVICE_AF_PACKET || device->kind == DEVICE_AF_XDP)
        check_interface(doctor, label, device->name);
}

static bool is_in_config(const struct config *config, const char *address)
{
    for (size_t port = 0; port < config->ports.count; port++) {
        const struct config_device *whole = &config->ports.items[port].device;

        for (size_t i = 0; i < config_part_count(whole); i++) {
            const struct config_device *part = config_part(whole, i);

            if (part->kind == DEVICE_PCI && !strcmp(card_address(part).text, address))
                return true;
        }
    }
    return false;
}

/* vfio opens a group only if the kernel drives none of it. weir's own cards have their finding. */
static void check_group(struct doctor *doctor, const char *label, const char *address)
{
    glob_t mates = file_names(doctor->root, PCI_DIRECTORY "/%s/iommu_group/devices/*", address);
    size_t before = doctor->findings.count;

    for (size_t i = 0; i < mates.gl_pathc; i++) {
        const char *mate = mates.gl_pathv[i];
        struct line driver = driver_of(doctor, mate);

        if (driver.text[0] && strcmp(driver.text, "vfio-pci") != 0 &&
            strcmp(driver.text, "pci-stub") != 0 && class_of(doctor, mate) != PCI_CLASS_BRIDGE &&
            !is_in_config(doctor->config, mate))
            report(doctor, FINDING_ERROR,
                   "%s: %s is in its IOMMU group and bound to %s; bind that to vfio-pci too if the "
                   "machine can do without it, or move the card to another slot",
                   label, mate, driver.text);
    }
    if (doctor->findings.count == before)
        report(doctor, FINDING_OK, "%s: it is behind the IOMMU", label);
    globfree(&mates);
}

static void report_no_iommu(struct doctor *doctor, const char *label, enum finding_level level)
{
    bool is_intel =
        !strcmp(file_value(doctor->root, "/proc/cpuinfo", "vendor_id").text, "GenuineIntel");
    bool asked = strstr(file_line(doctor->root, "/proc/cmdline").text, "intel_iommu=on");

    report(doctor, level, "%s: %s; turn the IOMMU on in the firmware%s, and reboot", label,
           level == FINDING_ERROR ? "vfio-pci needs an IOMMU, and there is none"
                                  : "no IOMMU keeps it from writing to any memory",
           is_intel && !asked ? " and the kernel" : "");
    if (is_intel && !asked)
        fix_at_boot(doctor, "intel_iommu=on");
}

void check_iommu(struct doctor *doctor, const char *label, const struct config_device *device)
{
    if (!is_card(doctor, device))
        return;

    struct line address = card_address(device), driver = driver_of(doctor, address.text);
    struct line group = file_line(doctor->root, PCI_DIRECTORY "/%s/iommu_group/name", address.text);
    bool has_group = file_exists(doctor->root, PCI_DIRECTORY "/%s/iommu_group", address.text);
    bool does_without =
        is_uio(driver.text) ||
        file_line(doctor->root, "/sys/module/vfio/parameters/enable_unsafe_noiommu_mode").text[0] ==
            'Y';

    if (is_bifurcated(driver.text))
        return;
    if (has_group && strcmp(group.text, "vfio-noiommu") != 0)
        check_group(doctor, label, address.text);
    else
        report_no_iommu(doctor, label, does_without ? FINDING_WARNING : FINDING_ERROR);
}

static long node_of(const struct doctor *doctor, const struct config_device *device)
{
    if (device->kind == DEVICE_AF_PACKET || device->kind == DEVICE_AF_XDP)
        return file_number(doctor->root, "/sys/class/net/%s/device/numa_node", device->name);
    return machine_card_node(doctor->root, device);
}

void check_numa(struct doctor *doctor, const char *label, const struct config_device *device)
{
    long node = node_of(doctor, device);

    if (node < 0)
        return;

    cpu_set_t near = file_cpus(doctor->root, NODE_DIRECTORY "/node%ld/cpulist", node);
    cpu_set_t far = cpus_without(doctor->workers, &near);

    if (CPU_COUNT(&near) == 0)
        report(doctor, FINDING_OK, "%s: it is on NUMA node %ld, which has no CPU", label, node);
    else if (CPU_COUNT(&far) == 0)
        report(doctor, FINDING_OK, "%s: it is on NUMA node %ld, with the workers", label, node);
    else
        report(doctor, FINDING_WARNING,
               "%s: it is on NUMA node %ld, and CPU %s is not; choose `workers` from %s", label,
               node, cpus_text(&far).text, cpus_text(&near).text);
}
