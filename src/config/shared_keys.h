/* One node's file, as the other nodes of its cluster take it. */
#pragma once

#include "config/yaml/node.h"

/* Unless the document names the running node, gives it that node's own keys. True if it has. */
bool document_keep_own_keys(struct document *document, const struct config *running);
