#include "ops/epilogue.h"

#include <cmath>

namespace voxact::detail {

EpilogueTerms checked_epilogue(const Epilogue& epilogue, const ConstTensorView& rows,
                               std::int64_t samples, const ConstTensorView& written,
                               const Checks& checks) {
  const auto vector = [&](const char* name, const std::optional<ConstTensorView>& view,
                          std::int64_t copies) {
    if (!view) return ConstMatrix{};
    checks.shaped(name, *view, {copies * rows.shape[1]},
                  copies == 1 ? "[out channels]" : "[samples * channels]");
    checks.floating(name, *view);
    checks.disjoint(written, name, *view);
    return as_matrix(*view);
  };
  if (epilogue.residual) {
    checks.like("the residual", *epilogue.residual, rows);
    checks.disjoint(written, "the residual", *epilogue.residual);
  }
  if (!(epilogue.epsilon >= 0)) checks.fail("epsilon must be 0 or more, not ", epilogue.epsilon);
  if (!std::isfinite(epilogue.negative_slope)) {
    checks.fail("the negative slope must be finite, not ", epilogue.negative_slope);
  }
  return {.mean = vector("the mean", epilogue.mean, samples),
          .variance = vector("the variance", epilogue.variance, samples),
          .scale = vector("the scale", epilogue.scale, 1),
          .bias = vector("the bias", epilogue.bias, 1),
          .residual = epilogue.residual ? as_matrix(*epilogue.residual) : ConstMatrix{},
          .epsilon = epilogue.epsilon,
          .negative_slope = epilogue.negative_slope,
          .activation = epilogue.activation};
}

ColumnMoments checked_moments(const Moments& moments, const ConstTensorView& rows,
                              const Checks& checks) {
  for (const auto& [name, view] :
       {std::pair{"the mean", moments.mean}, {"the variance", moments.variance}}) {
    checks.output(name, view, {rows.shape[1]}, "[channels]");
    checks.floating(name, view);
    checks.disjoint(view, "the features", rows);
  }
  checks.disjoint(moments.mean, "the variance", moments.variance);
  return {as_matrix(moments.mean), as_matrix(moments.variance)};
}

}  // namespace voxact::detail
