// Any bytes are either refused or a whole cloud. VOXACT_FUZZ_EXTENSION is the file's, as ".ply".
#include <cstdint>
#include <cstdlib>

#include "io/open_cloud.h"
#include "voxact/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets a variable.
  static const char* const extension = std::getenv("VOXACT_FUZZ_EXTENSION");
  if (extension == nullptr) std::abort();
  try {
    const voxact::detail::Bytes bytes({reinterpret_cast<const char*>(data), size});
    const voxact::detail::OpenCloud opened = voxact::detail::open_cloud(bytes, extension, {});
    const voxact::PointCloud cloud = opened.read(0, opened.source.points);
    const std::vector<std::string>& fields = cloud.fields;
    const bool whole = fields.size() >= 3 && cloud.values.size() % fields.size() == 0;
    if (!whole || fields[0] != "x" || fields[1] != "y" || fields[2] != "z") std::abort();
    if (cloud.spellings.size() != fields.size() || cloud.find("z") != 2) std::abort();
  } catch (const voxact::InvalidArgument& error) {
    if (*error.what() == '\0') std::abort();
  }
  return 0;
}
