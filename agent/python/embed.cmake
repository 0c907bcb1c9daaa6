# cmake -DLOADER=file -DMODULES=file,file -DOUTPUT=file -P embed.cmake defines what sources.h declares.
function(literal path variable)
  file(READ ${path} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(${variable} "\"${bytes}\"" PARENT_SCOPE)
endfunction()

string(REPLACE "," ";" modules "${MODULES}")
foreach(path IN LISTS modules)
  get_filename_component(name ${path} NAME_WE)
  literal(${path} text)
  string(APPEND rows "      {\"${name}\", ${text}sv},\n")
endforeach()
literal(${LOADER} loader)
file(WRITE ${OUTPUT} "#include \"agent/python/sources.h\"

namespace cutap::agent {
std::span<const PythonSource> python_package_sources() {
  using namespace std::string_view_literals;
  static constexpr PythonSource kSources[] = {
${rows}  };
  return kSources;
}
const char* python_loader_source() { return ${loader}; }
}
")
