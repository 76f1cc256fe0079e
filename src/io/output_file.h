// A writer for each format of labels.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/open_cloud.h"
#include "io/staged_file.h"
#include "voxact/cloud_output.h"

namespace voxact::detail {

/// What a `ResultWriter` writes through.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path) : staged(path) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  virtual ~OutputFile() = default;

  /// Writes what follows the last point.
  virtual void complete() = 0;

  StagedFile staged;
  /// A file whose writing has failed is never finished.
  enum class State : std::uint8_t { kOpen, kFailed, kFinished, kCommitted } state = State::kOpen;
};

/// Takes labels in the order of the points, and passes them to `add` a block at a time.
class LabelFile : public OutputFile {
 public:
  LabelFile(const OpenCloud& cloud, const std::filesystem::path& path, WriteOptions given);

  void write(std::span<const std::int32_t> labels);
  void complete() final;

  /// What the file calls the labels. Empty if it holds nothing else.
  std::string field;

 protected:
  /// The records of the points that the next `count` labels belong to.
  std::string records(std::int64_t count);
  /// What to write for `label`; -1 stays.
  [[nodiscard]] std::int32_t code_of(std::int32_t label) const;
  /// Refuses codes past `most`, which `what` cannot hold.
  void require_codes_up_to(std::int32_t most, std::string_view what) const;

  Source source;
  WriteOptions options;

 private:
  virtual void add(std::span<const std::int32_t> labels) = 0;
  virtual void add_trailers() {}

  std::filesystem::path source_path_;
  Records records_;
  std::int64_t next_ = 0;
};

std::unique_ptr<LabelFile> new_npy(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options);
std::unique_ptr<LabelFile> new_kitti(const OpenCloud& cloud, const std::filesystem::path& path,
                                     const WriteOptions& options);
std::unique_ptr<LabelFile> new_ply(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options);
std::unique_ptr<LabelFile> new_las(const OpenCloud& cloud, const std::filesystem::path& path,
                                   const WriteOptions& options);

/// With a blank stamp. `type` is NumPy's code, such as "<i4".
std::string npy_header(std::string_view type, const std::vector<std::int64_t>& shape);

}  // namespace voxact::detail
