# libcutap.so holds the Python package, so that it works where that is not installed.
file(GLOB modules CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/cutap/*.py)
list(FILTER modules EXCLUDE REGEX "/__(init|main)__\\.py$")
string(JOIN "," module_list ${modules})
set(output ${CMAKE_CURRENT_BINARY_DIR}/python_sources.cc)
add_custom_command(OUTPUT ${output}
                   COMMAND ${CMAKE_COMMAND} -DLOADER=${CMAKE_CURRENT_SOURCE_DIR}/loader.py -DMODULES=${module_list}
                           -DOUTPUT=${output} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
                   DEPENDS loader.py embed.cmake ${modules} VERBATIM)
add_library(cutap_python_sources STATIC ${output})
target_link_libraries(cutap_agent PRIVATE cutap_python_sources)
