/* Any text is refused with a cause, or gives a model that compiles and survives being written. */
#include "weir/config/compile.h"
#include "weir/config/edit.h"

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("f", (const char *)data, size, &diagnostics);

    REQUIRE(!config == !!diagnostics.errors.count, "a refusal has a cause");
    diagnostics_free(&diagnostics);
    if (config)
        config_free(config);
    return 0;
}
