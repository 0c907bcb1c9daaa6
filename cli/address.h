#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cutap::cli {

inline constexpr const char* kDefaultListen = "127.0.0.1:19400";

struct Address {
  std::string host;  // Numeric, and in brackets for IPv6.
  uint16_t port = 0;

  std::string text() const { return host + ":" + std::to_string(port); }
};

// Reads --listen: HOST:PORT, PORT (on loopback), :PORT (on every interface), or "off", which gives nothing.
// Throws Error.
std::optional<Address> parse_listen(std::string_view text);

// Why nothing can listen there, as an errno value, or 0.
int bind_error(const Address& address);

}  // namespace cutap::cli
