#include "voxact/cloud_file.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "io/fields.h"
#include "io/formats.h"
#include "io/las.h"
#include "io/open_cloud.h"

namespace voxact {
namespace detail {
namespace {

/// Puts `layout` in the usual order, under the usual names, and returns the header for it.
PointCloud settle(const std::string& format, Layout& layout) {
  // One point, whose values are the places of the fields, shows where each goes.
  PointCloud header{format, {}, std::vector<double>(layout.fields.size())};
  std::iota(header.values.begin(), header.values.end(), 0);
  for (const Field& field : layout.fields) header.fields.push_back(field.name);
  header = with_xyz_first(std::move(header));
  const std::vector<Field> fields = layout.fields;
  for (std::size_t at = 0; at < fields.size(); ++at) {
    layout.fields[at] = fields[static_cast<std::size_t>(header.values[at])];
    layout.fields[at].name = header.fields[at];
  }
  header.values.clear();
  return header;
}

PointCloud rename(Source& source, const PointCloud& header, const std::vector<std::string>& names) {
  // The fields of a LAS file have their names from the format, so the last need no others.
  if (names.size() > header.fields.size() || (names.size() < header.fields.size() && !source.las)) {
    refuse("--fields has ", names.size(), " names, but the cloud has ", tuple_text(header.fields));
  }
  for (std::size_t at = 0; at < names.size(); ++at) source.layout.fields[at].name = names[at];
  return settle(source.format, source.layout);
}

std::optional<std::string> extension_of(const std::filesystem::path& path,
                                        const std::string& given) {
  if (!given.empty()) return lower_case(given.starts_with('.') ? given : '.' + given);
  if (path.has_extension()) return lower_case(path.extension().string());
  const bool stream = path == "/dev/stdin" || path.parent_path() == "/dev/fd";
  return stream || !std::filesystem::is_regular_file(path) ? std::nullopt
                                                           : std::optional<std::string>("");
}

}  // namespace

OpenCloud open_cloud(const Bytes& bytes, const std::optional<std::string>& extension,
                     const ReadOptions& options) {
  Source source = open_any(bytes, extension, options.columns);
  PointCloud header = settle(source.format, source.layout);
  if (const auto width = std::ssize(header.fields); options.columns && *options.columns != width) {
    refuse("--columns is ", *options.columns, ", but it gives the width of a raw .bin only. This ",
           header.format, " file states its own ", width, " fields, so leave the option out");
  }
  if (!options.fields.empty()) header = rename(source, header, options.fields);
  Records records = source.open();
  return {"", std::move(source), std::move(header), std::move(records)};
}

PointCloud OpenCloud::read(std::int64_t first, std::int64_t count) const {
  const Layout& layout = source.layout;
  PointCloud cloud = header;
  // Only decompressing shows whether a LAZ has as many points as it claims.
  const bool proven = !source.las || !source.las->compressed;
  cloud.values.reserve((proven ? count : std::min(count, source.block())) * layout.fields.size());
  for (std::int64_t done = 0; done < count; done += source.block()) {
    const std::string block = records(first + done, std::min(source.block(), count - done));
    for (std::size_t at = 0; at < block.size(); at += layout.size) {
      for (const Field& field : layout.fields) cloud.values.push_back(field.load(&block[at]));
    }
  }
  return cloud;
}

}  // namespace detail

using namespace detail;

CloudReader::CloudReader(const std::filesystem::path& path, const ReadOptions& options)
    : cloud_(about_file(path, [&] {
        const Bytes bytes = Bytes::of_file(path);
        return std::make_unique<OpenCloud>(
            open_cloud(bytes, extension_of(path, options.extension), options));
      })) {
  cloud_->path = path;
}

CloudReader::CloudReader(CloudReader&& other) noexcept = default;
CloudReader& CloudReader::operator=(CloudReader&& other) noexcept = default;
CloudReader::~CloudReader() = default;

const PointCloud& CloudReader::header() const { return cloud_->header; }

std::int64_t CloudReader::points() const { return cloud_->source.points; }

std::optional<CloudBox> CloudReader::stated_box() const {
  const auto& las = cloud_->source.las;
  return las ? std::optional(las->box()) : std::nullopt;
}

std::int64_t CloudReader::held_bytes() const { return cloud_->source.held_bytes; }

PointCloud CloudReader::read(std::optional<std::int64_t> most) {
  const std::int64_t count = std::min(most.value_or(cloud_->source.block()), points() - next_);
  if (count < 0) refuse("read: the number of points is ", count, ", but it must be 0 or more");
  PointCloud part = about_file(cloud_->path, [&] { return cloud_->read(next_, count); });
  next_ += count;
  return part;
}

void CloudReader::seek(std::int64_t point) {
  if (point < 0 || point > points()) refuse("seek: there is no point ", point, " among ", points());
  next_ = point;
}

PointCloud read_cloud(const std::filesystem::path& path, const ReadOptions& options) {
  CloudReader reader(path, options);
  return reader.read(reader.points());
}

}  // namespace voxact
