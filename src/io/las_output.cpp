// LAS and LAZ. The source's header, records and points are copied, and only the labels go in.
#include <algorithm>
#include <optional>

#include "io/fields.h"
#include "io/las.h"
#include "io/laszip.h"
#include "io/output_file.h"
#include "io/stamp.h"

namespace voxact::detail {
namespace {

constexpr Scalar kLabelType{'i', 4};

/// Such a record says how the source's bytes were packed or where they lay, which no longer holds.
bool is_about_packing(const LasRecord& record) {
  return record.describes_laz() || record.user() == "copc" ||
         (record.user() == "LAStools" && record.number() == 30);
}

/// A name that none of the described fields can be taken for.
std::string free_name(const std::vector<LasRecord*>& descriptions, std::int64_t size) {
  Layout described{{}, size};
  for (const LasRecord* const record : descriptions) add_extra_fields(*record, 0, described);
  std::vector<std::string> names;
  names.reserve(described.fields.size());
  for (const Field& field : described.fields) names.push_back(field.name);
  names = usual_names(names);
  std::string name = "label";
  for (int number = 2; std::ranges::count(names, name) > 0; ++number) name = text("label_", number);
  return name;
}

/// Describes a field for the labels, for points that take `size` bytes without it.
Field add_label_field(LasFile& file, std::int64_t size) {
  std::vector<LasRecord*> descriptions;
  for (auto* const records : {&file.records, &file.extended}) {
    for (LasRecord& record : *records) {
      if (record.describes_fields()) descriptions.push_back(&record);
    }
  }
  const std::string name = free_name(descriptions, size);
  if (descriptions.empty())
    descriptions.push_back(&file.records.emplace_back(LasRecord::of("LASF_Spec", 4, "")));
  LasRecord& first = *descriptions[0];
  Layout described{{}, size};
  std::int64_t at = add_extra_fields(first, kPointFormats[file.format].size, described);
  std::string body = first.body.read();
  // The label goes last where it can, after any bytes that had no description. But most readers see
  // only the first of several descriptions, and laspy takes a count of 8 bytes or more for flags.
  if (descriptions.size() == 1 && at < size && size - at < 8) {
    body += describe_bytes("ExtraBytes", static_cast<int>(size - at));
    at = size;
  }
  body += describe_field(name, kLabelType);
  if (body.size() > UINT16_MAX || size + kLabelType.bytes > UINT16_MAX)
    refuse(
        "LAS has no room for one more field in these points; give the classes codes, or write "
        "another format");
  set_number<std::uint16_t>(first.head, LasRecord::kLengthAt, body.size());
  first.body = Bytes(std::move(body));
  return {name, kLabelType, at};
}

class LasOutput final : public LabelFile {
 public:
  LasOutput(const OpenCloud& cloud, const std::filesystem::path& path, const WriteOptions& given)
      : LabelFile(cloud, path, given) {
    if (!source.las) source = about_file(cloud.path, [&] { return as_las(source); });
    file_ = *source.las;
    std::erase_if(file_.records, is_about_packing);
    std::erase_if(file_.extended, is_about_packing);
    size_ = source.layout.size;
    if (options.codes.empty()) {
      label_ = add_label_field(file_, size_);
      size_ += kLabelType.bytes;
    } else {
      label_ = classification_field(file_.format);
      require_codes_up_to(static_cast<std::int32_t>(label_.mask),
                          text("the classification of LAS point format ", file_.format));
    }
    field = label_.name;
    if (lower_case(path.extension().string()) == ".laz") {
      encoder_.emplace(file_.format, static_cast<int>(size_));
      file_.records.push_back(LasRecord::of("laszip encoded", 22204, encoder_->settings()));
    }
    write_header();
    if (encoder_) encoder_->open(staged.size(), std::bind_front(&StagedFile::write_at, &staged));
  }

 private:
  void copy(const Bytes& bytes) {
    for (std::int64_t at = 0; at < bytes.size(); at += kBlockBytes)
      staged.append(bytes.read(at, kBlockBytes));
  }

  void copy(const LasRecord& record) {
    staged.append(record.head);
    copy(record.body);
  }

  void write_header() {
    std::string& header = file_.header;
    staged.append(header);
    for (const LasRecord& record : file_.records) copy(record);
    copy(file_.gap);
    if (staged.size() > UINT32_MAX)
      refuse("the records before a LAS file's points may take at most 4 GiB");
    std::string software(kShortStamp);
    software.resize(32);
    header.replace(las_at::kSoftware, software.size(), software);
    set_number<std::uint32_t>(header, las_at::kPoints, staged.size());
    set_number<std::uint32_t>(header, las_at::kRecordCount, file_.records.size());
    set_number<std::uint8_t>(header, las_at::kFormat,
                             file_.format | (encoder_ ? kCompressedBit : 0));
    set_number<std::uint16_t>(header, las_at::kPointSize, size_);
  }

  void add(std::span<const std::int32_t> labels) override {
    std::string points = records(std::ssize(labels));
    if (const std::int64_t before = source.layout.size; before < size_) {
      std::string wider(labels.size() * size_, '\0');
      for (std::size_t point = 0; point < labels.size(); ++point) {
        const std::string_view old = std::string_view(points).substr(point * before, before);
        char* const record = &wider[point * size_];
        std::ranges::copy(old.substr(0, label_.at), record);
        std::ranges::copy(old.substr(label_.at), record + label_.at + kLabelType.bytes);
      }
      points = std::move(wider);
    }
    for (std::size_t point = 0; point < labels.size(); ++point) {
      // A point with no label keeps the class that it had.
      if (labels[point] >= 0 || options.codes.empty())
        label_.store(code_of(labels[point]), &points[point * size_]);
    }
    encoder_ ? encoder_->write(points) : staged.append(points);
  }

  void add_trailers() override {
    if (encoder_) encoder_->close();
    std::string& header = file_.header;
    const std::int64_t waveforms =
        file_.has_waveform_address() ? number_at<std::int64_t>(header, las_at::kWaveforms) : 0;
    if (file_.waveforms.size() > 0)
      set_number<std::int64_t>(header, las_at::kWaveforms, staged.size());
    copy(file_.waveforms);
    if (file_.minor() >= 4) {
      set_number<std::int64_t>(header, las_at::kExtended,
                               file_.extended.empty() ? 0 : staged.size());
      set_number<std::uint32_t>(header, las_at::kExtendedCount, file_.extended.size());
    }
    for (const LasRecord& record : file_.extended) {
      if (record.at == waveforms)
        set_number<std::int64_t>(header, las_at::kWaveforms, staged.size());
      copy(record);
    }
    staged.write_at(0, header);
  }

  LasFile file_;
  std::int64_t size_ = 0;  ///< Of a point, with its label.
  Field label_ = {};
  std::optional<LazEncoder> encoder_;
};

}  // namespace

std::unique_ptr<LabelFile> new_las(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options) {
  if (lower_case(path.filename().string()).ends_with(".copc.laz"))
    refuse("COPC can be read but not written; give ", path.string(),
           " a name that ends in just .laz");
  return std::make_unique<LasOutput>(cloud, path, options);
}

}  // namespace voxact::detail
