#include "device/cupti/library.h"

#include <cupti_version.h>
#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <sys/auxv.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "device/cuda/driver.h"
#include "device/symbols.h"

namespace cutap::device::cupti {
namespace {

// CUPTI 12.1 calls itself 18, as 11.8 does; the soname tells them apart. From 13.0 the form is xxyyzz.
constexpr std::uint32_t kOldestVersion = 18;
constexpr std::uint32_t kFirstUnknownVersion = 140000;
// 13.0 before its first update can crash in a flush, and can deadlock as kernel tracing is disabled.
constexpr std::uint32_t kVersionThatCrashes = 130000;
constexpr int kOldestMajor = 12, kNewestMajor = 13;

struct Candidate {
  std::string path;  // Or a soname, for the loader to find.
  const char* source;
};

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

std::vector<std::string> loaded_objects() {
  std::vector<const char*> names;
  names.reserve(4096);  // Nothing may throw under the loader's lock.
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& found = *static_cast<std::vector<const char*>*>(data);
        if (found.size() < found.capacity() && object->dlpi_name != nullptr)
          found.push_back(object->dlpi_name);
        return 0;
      },
      &names);
  return {names.begin(), names.end()};
}

// Where the application's Python packages are: above a library of theirs, or beside the program's bin/.
std::vector<std::string> package_folders() {
  std::vector<std::string> folders;
  for (const std::string& object : loaded_objects()) {
    constexpr std::string_view kMark = "-packages/";
    const size_t at = object.rfind(kMark);
    if (at == std::string::npos) continue;
    const std::string folder = object.substr(0, at + kMark.size());
    if (std::find(folders.begin(), folders.end(), folder) == folders.end()) folders.push_back(folder);
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (const auto* program = reinterpret_cast<const char*>(getauxval(AT_EXECFN))) {
    glob_t matches{};
    const std::string pattern = folder_of(program) + "../lib/python3*/site-packages/";
    if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {
      folders.insert(folders.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    }
    globfree(&matches);
  }
  return folders;
}

// Newest first. A CUPTI works with drivers of its own major version and later ones.
std::vector<std::string> usable_sonames() {
  int driver_version = 0;
  CUTAP_DRIVER(cuDriverGetVersion)(&driver_version);
  std::vector<std::string> sonames;
  for (int major = std::clamp(driver_version / 1000, kOldestMajor, kNewestMajor); major >= kOldestMajor;
       --major) {
    sonames.push_back("libcupti.so." + std::to_string(major));
  }
  return sonames;
}

// NVIDIA's CUPTI reaches the driver through private tables, and can crash under a libcuda that has none.
// This asks for the one that cudart asks for, so that a real driver logs no error, and never reads it.
bool driver_serves_nvidias_cupti() {
  static constexpr char kRuntimeTable[] = "\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9";
  CUuuid id{};
  std::copy_n(kRuntimeTable, sizeof id.bytes, id.bytes);
  const void* table = nullptr;
  const auto get_table = CUTAP_DRIVER(cuGetExportTable);
  return get_table.exists() && get_table(&table, &id) != CUDA_ERROR_NOT_SUPPORTED;
}

std::string loaded_path_of(std::string_view file_prefix) {
  for (const std::string& object : loaded_objects()) {
    if (std::string_view(object).substr(object.rfind('/') + 1).starts_with(file_prefix)) return object;
  }
  return {};
}

std::vector<Candidate> candidates(std::string_view setting) {
  const bool nvidias = driver_serves_nvidias_cupti();
  const std::string loaded = loaded_library_path();
  if (nvidias && !loaded.empty()) return {{loaded, "already loaded"}};
  if (!setting.empty()) return {{std::string(setting), "CUTAP_CUPTI_LIBRARY"}};

  std::vector<Candidate> found;
  const std::vector<std::string> sonames = usable_sonames();
  const auto look_in = [&](const std::string& folder, const char* source) {
    for (const std::string& soname : sonames) found.push_back({folder + soname, source});
  };
  if (!nvidias) {
    const std::string folder = folder_of(loaded_path_of("libcuda.so"));
    for (const char* soname : {"libcupti.so.13", "libcupti.so.12"}) {
      found.push_back({folder + soname, "beside the driver"});
    }
    return found;
  }
  for (const std::string& packages : package_folders()) {
    look_in(packages + "nvidia/cu13/lib/", "Python wheel");
    look_in(packages + "nvidia/cuda_cupti/lib/", "Python wheel");
  }
  look_in("", nullptr);
  const char* const toolkits[] = {std::getenv("CUDA_HOME"), std::getenv("CUDA_PATH"), "/usr/local/cuda"};
  for (const char* toolkit : toolkits) {
    if (toolkit == nullptr || *toolkit == '\0') continue;
    for (const char* folder : {"/lib64/", "/lib/", "/extras/CUPTI/lib64/"}) {
      look_in(std::string(toolkit) + folder, "CUDA Toolkit");
    }
  }
  return found;
}

const char* loader_source(const std::string& path) {
  const char* list = std::getenv("LD_LIBRARY_PATH");
  const std::string folders = ":" + std::string(list == nullptr ? "" : list) + ":";
  const std::string folder = ":" + path.substr(0, path.rfind('/'));
  const bool listed =
      folders.find(folder + ":") != folders.npos || folders.find(folder + "/:") != folders.npos;
  return listed ? "LD_LIBRARY_PATH" : "loader cache";
}

Library inspect(void* handle, const Candidate& candidate) {
  Library library;
  link_map* object = nullptr;
  library.handle = handle;
  library.path = dlinfo(handle, RTLD_DI_LINKMAP, &object) == 0 ? object->l_name : candidate.path;
  library.source = candidate.source != nullptr ? candidate.source : loader_source(library.path);
  const auto get_version =
      reinterpret_cast<decltype(&cuptiGetVersion)>(find_symbol(handle, "cuptiGetVersion"));
  const bool answered = get_version != nullptr && get_version(&library.version) == CUPTI_SUCCESS;
  if (answered && library.version == kVersionThatCrashes) {
    library.status = Library::Status::unsupported;
    library.problem = library.path + " is CUPTI 13.0 without Update 1, which can crash a long run";
    library.remedy = "use nvidia-cuda-cupti 13.0.85 or later";
    return library;
  }
  const bool release_11 = library.path.find("libcupti.so.11") != std::string::npos;
  if (answered && !release_11 && library.version >= kOldestVersion &&
      library.version < kFirstUnknownVersion) {
    library.status = Library::Status::ok;
    return library;
  }
  library.status = Library::Status::unsupported;
  library.problem =
      library.path + (answered ? " is not a CUPTI from 12.1 to 13.x" : " gives no CUPTI version");
  library.remedy = "use the libcupti of a CUDA release from 12.1 to 13.x";
  return library;
}

}  // namespace

Library load_library(std::string_view setting) {
  Library library;
  for (const Candidate& candidate : candidates(setting)) {
    if (void* handle = dlopen(candidate.path.c_str(), RTLD_LAZY | RTLD_LOCAL | RTLD_NODELETE)) {
      library = inspect(handle, candidate);
      break;
    }
    const char* why = dlerror();
    library.problem = setting.empty() || why == nullptr
                          ? "libcupti was not found"
                          : "CUTAP_CUPTI_LIBRARY did not load: " + std::string(why);
    library.remedy = "install nvidia-cuda-cupti, or set CUTAP_CUPTI_LIBRARY to a libcupti's path";
  }
  dlerror();  // Triton fails if it finds one of our errors there.
  return library;
}

std::string release_name(std::uint32_t version) {
  if (version >= 130000) return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100);
  if (version < kOldestVersion) return "11.7 or earlier";
  if (version <= 19) return "12.1";
  return "12." + std::to_string(std::min(version - 18, 9U));
}

std::string loaded_library_path() { return loaded_path_of("libcupti"); }

}  // namespace cutap::device::cupti
