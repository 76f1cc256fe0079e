// Files that hold labels and nothing else: NPY, and SemanticKITTI's.
#include "io/output_file.h"
#include "io/stamp.h"

namespace voxact::detail {
namespace {

class NpyFile final : public LabelFile {
 public:
  NpyFile(const OpenCloud& cloud, const std::filesystem::path& path, const WriteOptions& given)
      : LabelFile(cloud, path, given) {
    staged.append(npy_header("<i4", {source.points}));
  }

 private:
  void add(std::span<const std::int32_t> labels) override {
    std::string bytes(4 * labels.size(), '\0');
    for (std::size_t at = 0; at < labels.size(); ++at)
      set_number<std::int32_t>(bytes, 4 * at, code_of(labels[at]));
    staged.append(bytes);
  }
};

/// A uint32 for each point: its class in the lower half, and an instance of 0 in the upper.
class KittiFile final : public LabelFile {
 public:
  KittiFile(const OpenCloud& cloud, const std::filesystem::path& path, const WriteOptions& given)
      : LabelFile(cloud, path, given) {
    require_codes_up_to(UINT16_MAX, "a .label file");
  }

 private:
  void add(std::span<const std::int32_t> labels) override {
    // The data set's code for no label is 0, but among indices that is the first class.
    const std::int32_t none = options.codes.empty() ? UINT16_MAX : 0;
    std::string bytes(4 * labels.size(), '\0');
    for (std::size_t at = 0; at < labels.size(); ++at) {
      if (options.codes.empty() && labels[at] >= none)
        refuse("the class ", labels[at], " does not fit a .label file");
      set_number<std::uint32_t>(bytes, 4 * at, labels[at] < 0 ? none : code_of(labels[at]));
    }
    staged.append(bytes);
  }
};

}  // namespace

std::string npy_header(std::string_view type, const std::vector<std::int64_t>& shape) {
  constexpr std::size_t kSize = 128;
  const std::string lengths = shape.size() == 1 ? text('(', shape[0], ",)") : tuple_text(shape);
  std::string header = std::string("\x93NUMPY\1\0\0\0", 10) +
                       text("{'descr': '", type, "', 'fortran_order': False, 'shape': ", lengths,
                            ", } # ", kBlankStamp);
  if (header.size() >= kSize) refuse("an array of the shape ", lengths, " is too large");
  header.resize(kSize - 1, ' ');
  set_number<std::uint16_t>(header, 8, kSize - 10);
  return header + '\n';
}

std::unique_ptr<LabelFile> new_npy(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options) {
  return std::make_unique<NpyFile>(cloud, path, options);
}

std::unique_ptr<LabelFile> new_kitti(const OpenCloud& cloud, const std::filesystem::path& path,
                                     const WriteOptions& options) {
  return std::make_unique<KittiFile>(cloud, path, options);
}

}  // namespace voxact::detail
