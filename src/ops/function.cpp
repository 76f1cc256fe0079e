#include "ops/function.h"

#include <algorithm>

#include "core/capture.h"
#include "ops/function_steps.h"

namespace voxact::detail {
namespace {

struct Request {
  const FunctionCall& call;
  const ConstTensorView* gradient;  ///< Null for the function itself.
  int side;
  const TensorView& out;
};

template <class T>
void run_as(const Request& request, Backend& backend) {
  const auto& [call, gradient, side, out] = request;
  const std::int64_t rows = out.shape[0];
  std::int64_t channels = out.shape[1];
  for (const ConstTensorView& operand : call.operands)
    channels = std::max(channels, operand.shape[1]);
  const auto [a, b, c] = call.parameters;
  FunctionProblem<T> problem{
      .formula = {call.function, static_cast<T>(a), static_cast<T>(b), static_cast<T>(c)},
      .operands = {},
      .gradient = gradient != nullptr ? BasicRuns(*gradient, channels) : BasicRuns<const void>(),
      .side = side,
      .out = {out, out.shape[1]},
      .channels = channels,
      .count = call.count,
      .parts = nullptr,
      .surveys = nullptr};
  for (std::size_t at = 0; at < call.operands.size() && call.function != Function::kFill; ++at)
    problem.operands[at] = {call.operands[at], channels};

  Buffer<std::byte> surveys;
  if (is_across(call.function)) {
    const bool is_reduction = reduces(call.function) && gradient == nullptr;
    const std::int64_t parts = rows * problem.parts_in_row();
    surveys =
        scratch(Scratch::kPartials, (parts + rows) * std::int64_t{sizeof(RowSurvey<T>)}, backend);
    problem.parts = reinterpret_cast<RowSurvey<T>*>(surveys.data());
    if (!is_reduction) problem.surveys = problem.parts + parts;
    backend.run(SurveyParts<T>{problem}, parts);
    backend.run(SurveyRows<T>{problem}, rows);
    if (is_reduction) return;
  }
  backend.run(MapElements<T>{problem}, rows * ceil_div(channels, kRunLanes));
}

void run(const Request& request, Backend& backend) {
  const bool wide =
      request.out.dtype == DType::kFloat64 ||
      std::ranges::count(request.call.operands, DType::kFloat64, &ConstTensorView::dtype) > 0;
  wide ? run_as<double>(request, backend) : run_as<float>(request, backend);
}

}  // namespace

void apply(const FunctionCall& call, const TensorView& out, Backend& backend) {
  run({call, nullptr, 0, out}, backend);
}

void differentiate(const FunctionCall& call, int side, const ConstTensorView& gradient,
                   const TensorView& out, Backend& backend) {
  run({call, &gradient, side, out}, backend);
}

}  // namespace voxact::detail
