// Batch norm over rows that only the device has counted.
#include "core/capture.h"
#include "ops/column_term.h"
#include "ops/epilogue.h"
#include "ops/training.h"
#include "voxact/coordinate_map.h"

namespace voxact::detail {
namespace {

/// A BatchNorm whose features have been checked.
class BatchCall {
 public:
  BatchCall(std::string_view operation, const BatchNorm& norm, Backend& backend)
      : checks(operation, backend.context().device), norm_(norm), backend_(backend) {
    const std::int64_t rows = norm.features.shape[0];
    checks.features("the features", norm.features, rows);
    if (rows > kMaxRows) checks.fail("got ", rows, " rows, but the limit is ", kMaxRows);
    features = norm.features;
    runs = {
        static_cast<Row>(rows), RowRuns::span_for(rows * features.packs()), {}, true, norm.count};
  }

  /// All but the residual.
  [[nodiscard]] EpilogueTerms terms(const ConstTensorView& written) const {
    Epilogue vectors = norm_.terms;
    vectors.residual.reset();
    EpilogueTerms checked = checked_epilogue(vectors, norm_.features, 1, written, checks);
    if (!vectors.variance) checked.epsilon = 0;
    return checked;
  }

  [[nodiscard]] ConstPacked read(std::string_view name,
                                 const std::optional<ConstTensorView>& view) const {
    if (!view) return {};
    checks.like(name, *view, norm_.features);
    return *view;
  }

  /// Each element is read before it is written, so an input may be the very same view.
  [[nodiscard]] Packed written(std::string_view name, const std::optional<TensorView>& view,
                               std::initializer_list<std::optional<ConstTensorView>> inputs) const {
    if (!view) return {};
    checks.like(name, *view, norm_.features);
    checks.output(name, *view, {runs.rows, features.columns}, "[rows, channels]");
    for (const auto& input : inputs) {
      if (input && (input->data != view->data || input->strides != view->strides))
        checks.disjoint(*view, "a part of an input", *input);
    }
    return *view;
  }

  [[nodiscard]] Matrix vector(std::string_view name, const std::optional<TensorView>& view) const {
    if (!view) return {};
    checks.output(name, *view, {features.columns}, "[channels]");
    checks.floating(name, *view);
    return as_matrix(*view);
  }

  [[nodiscard]] Segments all_rows() const { return Segments::uniform(1, runs.rows); }

  void sum(ColumnTerm term) const {
    term.count = norm_.count;
    if (features.columns > 0) backend_.sum_columns(term, runs.rows, features.packs());
  }

  template <class Body>
  void run(const Body& step) const {
    backend_.run(step, std::int64_t{runs.count()} * features.packs());
  }

  Checks checks;
  ConstPacked features;
  RowRuns runs = {};

 private:
  const BatchNorm& norm_;
  Backend& backend_;
};

}  // namespace

void measure_batch(const BatchNorm& norm, const Moments& out, Backend& backend) {
  const BatchCall call("measure_batch", norm, backend);
  const ColumnMoments to = checked_moments(out, norm.features, call.checks);
  with_element(norm.features.dtype, [&]<class E> {
    call.sum(SumMoments<E>{call.features, call.all_rows(), {}, to.mean, to.variance});
  });
}

void normalize_batch(const BatchNorm& norm, const TensorView& out, Backend& backend) {
  const BatchCall call("normalize_batch", norm, backend);
  const ConstPacked residual = call.read("the residual", norm.terms.residual);
  const Packed to = call.written("out", out, {norm.features, norm.terms.residual});
  const EpilogueTerms terms = call.terms(out);
  with_element(norm.features.dtype, [&]<class E> {
    call.run(NormalizeRows<E>{
        {call.features, terms, call.all_rows(), to.packs()}, call.runs, residual, to});
  });
}

void batch_norm_gradients(const BatchNorm& norm, const BatchNormGradients& gradients,
                          Backend& backend) {
  const BatchCall call("batch_norm_gradients", norm, backend);
  const NormResult& result = gradients.result;
  const EpilogueTerms terms = call.terms(gradients.features.value_or(TensorView{.rank = 1}));
  const bool activates = terms.activation != Activation::kNone;
  const ConstPacked gradient = call.read("the gradient", result.gradient);
  const ConstPacked signs = call.read("the result", activates ? result.out : std::nullopt);
  const ConstPacked added = call.read("the added gradient", gradients.added);
  const Packed of_features =
      call.written("the features' gradient", gradients.features,
                   {norm.features, result.gradient, result.out, gradients.added});
  const Packed of_residual =
      call.written("the residual's gradient", gradients.residual, {result.gradient, result.out});
  const Matrix of_scale = call.vector("the scale's gradient", gradients.scale);
  const Matrix of_bias = call.vector("the bias's gradient", gradients.bias);
  if (gradients.residual) {
    const auto& residual = *gradients.residual;
    if (gradients.features)
      call.checks.disjoint(residual, "the features' gradient", *gradients.features);
    if (gradients.added) call.checks.disjoint(residual, "the added gradient", *gradients.added);
    if (gradients.measured) call.checks.disjoint(residual, "the features", norm.features);
  }
  if (result.out && terms.activation == Activation::kLeakyRelu && terms.negative_slope < 0)
    call.checks.fail("a result does not show the sign before a slope of ", terms.negative_slope);

  const bool tilts = gradients.measured && gradients.features;
  const bool sums = tilts || gradients.scale || gradients.bias;
  // Where the features do not matter, reading the gradient twice in their place costs nothing.
  const bool reads_features = tilts || gradients.scale || (activates && !result.out);
  // A ReLU rounds nothing, so the first pass can leave the residual's gradient for the second,
  // which then need not read the result.
  const bool masks_first = sums && gradients.residual && terms.activation == Activation::kRelu;
  const OwnedMatrix totals =
      scratch_matrix(Scratch::kTotals, accumulator_of(norm.features.dtype), sums ? 2 : 0,
                     round_up(call.features.columns, kPackBytes), backend);
  const auto total = [&](int row) {
    return Matrix{totals.matrix.from_row(row).data, totals.matrix.dtype, 1};
  };

  with_element(norm.features.dtype, [&]<class E> {
    NormGradientRows<E> rows{
        {reads_features ? call.features : gradient, terms, call.all_rows(), gradient.packs()},
        gradient,
        signs};
    if (sums) {
      call.sum(SumNormGradients<E>{
          rows, {}, total(0), total(1), of_bias, of_scale, masks_first ? of_residual : Packed()});
    }
    if (masks_first) {
      rows.gradient = call.read("the residual's gradient", gradients.residual);
      rows.result = {};
      rows.norm.terms.activation = Activation::kNone;
      if (!tilts) rows.norm.features = rows.gradient;
    }
    if (!gradients.features && (masks_first || !gradients.residual)) return;
    call.run(WriteNormGradients<E>{.rows = rows,
                                   .runs = call.runs,
                                   .bias_gradient = tilts ? total(0).read_only() : ConstMatrix{},
                                   .scale_gradient = tilts ? total(1).read_only() : ConstMatrix{},
                                   .of_features = of_features,
                                   .of_residual = masks_first ? Packed() : of_residual,
                                   .added = added});
  });
}

}  // namespace voxact::detail
