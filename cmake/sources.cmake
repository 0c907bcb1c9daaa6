# The .cc files under the current folder, or under the folders given.
function(cutap_sources out)
  set(folders ${ARGN})
  if(NOT folders)
    set(folders .)
  endif()
  list(TRANSFORM folders APPEND /*.cc)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${folders})
  set(${out} ${found} PARENT_SCOPE)
endfunction()

# Links a one-file program with the libraries that its file names in a line such as
#   // Links: cutap_agent cutap_libcuda
function(cutap_link_as_declared target source)
  file(STRINGS ${source} line REGEX "^(//|/\\*) Links: " LIMIT_COUNT 1)
  string(REGEX REPLACE "^.. Links: | \\*/$" "" line "${line}")
  separate_arguments(libraries UNIX_COMMAND "${line}")
  target_link_libraries(${target} PRIVATE ${libraries})
endfunction()
