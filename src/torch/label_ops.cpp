// Operators that label clouds of any size, and that do the steps of a survey.
#include <algorithm>
#include <cstring>

#include "core/element.h"
#include "loaded_model.h"
#include "operator.h"
#include "runtime/tiling/labelling.h"
#include "runtime/tiling/requests.h"
#include "tensors.h"

namespace voxact::binding {
namespace {

/// On the CPU the engine takes its own memory, which it can give back to the system.
Context context_like(const Tensor& like) {
  Context context = context_on(read(like, "the device's tensor").device);
  if (context.device == Device::cpu()) context.allocator = nullptr;
  return context;
}

detail::CloudSource source_of(const PointCloud& header, const Tensor& values) {
  const ConstTensorView view = read(values, "the points");
  if (view.device != Device::cpu() || view.rank != 2 || view.shape[1] != std::ssize(header.fields))
    throw InvalidArgument("the points must be a matrix on the CPU, with a column for each field");
  const auto read_part = [values, view, part = std::vector<double>()](std::int64_t first,
                                                                      std::int64_t count) mutable {
    part.clear();
    for (std::int64_t row = first; row < first + count; ++row) {
      for (std::int64_t column = 0; column < view.shape[1]; ++column)
        part.push_back(detail::as_matrix(view).load<double>(row, column));
    }
    return std::span<const double>(part);
  };
  return {header, view.shape[0], 0, read_part};
}

}  // namespace

/// A call of `label` or `scores` that is under way.
struct Labelling {
  Labelling(std::int64_t model, const Tensor& request, const std::optional<Tensor>& values,
            const Tensor& like, bool allow_tf32)
      : request_(detail::read_label_request(text_in(request, "the request"))),
        session_(model, context_like(like), allow_tf32),
        source_(open(values)),
        result_(allocate()),
        work_(*session_, source_, request_.options, sinks()) {}

  [[nodiscard]] const Tensor& result() const { return result_; }

  /// Whether there is more to do; and the points that are done, or -1 while it reads.
  Ints advance() { return {work_.advance() ? 1 : 0, work_.done().value_or(-1)}; }

 private:
  detail::CloudSource open(const std::optional<Tensor>& values) {
    if (request_.reader) return detail::source_of(*request_.reader);
    if (!values) throw InvalidArgument("label needs a file or points");
    return source_of(request_.header, *values);
  }

  [[nodiscard]] Tensor allocate() const {
    if (!request_.wants_scores)
      return new_tensor("label", std::array{source_.points}, DType::kInt32, Device::cpu());
    const ConstTensorView like = detail::scores_like(*session_, source_.points);
    return new_features("scores", like.shape[0], like.shape[1], like);
  }

  [[nodiscard]] PointSinks sinks() const {
    const TensorView out = write(result_, "the result");
    if (!request_.wants_scores) {
      return {.labels = [next = static_cast<std::int32_t*>(out.data)](auto labels) mutable {
        next = std::ranges::copy(labels, next).out;
      }};
    }
    return {.scores = [out](std::span<const std::int64_t> points, const ConstTensorView& scores) {
      for (std::int64_t at = 0; at < std::ssize(points); ++at) {
        std::memcpy(detail::as_matrix(out).address(points[at]),
                    detail::as_matrix(scores).address(at),
                    out.shape[1] * detail::size_of(out.dtype));
      }
    }};
  }

  detail::LabelRequest request_;
  Lease session_;
  detail::CloudSource source_;
  Tensor result_;
  detail::Labelling work_;
};

namespace {

/// Returns the labels or the scores, which `advance_labelling` fills in. `like` gives the device.
Tensor start_labelling(std::int64_t model, const Tensor& request,
                       const std::optional<Tensor>& values, const Tensor& like, bool allow_tf32,
                       std::int64_t made) {
  const auto labelling = std::make_shared<Labelling>(model, request, values, like, allow_tf32);
  hold(made, labelling);
  return labelling->result();
}

Ints advance_labelling(std::int64_t id) { return find<std::shared_ptr<Labelling>>(id)->advance(); }

Tensor ask_model(std::int64_t model, const Tensor& request, const Tensor& like, bool allow_tf32) {
  const Lease session(model, context_like(like), allow_tf32);
  return text_tensor(detail::answer(*session, text_in(request, "the request")));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(_voxact, library) {
  library.def(
      "start_labelling(int model, Tensor request, Tensor? values, Tensor like, bool allow_tf32, "
      "int new_labelling) -> Tensor");
  library.def("advance_labelling(int labelling) -> int[]");
  library.def("ask_model(int model, Tensor request, Tensor like, bool allow_tf32) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(_voxact, CompositeExplicitAutograd, library) {
  library.impl("start_labelling", kOperator<start_labelling>);
  library.impl("advance_labelling", kOperator<advance_labelling>);
  library.impl("ask_model", kOperator<ask_model>);
}

}  // namespace voxact::binding
