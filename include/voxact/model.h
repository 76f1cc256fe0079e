// Runs what `voxact.export` wrote, with no Python and no torch.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "voxact/cloud_file.h"
#include "voxact/context.h"

namespace voxact {

namespace detail {
class Executor;
struct Program;
class TileRunner;
}  // namespace detail

/// Where a field's values lie, but for the highest and the lowest 1%.
struct FieldRange {
  double low = 0;
  double high = 0;
};

struct ModelInfo {
  int format_version = 0;
  int dimension = 0;
  int channels = 0;  ///< Of the input.
  std::vector<int> output_channels;
  DType dtype = DType::kFloat32;  ///< What it runs in.
  std::int64_t parameters = 0;
  /// How many operations on features the file lists, and how many passes they take once fused.
  int operations = 0;
  int passes = 0;

  /// What `Session::label` needs. Each is empty unless the export was given it.
  std::vector<double> voxel_sizes;   ///< One for each axis.
  std::optional<double> voxel_size;  ///< Their value, if they are all the same.
  std::vector<std::string> fields;
  std::vector<std::string> classes;
  /// The example's, for each of `fields` that is an intensity or a colour.
  std::map<std::string, FieldRange> ranges;
  /// Whether the model allows no two points in one voxel.
  bool distinct_points = false;

  /// All of the file's metadata, as it is stored.
  std::map<std::string, std::string> metadata;
};

/// How a model reads along one axis, in voxels.
struct AxisReach {
  /// Its multiples cut no cell of any level.
  std::int64_t alignment = 1;
  /// The halo: how far below and above an aligned tile its scores read.
  std::int64_t below = 0;
  std::int64_t above = 0;
  /// The spatial size, from 0, that a SparseConvNet or spconv model was exported with.
  std::optional<std::int64_t> size = std::nullopt;
};

/// What the scores of a point depend on, in the first output.
struct Reach {
  std::vector<AxisReach> axes;
  /// Names an operation that has no finite reach, such as global pooling. Empty if there is none.
  std::string obstacle = {};
};

struct ModelOptions {
  /// A floating dtype. Absent: the one that the model was exported in.
  std::optional<DType> dtype = std::nullopt;
};

/// Immutable, cheap to copy and safe to share between threads.
class VOXACT_API Model {
 public:
  /// Validates the whole file. Throws InvalidArgument, with the cause, for one that is cut short,
  /// damaged, inconsistent or of a newer format.
  static Model load(const std::filesystem::path& path, const ModelOptions& options = {});

  [[nodiscard]] const ModelInfo& info() const;
  [[nodiscard]] Reach reach() const;

 private:
  friend class Session;
  explicit Model(std::shared_ptr<const detail::Program> program) : program_(std::move(program)) {}

  std::shared_ptr<const detail::Program> program_;
};

struct SessionOptions {
  /// Its stream must outlive the session.
  Context context = {};
  /// A cloud of more points is an error. Absent: the session's memory grows to fit.
  std::optional<std::int64_t> max_points = std::nullopt;
  /// Lets float32 layers on a GPU round their operands to TF32.
  bool allow_tf32 = false;
};

struct LabelOptions {
  /// Multiplies fields of the cloud, as in {{"intensity", 1.0 / 255}}. A factor of exactly 1 says
  /// that a field is right as it is, so its range is not checked.
  std::map<std::string, double> scales = {};
  /// The most bytes that the call may take on the host. They include the weights and what a reader
  /// holds, but not a PointCloud or the caller's results. Absent: what is free.
  std::optional<std::int64_t> memory = std::nullopt;
  /// The same on a GPU. Absent: what is free there, and no more than `memory`.
  std::optional<std::int64_t> device_memory = std::nullopt;
  /// Cuts tiles down to about this many points, even where more would fit.
  std::optional<std::int64_t> tile_points = std::nullopt;
  /// It is told how many points are done, once the cloud has been read and after each tile. It may
  /// throw to stop the call.
  std::function<void(std::int64_t done, std::int64_t total)> progress = nullptr;
};

/// Where `Session::label` sends its results. Either may be empty. What they are given lasts only
/// until they return.
struct PointSinks {
  /// Takes the labels of the next points, in the cloud's order, after the last tile has run.
  std::function<void(std::span<const std::int32_t> labels)> labels = nullptr;
  /// Takes a row of the first output, on the CPU, for each of `points`. Points come in any order,
  /// and those that get no label never come.
  std::function<void(std::span<const std::int64_t> points, const ConstTensorView& scores)> scores =
      nullptr;
};

struct LabelReport {
  std::int64_t tiles = 0;        ///< 1 for a cloud that ran whole.
  std::int64_t points = 0;       ///< Those that the model was given.
  std::int64_t halo_points = 0;  ///< How many more the tiles read around themselves.
};

struct RunOptions {
  /// How many samples a dense output has. Absent: one more than the largest batch index.
  std::optional<int> samples = std::nullopt;
  /// Leaves the outputs on the session's device, even if the features came from the CPU.
  bool outputs_on_device = false;
};

/// Whether a session runs as one CUDA graph, and why. `reason` points to static text.
struct GraphChoice {
  bool replays = false;
  std::string_view reason;
};

/// Views of a session's memory, on the device that the features came from. They are valid until its
/// next call begins: copy one to pass it back in.
struct Output {
  ConstTensorView features;  ///< [rows, channels], in its last layer's dtype.
  /// int32 [rows, 1 + dimension]; or the caller's own, if the rows are the input's points.
  ConstTensorView coordinates;
  /// The grid's spacing on each axis. Empty for the input's points, and 0 for a row per sample.
  std::vector<int> stride;
  /// Of a dense output, samples first. Then `features` has a row for each sample, which holds the
  /// other axes in row-major order, and there are no coordinates. Empty for any other output.
  std::vector<std::int64_t> shape = {};
};

/// The memory and the graph that a model runs in. Each thread or stream needs its own.
class VOXACT_API Session {
 public:
  explicit Session(const Model& model, const SessionOptions& options = {});
  Session(Session&& other) noexcept;
  Session& operator=(Session&& other) noexcept;
  ~Session();

  [[nodiscard]] GraphChoice graph_choice() const;

  /// `coordinates` is [points, 1 + dimension], batch index first, in voxels; floats are rounded
  /// down where the model voxelises. `features` is [points, channels], in any floating dtype.
  /// Each is on the session's device or the CPU. It returns when the outputs are complete.
  /// A model that makes its voxels from the features takes the batch indices alone, as [points, 1].
  std::vector<Output> run(const ConstTensorView& coordinates, const ConstTensorView& features,
                          const RunOptions& options = {});

  /// Queues a copy of an output's features from the last run on `stream`, and returns its number of
  /// rows. `buffer` is on the session's device, in any floating dtype, with at least those rows.
  /// The next run waits for the copy.
  std::int64_t copy_output(int index, const TensorView& buffer, void* stream = nullptr);

  /// The class with the highest score in the first output, for each point. It is -1 for a point
  /// that the output has no row for, or whose place or features are not finite. Throws
  /// InvalidArgument if an intensity or a colour is on another scale than the example's.
  ///
  /// A cloud that does not fit in memory runs in tiles, which give the same bits, and waits in a
  /// temporary file. Throws OutOfMemory if the model has no finite reach, or no tile fits.
  std::vector<std::int32_t> label(const PointCloud& cloud, const LabelOptions& options = {});

  /// The same, with scores if they are wanted. With no sink for labels, one channel is enough.
  LabelReport label(const PointCloud& cloud, const LabelOptions& options, const PointSinks& sinks);
  /// The same for a file of any size, which it reads once, from its first point.
  LabelReport label(CloudReader& cloud, const LabelOptions& options, const PointSinks& sinks);

 private:
  friend class detail::Executor;
  friend class detail::TileRunner;

  std::unique_ptr<detail::Executor> executor_;
  std::shared_ptr<detail::TileRunner> tiles_;
};

}  // namespace voxact
