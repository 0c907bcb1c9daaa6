#include "cli/server.h"

#include <fmt/core.h>
#include <prometheus/exposer.h>

#include <cerrno>
#include <cstring>
#include <cutap/prometheus.hpp>

#include "cli/error.h"
#include "cli/terminal.h"

namespace cutap::cli {

Server::Server(const Address& address, const std::string& folder, int threads)
    : records_(make_collectable(folder)) {
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(
        std::vector<std::string>{"listening_ports", address.text(), "num_threads", std::to_string(threads),
                                 "listen_backlog", "1024", "request_timeout_ms", "5000"});
  } catch (const std::exception& failure) {
    // The library keeps the cause to itself.
    const int error = bind_error(address);
    throw Error(fmt::format("cannot listen on {}: {}; choose another address with --listen", address.text(),
                            error == EADDRINUSE ? "the port is already in use"
                            : error != 0        ? std::strerror(error)
                                                : failure.what()));
  }
  exposer_->RegisterCollectable(records_);
  say(fmt::format("serving http://{}:{}/metrics", address.host, exposer_->GetListeningPorts().at(0)));
}

Server::~Server() = default;

}  // namespace cutap::cli
