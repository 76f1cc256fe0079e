#include "voxact/normalization.h"

#include <algorithm>
#include <vector>

#include "maps/checked_links.h"
#include "ops/column_term.h"
#include "ops/copy.h"
#include "ops/epilogue.h"
#include "ops/tree.h"
#include "voxact/coordinate_map.h"

namespace voxact {

using namespace detail;

namespace {

/// A Normalization whose features and samples have been checked.
class NormCall {
 public:
  NormCall(std::string_view operation, const Normalization& norm, const Context& context)
      : checks(operation, context.device),
        backend(make_backend(context, checks.operation())),
        norm_(norm) {
    checks.tensor("the features", norm.features, 2, "[rows, channels]");
    const std::int64_t count = norm.features.shape[0];
    checks.features("the features", norm.features, norm.samples ? norm.samples->links() : count);
    if (count > kMaxRows) checks.fail("got ", count, " rows, but the limit is ", kMaxRows);
    features = norm.features;
    runs = {
        static_cast<Row>(count), RowRuns::span_for(count * features.packs()), {}, !norm.samples};
    samples = Segments::uniform(1, runs.rows);
    if (!norm.samples) return;
    checks.on_device("the samples", norm.samples->device());
    const VerifiedLinks links = CheckedLinks::listed(*norm.samples, *backend);
    if (links.sources.row_of.rows != nullptr) {
      checks.fail("the samples must link each row in turn; leave their source index out");
    }
    const GroupedLinks grouped = CheckedLinks::grouped(*norm.samples, *backend);
    runs.sample_of = links.targets.row_of;
    samples = grouped.targets;
    row_at = grouped.source_at;
  }

  [[nodiscard]] std::int64_t cells() const {
    return std::int64_t{samples.count} * features.columns;
  }
  [[nodiscard]] std::int64_t run_items() const {
    return std::int64_t{runs.count()} * features.packs();
  }

  [[nodiscard]] Matrix written_vector(std::string_view name, const TensorView& view) const {
    checks.output(name, view, {cells()}, "[samples * channels]");
    checks.floating(name, view);
    return as_matrix(view);
  }

  /// `out` is what the call writes.
  [[nodiscard]] EpilogueTerms terms(const TensorView& out) const {
    if (!norm_.terms.mean || !norm_.terms.variance)
      checks.fail("the mean and the variance are needed");
    return checked_epilogue(norm_.terms, norm_.features, samples.count, out, checks);
  }

  [[nodiscard]] Packed written_rows(std::string_view name, const TensorView& view) const {
    checks.result(name, view, runs.rows, "the features", norm_.features);
    return view;
  }

  void check_result(const NormResult& result, const TensorView& out) const {
    checks.like("the gradient", result.gradient, norm_.features);
    checks.disjoint(out, "the gradient", result.gradient);
    if (!result.out) return;
    checks.like("the result", *result.out, norm_.features);
    checks.disjoint(out, "the result", *result.out);
    if (norm_.terms.activation == Activation::kLeakyRelu && norm_.terms.negative_slope < 0) {
      checks.fail("a result does not show the sign before a slope of ", norm_.terms.negative_slope);
    }
  }

  template <class E>
  [[nodiscard]] NormRows<E> rows(const EpilogueTerms& checked) const {
    return {features, checked, samples, features.packs()};
  }

  template <class E>
  [[nodiscard]] NormGradientRows<E> rows(const EpilogueTerms& checked,
                                         const NormResult& result) const {
    return {rows<E>(checked), result.gradient,
            result.out ? ConstPacked(*result.out) : ConstPacked()};
  }

  [[nodiscard]] MoveRunning move_of(const RunningMoments& running,
                                    const EpilogueTerms& checked) const {
    if (norm_.samples) checks.fail("running moments cannot be kept for each sample");
    if (running.batches) checks.tensor("the count of batches", *running.batches, 0, "one number");
    return {.mean = checked.mean,
            .variance = checked.variance,
            .rows = runs.rows,
            .running_mean = written_vector("the running mean", running.moments.mean),
            .running_variance = written_vector("the running variance", running.moments.variance),
            .momentum = running.momentum,
            .batches = running.batches ? as_matrix(*running.batches) : Matrix{}};
  }

  /// Whether any of the terms' vectors lies in `view`.
  [[nodiscard]] bool reads(const ConstTensorView& view) const {
    const Epilogue& terms = norm_.terms;
    return std::ranges::any_of(std::array{&terms.mean, &terms.variance, &terms.scale, &terms.bias},
                               [&](const auto* term) { return *term && overlap(view, **term); });
  }

  template <class Term>
  void sum(const Term& term) const {
    if (cells() == 0) return;
    norm_.samples ? reduce_segments(term, samples, features.packs(), *backend)
                  : backend->sum_columns(term, runs.rows, features.packs());
  }

  Checks checks;
  std::unique_ptr<Backend> backend;
  ConstPacked features;
  RowRuns runs = {};
  Segments samples = {};
  RowList row_at;

 private:
  const Normalization& norm_;
};

/// A row of a matrix, as a vector.
template <class Void>
BasicMatrix<Void> row_of(const BasicTensorView<Void>& matrix, int row) {
  return {as_matrix(matrix).address(row), matrix.dtype, matrix.strides[1]};
}

/// Every row reads the sums and the terms while other rows are written, so one that lies in a
/// gradient is read from a copy.
class VectorCopies {
 public:
  VectorCopies(const NormGradients& out, Backend& backend) : out_(out), backend_(backend) {}

  /// `view` has been checked, and has one or two axes.
  ConstTensorView apart(ConstTensorView view) {
    if (!overlap(view, out_.features) && !(out_.residual && overlap(view, *out_.residual))) {
      return view;
    }
    if (view.rank == 1) view.shape[1] = view.strides[1] = 1;
    view.rank = 2;
    copies_.push_back(new_tensor(view.dtype, {view.shape[0], view.shape[1]}, backend_));
    copy_matrix(view, copies_.back().view, backend_.context());
    return copies_.back().view;
  }

  EpilogueTerms apart(EpilogueTerms checked, const Epilogue& terms) {
    if (terms.mean) checked.mean = as_matrix(apart(*terms.mean));
    if (terms.variance) checked.variance = as_matrix(apart(*terms.variance));
    if (terms.scale) checked.scale = as_matrix(apart(*terms.scale));
    if (terms.bias) checked.bias = as_matrix(apart(*terms.bias));
    return checked;
  }

 private:
  const NormGradients& out_;
  Backend& backend_;
  std::vector<OwnedTensor> copies_;
};

}  // namespace

void measure_moments(const Normalization& norm, const Moments& out, const Context& context) {
  const NormCall call("measure_moments", norm, context);
  const Matrix mean = call.written_vector("the mean", out.mean);
  const Matrix variance = call.written_vector("the variance", out.variance);
  call.checks.disjoint(out.mean, "the variance", out.variance);
  for (const TensorView& moment : {out.mean, out.variance}) {
    call.checks.disjoint(moment, "the features", norm.features);
  }
  with_element(norm.features.dtype, [&]<class E> {
    call.sum(SumMoments<E>{call.features, call.samples, call.row_at, mean, variance});
  });
}

void normalize(const Normalization& norm, const TensorView& out,
               const std::optional<RunningMoments>& running, const Context& context) {
  const NormCall call("normalize", norm, context);
  const Packed rows = call.written_rows("out", out);
  const EpilogueTerms terms = call.terms(out);
  const MoveRunning move = running ? call.move_of(*running, terms) : MoveRunning{};
  const int moves = running ? call.features.columns : 0;
  // Moments that are applied too may move only once every row has read them.
  const bool later =
      running && (call.reads(running->moments.mean) || call.reads(running->moments.variance));
  const ConstPacked residual = norm.terms.residual ? *norm.terms.residual : ConstPacked();
  with_element(norm.features.dtype, [&]<class E> {
    NormalizeRows<E> step{call.rows<E>(terms), call.runs, residual, rows, move, later ? 0 : moves};
    call.backend->run(step, step.moves + call.run_items());
    step.moves = later ? moves : 0;
    call.backend->run(step, step.moves);
  });
}

void sum_norm_gradients(const Normalization& norm, const NormResult& result, const TensorView& sums,
                        const Context& context) {
  const NormCall call("sum_norm_gradients", norm, context);
  call.checks.output("the sums", sums, {2, call.cells()}, "[2, samples * channels]");
  call.checks.floating("the sums", sums);
  call.checks.disjoint(sums, "the features", norm.features);
  call.check_result(result, sums);
  const EpilogueTerms terms = call.terms(sums);
  if (call.cells() == 0) return;
  with_element(norm.features.dtype, [&]<class E> {
    call.sum(SumNormGradients<E>{call.rows<E>(terms, result), call.row_at, row_of(sums, 0),
                                 row_of(sums, 1)});
  });
}

void norm_gradients(const Normalization& norm, const NormResult& result, const NormGradients& out,
                    const Context& context) {
  const NormCall call("norm_gradients", norm, context);
  const Packed of_features = call.written_rows("the features' gradient", out.features);
  call.check_result(result, out.features);
  const EpilogueTerms checked = call.terms(out.features);
  Packed of_residual;
  if (out.residual) {
    of_residual = call.written_rows("the residual's gradient", *out.residual);
    call.check_result(result, *out.residual);
    call.checks.disjoint(*out.residual, "the features' gradient", out.features);
  }
  VectorCopies copies(out, *call.backend);
  ConstMatrix of_bias;
  ConstMatrix of_scale;
  if (out.sums) {
    call.checks.shaped("the sums", *out.sums, {2, call.cells()}, "[2, samples * channels]");
    call.checks.floating("the sums", *out.sums);
    const ConstTensorView sums = copies.apart(*out.sums);
    of_bias = row_of(sums, 0);
    of_scale = row_of(sums, 1);
  }
  const EpilogueTerms terms = copies.apart(checked, norm.terms);
  with_element(norm.features.dtype, [&]<class E> {
    call.backend->run(WriteNormGradients<E>{call.rows<E>(terms, result), call.runs, of_bias,
                                            of_scale, of_features, of_residual},
                      call.run_items());
  });
}

}  // namespace voxact
