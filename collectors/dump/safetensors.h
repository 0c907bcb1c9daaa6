// The name and the header of a dump file.
#pragma once

#include <string>
#include <string_view>

#include "collectors/dump/writer.h"

namespace cutap::dump {

// All that precedes the tensor's bytes in its file.
std::string safetensors_header(const Capture& capture, std::string_view rank);

// At most 100 letters, digits and "._-", starting with neither "." nor "-". Different texts may give the
// same.
std::string file_name_part(std::string_view text);

}  // namespace cutap::dump
