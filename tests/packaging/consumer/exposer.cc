// An application with an Exposer and a metric of its own. Prints its port, and serves until its input ends.
#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/registry.h>

#include <cstdio>
#include <cutap/prometheus.hpp>

int main() {
  const auto registry = std::make_shared<prometheus::Registry>();
  prometheus::BuildCounter()
      .Name("app_requests_total")
      .Help("Requests.")
      .Register(*registry)
      .Add({})
      .Increment(3);
  const auto records = cutap::make_collectable();

  prometheus::Exposer exposer("127.0.0.1:0");
  exposer.RegisterCollectable(registry);
  exposer.RegisterCollectable(records);

  std::printf("%d\n", exposer.GetListeningPorts().at(0));
  std::fflush(stdout);
  std::getchar();
}
