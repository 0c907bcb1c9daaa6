// Names a graph that was made with plain CUDA, and watches launches.
#include <cstdio>
#include <cutap/graphs.hpp>

#include "examples/graph_example.h"

int main() {
  const example::Device device;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  example::check(cuModuleLoadData(&module,
                                  ".version 8.0\n.target sm_75\n.address_size 64\n"
                                  ".visible .entry attention() { ret; }\n"));
  example::check(cuModuleGetFunction(&kernel, module, "attention"));
  const auto launch = [&] {
    example::check(cuLaunchKernel(kernel, 4, 2, 1, 128, 1, 1, 0, device.stream, nullptr, nullptr));
  };

  CUgraph graph = nullptr;
  CUgraphExec exec = nullptr;
  example::check(cuStreamBeginCapture(device.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  launch();
  example::check(cuStreamEndCapture(device.stream, &graph));
  example::check(cuGraphInstantiate(&exec, graph, 0));
  cutap::name_graph(exec, "decode");

  const cutap::LaunchSubscription watch(
      [](const cutap_launch& seen) {
        if (seen.is_graph) {
          std::printf("graph %s", seen.name);
        } else {
          std::printf("kernel %s, grid %ux%ux%u", seen.name, seen.grid[0], seen.grid[1], seen.grid[2]);
        }
      },
      [](const cutap_launch& seen) { std::printf(": result %d\n", seen.result); });
  launch();
  example::check(cuGraphLaunch(exec, device.stream));
  example::check(cuStreamSynchronize(device.stream));
}
