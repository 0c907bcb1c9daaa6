# Runs at install time. Copies the shared libraries that `command` needs, but for those that every Linux system
# has, with the licence of each that comes from a Debian package.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${command} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|gcc_s|m|pthread|rt|stdc\\+\\+)\\.so" "^libcutap")
set(folder ${CMAKE_INSTALL_PREFIX}/lib/cutap/deps)
foreach(library ${libraries})
  # One real file under the soname, since a wheel cannot hold a symbolic link.
  cmake_path(GET library FILENAME soname)
  file(REAL_PATH ${library} file)
  file(INSTALL DESTINATION ${folder} TYPE PROGRAM RENAME ${soname} FILES ${file})

  cmake_path(GET file FILENAME name)
  execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  if(owner MATCHES "^([^:]+):")
    set(licence /usr/share/doc/${CMAKE_MATCH_1}/copyright)
    if(EXISTS ${licence})
      file(REAL_PATH ${licence} licence)
      file(INSTALL DESTINATION ${folder}/licences TYPE FILE RENAME ${soname}.txt FILES ${licence})
    endif()
  endif()
endforeach()
