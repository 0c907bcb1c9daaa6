#include "cli/address.h"

#include <fmt/core.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <memory>

#include "cli/error.h"

namespace cutap::cli {
namespace {

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Resolved resolve_host(std::string_view host, uint16_t port) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(std::string(host).c_str(), std::to_string(port).c_str(), &hints, &found)) {
    throw Error(fmt::format("--listen: cannot find the host \"{}\": {}", host, gai_strerror(error)));
  }
  return {found, freeaddrinfo};
}

// Prefers IPv4, which is what "localhost" means to most scrapers.
std::string numeric_host(std::string_view host) {
  const Resolved all = resolve_host(host, 0);
  const addrinfo* chosen = all.get();
  for (const addrinfo* each = chosen; each != nullptr && chosen->ai_family != AF_INET; each = each->ai_next) {
    if (each->ai_family == AF_INET) chosen = each;
  }
  char numeric[NI_MAXHOST] = "";
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric, sizeof numeric, nullptr, 0, NI_NUMERICHOST);
  return chosen->ai_family == AF_INET ? std::string(numeric) : fmt::format("[{}]", numeric);
}

}  // namespace

std::optional<Address> parse_listen(std::string_view text) {
  if (text == "off") return std::nullopt;
  const size_t colon = text.rfind(':');
  const bool has_host = colon != std::string_view::npos;
  const std::string_view host = has_host ? text.substr(0, colon) : "127.0.0.1";
  const std::string_view digits = has_host ? text.substr(colon + 1) : text;

  Address address;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, address.port);
  const bool ambiguous = host.find(':') != std::string_view::npos && !host.starts_with('[');
  if (parsed.ec != std::errc() || parsed.ptr != end || ambiguous) {
    throw Error(fmt::format("--listen takes HOST:PORT with a port up to 65535, as in {}, or off; not \"{}\"",
                            kDefaultListen, text));
  }
  address.host = host.empty() ? "0.0.0.0" : numeric_host(host);
  return address;
}

int bind_error(const Address& address) {
  const Resolved resolved = resolve_host(address.host, address.port);
  const int probe = socket(resolved->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = bind(probe, resolved->ai_addr, resolved->ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error;
}

}  // namespace cutap::cli
