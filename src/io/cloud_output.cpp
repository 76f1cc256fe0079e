#include "voxact/cloud_output.h"

#include <algorithm>
#include <utility>

#include "io/output_file.h"
#include "io/score_file.h"
#include "io/stamp.h"

namespace voxact {
namespace detail {
namespace {

using State = OutputFile::State;

void change(OutputFile& file, State after, const auto& work) {
  if (file.state != State::kOpen)
    refuse("the file cannot be written to: it ",
           file.state == State::kFailed ? "has failed" : "is finished");
  file.state = State::kFailed;
  work();
  file.state = after;
}

std::unique_ptr<OutputFile> new_label_file(const OpenCloud& cloud,
                                           const std::filesystem::path& path,
                                           const WriteOptions& options) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".npy") return new_npy(cloud, path, options);
  if (extension == ".label") return new_kitti(cloud, path, options);
  if (extension == ".ply") return new_ply(cloud, path, options);
  if (extension == ".las" || extension == ".laz") return new_las(cloud, path, options);
  refuse("labels go in a .npy, .label, .ply, .las or .laz file, not in ", path.string());
}

}  // namespace

LabelFile::LabelFile(const OpenCloud& cloud, const std::filesystem::path& path, WriteOptions given)
    : OutputFile(path), source(cloud.source), options(std::move(given)), source_path_(cloud.path) {
  if (!options.codes.empty() && !options.classes.empty() &&
      options.codes.size() != options.classes.size())
    refuse("there are ", options.codes.size(), " codes for ", options.classes.size(), " classes");
  require_codes_up_to(INT32_MAX, "a label");
}

void LabelFile::write(std::span<const std::int32_t> labels) {
  if (std::ssize(labels) > source.points - next_)
    refuse("there are ", next_ + std::ssize(labels), " labels for ", source.points, " points");
  const std::int64_t classes = std::max(std::ssize(options.codes), std::ssize(options.classes));
  for (const std::int32_t label : labels) {
    if (label < -1 || (classes > 0 && label >= classes)) refuse("there is no class ", label);
  }
  while (!labels.empty()) {
    const std::int64_t count = std::min(std::ssize(labels), source.block());
    add(labels.first(count));
    labels = labels.subspan(count);
    next_ += count;
  }
}

void LabelFile::complete() {
  if (next_ < source.points) refuse("there are ", next_, " labels for ", source.points, " points");
  add_trailers();
}

std::string LabelFile::records(std::int64_t count) {
  if (!records_) records_ = source.open();
  return about_file(source_path_, [&] { return records_(next_, count); });
}

std::int32_t LabelFile::code_of(std::int32_t label) const {
  return label < 0 || options.codes.empty() ? label : options.codes[label];
}

void LabelFile::require_codes_up_to(std::int32_t most, std::string_view what) const {
  for (const std::int32_t code : options.codes) {
    if (code < 0 || code > most)
      refuse("the code ", code, " does not fit ", what, ", which holds 0 to ", most);
  }
}

}  // namespace detail

using namespace detail;

ResultWriter::ResultWriter(std::unique_ptr<OutputFile> file) : file_(std::move(file)) {}

ResultWriter::~ResultWriter() = default;

const std::filesystem::path& ResultWriter::partial_path() const { return file_->staged.path(); }

void ResultWriter::finish() {
  if (file_->state >= State::kFinished) return;
  change(*file_, State::kFinished, [&] {
    file_->complete();
    stamp(file_->staged);
    file_->staged.sync();
  });
}

void ResultWriter::commit() {
  finish();
  if (file_->state != State::kCommitted) file_->staged.commit();
  file_->state = State::kCommitted;
}

LabelWriter::LabelWriter(const CloudReader& source, const std::filesystem::path& path,
                         const WriteOptions& options)
    : ResultWriter(new_label_file(*source.cloud_, path, options)) {}

const std::string& LabelWriter::field() const { return static_cast<LabelFile&>(file()).field; }

void LabelWriter::write(std::span<const std::int32_t> labels) {
  change(file(), State::kOpen, [&] { static_cast<LabelFile&>(file()).write(labels); });
}

ScoreWriter::ScoreWriter(const std::filesystem::path& path, std::int64_t points, int channels,
                         DType dtype)
    : ResultWriter(std::make_unique<ScoreFile>(path, points, channels, dtype)) {}

void ScoreWriter::write(std::span<const std::int64_t> points, const ConstTensorView& scores) {
  change(file(), State::kOpen, [&] { static_cast<ScoreFile&>(file()).write(points, scores); });
}

}  // namespace voxact
