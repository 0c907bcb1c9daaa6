#pragma once

#include <memory>
#include <string>

#include "cli/address.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace cutap::cli {

// Serves /metrics for every record in a folder, from its own threads, and says where.
class Server {
 public:
  // A connection holds one of the `threads` until it is answered or has stalled for five seconds.
  // Throws Error if it cannot listen.
  Server(const Address& address, const std::string& folder, int threads);
  ~Server();

 private:
  std::shared_ptr<prometheus::Collectable> records_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace cutap::cli
