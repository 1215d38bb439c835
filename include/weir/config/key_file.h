/* How many bytes `cluster.key-file` may hold. */
#pragma once

enum { KEY_FILE_MIN = 32, KEY_FILE_MAX = 4096 };
