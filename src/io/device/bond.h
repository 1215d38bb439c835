/* The members of a bond. */
#pragma once

#include "ethdev.h"

/* What carries its frames: a bond's members, or else itself. NULL past the last. */
struct nic *nic_card(struct nic *nic, unsigned index);

/* Workers leave the member alone from their next turn on. */
void bond_remove_member(struct nic *nic, struct nic *card);
/* Resets a member that was removed, and adds it again. */
bool bond_reset_member(struct nic *nic, struct nic *card, struct error *error);
/* Logs changes of a bond's members. True if its MAC has moved to another. False for no bond. */
bool bond_watch(struct nic *nic);
bool bond_member_status(struct nic *nic, unsigned index, struct member_status *status);
