// Binary PLY: float64 x, y and z, the label and its colour, and then the cloud's other fields.
#include <algorithm>

#include "io/fields.h"
#include "io/names.h"
#include "io/output_file.h"
#include "io/palette.h"
#include "io/stamp.h"

namespace voxact::detail {
namespace {

/// x, y, z, the label and its three colours.
constexpr int kOwnFields = 7;

std::string type_name(Scalar type) {
  if (type.kind == 'f') return type.bytes == 4 ? "float" : "double";
  return text(type.kind == 'u' ? "u" : "", type.bytes == 1   ? "char"
                                           : type.bytes == 2 ? "short"
                                                             : "int");
}

/// Tools tell a PLY's fields by their exact names, so a PLY's own are kept.
std::string name_of(const PointCloud& header, std::size_t at) {
  const std::string& own = header.spellings[at];
  const auto is_plain = [](unsigned char c) { return c > ' ' && c <= '~'; };
  const bool kept =
      header.format.ends_with("PLY") && !own.empty() && std::ranges::all_of(own, is_plain);
  return without_end_header(kept ? own : header.fields[at]);
}

Layout layout_for(const OpenCloud& cloud) {
  Layout layout;
  for (const char* const axis : {"x", "y", "z"}) layout.add(axis, {'f', 8});
  layout.add("label", {'i', 4});
  const bool has_colour = std::ranges::any_of(cloud.header.fields, is_colour);
  for (const char* const colour : {"red", "green", "blue"})
    layout.add(text(has_colour ? "label_" : "", colour), {'u', 1});
  // Readers take "Label" and "scalar_label" for "label".
  std::vector<std::string> taken;
  taken.reserve(kOwnFields + cloud.header.fields.size());
  for (const Field& field : layout.fields) taken.push_back(field.name);
  for (std::size_t at = 3; at < cloud.header.fields.size(); ++at) {
    std::string name = name_of(cloud.header, at);
    std::string usual = cloud.header.fields[at];
    while (std::ranges::count(taken, usual) > 0 ||
           std::ranges::count(layout.fields, name, &Field::name) > 0)
      name = without_end_header(usual.insert(0, "input_"));
    taken.push_back(usual);
    layout.add(name, cloud.source.layout.fields[at].plain_type());
  }
  return layout;
}

class PlyFile final : public LabelFile {
 public:
  PlyFile(const OpenCloud& cloud, const std::filesystem::path& path, const WriteOptions& given)
      : LabelFile(cloud, path, given), layout_(layout_for(cloud)) {
    field = "label";
    std::string header = text("ply\nformat binary_little_endian 1.0\ncomment ", kBlankStamp, '\n');
    for (int label = 0; label < std::ssize(options.classes); ++label)
      header +=
          text("comment label ", code_of(label), ' ', for_a_file(options.classes[label]), '\n');
    header += text("element vertex ", source.points, '\n');
    for (const Field& one : layout_.fields)
      header += text("property ", type_name(one.type), ' ', one.name, '\n');
    staged.append(header + "end_header\n");
  }

 private:
  void add(std::span<const std::int32_t> labels) override {
    const std::string input = records(std::ssize(labels));
    const std::vector<Field>& from = source.layout.fields;
    std::string output(labels.size() * layout_.size, '\0');
    for (std::size_t point = 0; point < labels.size(); ++point) {
      char* const record = &output[point * layout_.size];
      for (std::size_t at = 0; at < from.size(); ++at) {
        const Field& to = layout_.fields[at < 3 ? at : at - 3 + kOwnFields];
        to.store(from[at].load(&input[point * source.layout.size]), record);
      }
      layout_.fields[3].store(code_of(labels[point]), record);
      std::memcpy(record + layout_.fields[4].at, colour_of(labels[point]).data(), 3);
    }
    staged.append(output);
  }

  Layout layout_;
};

}  // namespace

std::unique_ptr<LabelFile> new_ply(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options) {
  return std::make_unique<PlyFile>(cloud, path, options);
}

}  // namespace voxact::detail
