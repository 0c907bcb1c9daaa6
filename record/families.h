#pragma once

#include <vector>

#include "record/snapshot.h"

namespace cutap::record {

// Decodes a snapshot's metric tables. Throws UnreadableRecord where they contradict themselves.
std::vector<Family> decode_families(const Snapshot& snapshot);

}  // namespace cutap::record
