# One library a signal (cutap_graphs, cutap_skips, ...), and cutap_collectors for all of them.
add_library(cutap_collectors INTERFACE)
foreach(signal activations copies dump graphs launches skips)
  cutap_sources(sources ${signal})
  add_library(cutap_${signal} STATIC ${sources})
  target_link_libraries(cutap_${signal} PUBLIC cutap_record cutap_device)
  target_link_libraries(cutap_collectors INTERFACE cutap_${signal})
endforeach()
# For its stacks.
target_link_libraries(cutap_copies PUBLIC cutap_graphs)
