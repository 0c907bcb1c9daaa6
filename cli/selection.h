#pragma once

#include "cli/commands.h"
#include "exporters/records.h"

namespace cutap::cli {

// Throws Error for a folder that cannot be listed. One that does not exist yet is merely empty.
void require_usable_folder(const std::string& folder);

// A damaged record in a folder is skipped and listed. One that the user named throws Error.
exporters::Records read_selection(const Selection& selection, record::Depth depth);

}  // namespace cutap::cli
