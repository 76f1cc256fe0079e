// Writes a cloud's labels or scores to a file, in parts.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "voxact/cloud_file.h"
#include "voxact/tensor.h"

namespace voxact {

namespace detail {
class OutputFile;
}  // namespace detail

/// A file that grows under a hidden name beside its final one, and is removed unless it is
/// committed. A failure to write throws Error.
class VOXACT_API ResultWriter {
 public:
  ResultWriter(const ResultWriter&) = delete;
  ResultWriter& operator=(const ResultWriter&) = delete;

  /// The hidden name.
  [[nodiscard]] const std::filesystem::path& partial_path() const;
  /// Completes the file and waits for the disk. Call it on each of several files before any commit.
  void finish();
  /// Finishes the file and gives it its final name, with the permissions of what it replaces.
  void commit();

 protected:
  explicit ResultWriter(std::unique_ptr<detail::OutputFile> file);
  ~ResultWriter();

  [[nodiscard]] detail::OutputFile& file() const { return *file_; }

 private:
  std::unique_ptr<detail::OutputFile> file_;
};

struct WriteOptions {
  /// A name for each class, for the header of a PLY. It may be empty.
  std::vector<std::string> classes = {};
  /// A number for each class, which is written in place of its index. LAS and LAZ then hold the
  /// labels in `classification`, and otherwise in an extra field named `label`.
  std::vector<std::int32_t> codes = {};
};

/// Writes .npy, .label, .ply, .las or .laz, by the extension of `path`. The last three also hold
/// the fields of `source`, which it reads again without moving the reader's place.
class VOXACT_API LabelWriter final : public ResultWriter {
 public:
  /// Throws InvalidArgument at once if the format cannot hold the cloud or the codes.
  LabelWriter(const CloudReader& source, const std::filesystem::path& path,
              const WriteOptions& options = {});

  /// The field that holds the labels: "classification", "label", or "label_2" and so on in a LAS
  /// that has a "label" already. It is empty for .npy and .label.
  [[nodiscard]] const std::string& field() const;

  /// The classes of the next points, in the file's order; -1 is no label. Every point needs one.
  void write(std::span<const std::int32_t> labels);
};

/// Writes an NPY array of [points, channels]: float64 for a float64 model, and otherwise float32.
class VOXACT_API ScoreWriter final : public ResultWriter {
 public:
  ScoreWriter(const std::filesystem::path& path, std::int64_t points, int channels, DType dtype);

  /// Row i of `scores`, which is on the CPU and in any floating dtype, belongs to `points[i]`.
  /// Points may come in any order. One that never comes gets NaN.
  void write(std::span<const std::int64_t> points, const ConstTensorView& scores);
};

}  // namespace voxact
