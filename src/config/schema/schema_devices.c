/* A port's `device`: one by its name, a VLAN or a bond. */
#include <ctype.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "weir/config/words.h"

#include "schema.h"

enum { DEVARGS_MAX_BYTES = 1024 };

enum { SOCKET_PATH_MAX = sizeof((struct sockaddr_un){0}.sun_path) - 1 };

static const char *const device_prefixes[] = {
    [DEVICE_PCI] = "pci:",       [DEVICE_TAP] = "tap:",   [DEVICE_AF_PACKET] = "af_packet:",
    [DEVICE_AF_XDP] = "af_xdp:", [DEVICE_VDEV] = "vdev:", [DEVICE_MEMIF] = "memif:",
};

static bool starts_like(const char *text, const char *pattern)
{
    for (; *pattern; pattern++, text++) {
        if (*pattern == 'x' ? !isxdigit((unsigned char)*text) : *text != *pattern)
            return false;
    }
    return !*text || *text == ',';
}

/* Gives one spelling, so that the same device is recognized. Driver arguments follow a comma. */
static char *pci_name(const char *text)
{
    bool has_domain = starts_like(text, "xxxx:xx:xx.x") || starts_like(text, "xxxxx:xx:xx.x");

    if (!has_domain && !starts_like(text, "xx:xx.x"))
        return NULL;

    char *name = xasprintf("%s%s", has_domain ? "" : "0000:", text);

    for (char *at = name; *at && *at != ','; at++)
        *at = (char)tolower((unsigned char)*at);
    return name;
}

static bool name_device(const struct scalar *scalar, const char *name, struct config_device *device)
{
    if (device->kind == DEVICE_PCI) {
        device->name = pci_name(name);
        return device->name || fail(scalar->error, "%s is not a PCI address such as 0000:3b:00.0",
                                    quote(name).text);
    }
    device->name = xstrdup(name);
    if (device->kind == DEVICE_VDEV)
        return *name != '\0';
    if (device->kind == DEVICE_MEMIF)
        return (*name == '/' && strlen(name) <= SOCKET_PATH_MAX) ||
               fail(scalar->error, "%s is not an absolute path of up to %d bytes", quote(name).text,
                    SOCKET_PATH_MAX);
    return is_interface_name(name) ||
           fail(scalar->error, "%s is not an interface name of up to %d letters, digits, - _ and .",
                quote(name).text, IFNAMSIZ - 1);
}

static bool parse_device(const struct scalar *scalar, void *value)
{
    struct config_device *device = value;
    char *checked;
    bool is_text = parse_text(scalar, &checked);

    free(checked);
    for (size_t kind = 0; is_text && kind < ARRAY_SIZE(device_prefixes); kind++) {
        size_t size = strlen(device_prefixes[kind]);

        if (!strncasecmp(scalar->text, device_prefixes[kind], size)) {
            device->kind = kind;
            return name_device(scalar, scalar->text + size, device);
        }
    }
    return false;
}

char *config_device_text(const struct config_device *device)
{
    const char *prefix = device->kind == DEVICE_VLAN   ? ""
                         : device->kind == DEVICE_BOND ? "bond:"
                                                       : device_prefixes[device->kind];

    return xasprintf("%s%s", prefix, device->name);
}

static char *format_device(const struct type *type, const struct config *config, const void *value)
{
    return config_device_text(value);
}

static const struct type plain_device_type = SCALAR(
    struct config_device, device, .max = DEVARGS_MAX_BYTES,
    .expects =
        "pci:ADDRESS, tap:NAME, af_packet:INTERFACE, af_xdp:INTERFACE, memif:PATH or vdev:DEVARGS");

#define PORT(...) FIELD(config_port, __VA_ARGS__)

static const struct field vlan_fields[] = {
    PORT("parent", device.name, &port_name_type, .required = true),
    PORT("vlan", options.vlan, NUMBER(1, 4094), .required = true),
    {0},
};

static const struct type vlan_type =
    RECORD(config_port, vlan_fields, .noun = "a VLAN",
           .shorthand = &(const struct field)PORT("device", device, &plain_device_type));

static bool parse_member(const struct scalar *scalar, void *value)
{
    const struct config_device *member = value;

    return parse_device(scalar, value) &&
           (member->kind == DEVICE_PCI || member->kind == DEVICE_VDEV);
}

/* Its field says only what memory it owns. */
static const struct type member_type = {
    .size = sizeof(struct config_device),
    .parse = parse_member,
    .format = format_device,
    .fields = (const struct field[]){FIELD(config_device, "bond", name, &name_type), {0}},
    .max = DEVARGS_MAX_BYTES,
    .expects = "pci:ADDRESS or vdev:DEVARGS",
};

static const struct type members_type = {.shape = SHAPE_LIST,
                                         .size = sizeof(struct list),
                                         .item = &member_type,
                                         .min = 1,
                                         .max = BOND_MEMBERS_MAX};

static const char *const bond_modes[] = {
    [BOND_LACP] = "lacp", [BOND_ACTIVE_BACKUP] = "active-backup", NULL};

static const struct field bond_fields[] = {
    PORT("bond", device.members, &members_type, .required = true),
    PORT("mode", device.mode, &(const struct type)SCALAR(uint32_t, choice, .words = bond_modes),
         .required = true),
    {0},
};

static const struct type bond_type = RECORD(config_port, bond_fields, .noun = "a bond");

static bool read_device(struct reader *reader, const struct node *node, void *port)
{
    struct config_device *device = &((struct config_port *)port)->device;
    bool is_bond = node_get(node, "bond") || node_get(node, "mode");
    bool sound = value_read(reader, is_bond ? &bond_type : &vlan_type, "device", node, port);

    if (node->kind == NODE_MAPPING)
        device->kind = is_bond ? DEVICE_BOND : DEVICE_VLAN;
    if (is_bond)
        device->name = xstrdup(bond_modes[device->mode]);
    return sound;
}

static struct node *write_device(struct writer *writer, const void *port)
{
    bool is_bond = ((const struct config_port *)port)->device.kind == DEVICE_BOND;

    return value_write(writer, is_bond ? &bond_type : &vlan_type, port);
}

/* Has one of two sets of keys. Its own fields say only what memory it owns. */
const struct type device_type = {
    .shape = SHAPE_RECORD,
    .size = sizeof(struct config_port),
    .fields = (const struct field[]){PORT("parent", device.name, &port_name_type),
                                     PORT("bond", device.members, &members_type),
                                     {0}},
    .read = read_device,
    .write = write_device,
};
