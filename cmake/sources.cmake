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

macro(cutap_add_folder folder)
  file(GLOB cutap_list_file CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
  if(cutap_list_file)
    add_subdirectory(${folder})
  endif()
endmacro()

# Links a one-file program with the libraries that its file names in a line such as
#   // Links: cutap_agent cutap_libcuda
function(cutap_link_as_declared target source)
  file(STRINGS ${source} line REGEX "^(//|/\\*) Links: " LIMIT_COUNT 1)
  string(REGEX REPLACE "^.. Links: | \\*/$" "" line "${line}")
  separate_arguments(libraries UNIX_COMMAND "${line}")
  target_link_libraries(${target} PRIVATE ${libraries})
endfunction()
