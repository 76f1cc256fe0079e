// Batch norm over rows that only the device has counted.
#include <cmath>

#include "ops/training.h"
#include "support/captured.h"

namespace voxact::test {
namespace {

using namespace detail;
using Vector = std::vector<double>;

enum class Source : std::uint8_t { kMeasured, kConstant, kNone };

struct Form {
  DType dtype = DType::kFloat32;
  int channels = 24;
  Source moments = Source::kMeasured;
  Activation activation = Activation::kRelu;
  bool residual = false;
  bool added = false;
  bool in_place = false;  ///< The features' gradient replaces the result's.
  bool learns = true;     ///< The scale and the bias have gradients.
};

constexpr double kEpsilon = 0.25;
constexpr double kSlope = 0.125;

/// The definition, in float64. The signs are those of the result under test.
struct Plain {
  Vector mean, variance, out, of_features, of_residual, of_scale, of_bias;
};

struct Operands {
  Vector x, residual, gradient, added, mean, variance, scale, bias;
};

Plain plainly(const Form& form, const Operands& in, const Vector& found) {
  const std::size_t width = form.channels;
  const auto rows = static_cast<double>(in.x.size()) / form.channels;
  const Vector zeros(width);
  Plain plain{zeros, zeros, in.x, in.x, in.x, zeros, zeros};
  const auto each = [&](const auto& visit) {
    for (std::size_t at = 0; at < in.x.size(); ++at) visit(at, at % width);
  };
  each([&](auto at, auto c) { plain.mean[c] += in.x[at] / rows; });
  each([&](auto at, auto c) { plain.variance[c] += std::pow(in.x[at] - plain.mean[c], 2) / rows; });
  const bool measured = form.moments == Source::kMeasured;
  const auto inverse = [&](auto c) {
    if (form.moments == Source::kNone) return 1.0;
    return 1 / std::sqrt((measured ? plain.variance : in.variance)[c] + kEpsilon);
  };
  const auto standard = [&](auto at, auto c) {
    return (in.x[at] - (form.moments == Source::kNone ? 0 : (measured ? plain.mean : in.mean)[c])) *
           inverse(c);
  };
  const double slope = form.activation == Activation::kNone   ? 1
                       : form.activation == Activation::kRelu ? 0
                                                              : kSlope;
  each([&](auto at, auto c) {
    const double sum =
        standard(at, c) * in.scale[c] + in.bias[c] + (form.residual ? in.residual[at] : 0);
    plain.out[at] = sum > 0 ? sum : sum * slope;
    plain.of_residual[at] = in.gradient[at] * (found[at] > 0 ? 1 : slope);
    plain.of_bias[c] += plain.of_residual[at];
    plain.of_scale[c] += plain.of_residual[at] * standard(at, c);
  });
  each([&](auto at, auto c) {
    const double through_moments =
        measured ? (plain.of_bias[c] + standard(at, c) * plain.of_scale[c]) / rows : 0;
    plain.of_features[at] = (plain.of_residual[at] - through_moments) * in.scale[c] * inverse(c) +
                            (form.added ? in.added[at] : 0);
  });
  return plain;
}

TensorView as_vector(const Tensor& row) {
  return make_view(row.view.data, row.view.dtype, {row.view.shape[1]}, row.view.device);
}

class BatchNorms : public CapturedRig {
 protected:
  std::vector<Vector> train(const Form& form, std::int64_t capacity,
                            const std::vector<int>& counts) {
    const DType dtype = form.dtype;
    const DType wide = accumulator_of(dtype);
    const auto rows = [&] { return slice(dtype, capacity, form.channels); };
    const auto row = [&](DType own) { return tensor(own, {1, form.channels}); };
    const Tensor x = rows(), residual = rows(), out = rows(), gradient = rows(), added = rows();
    const Tensor of_features = form.in_place ? gradient : rows(), of_residual = rows();
    const Tensor mean = row(wide), variance = row(wide), scale = row(wide), bias = row(dtype);
    const Tensor of_scale = row(wide), of_bias = row(dtype);
    const Tensor count = tensor(DType::kInt32, {1, 1});

    BatchNorm norm{x,
                   static_cast<const Row*>(count.view.data),
                   {.epsilon = kEpsilon,
                    .scale = as_vector(scale),
                    .bias = as_vector(bias),
                    .activation = form.activation,
                    .negative_slope = kSlope}};
    BatchNormGradients wanted{.result = {gradient},
                              .measured = form.moments == Source::kMeasured,
                              .features = of_features};
    if (form.moments != Source::kNone) {
      norm.terms.mean = as_vector(mean);
      norm.terms.variance = as_vector(variance);
    }
    if (form.residual) {
      norm.terms.residual = residual;
      wanted.result.out = out;
      wanted.residual = of_residual;
    }
    if (form.added) wanted.added = added;
    if (form.learns) {
      wanted.scale = as_vector(of_scale);
      wanted.bias = as_vector(of_bias);
    }
    const Captured step = start_capture();
    if (wanted.measured) measure_batch(norm, {as_vector(mean), as_vector(variance)}, *step.backend);
    normalize_batch(norm, out, *step.backend);
    batch_norm_gradients(norm, wanted, *step.backend);

    std::vector<Vector> results;
    for (const int live : counts) {
      SCOPED_TRACE(text(live, " of ", capacity, " rows"));
      for (const Tensor& written : {out, of_features, of_residual}) fill(written);
      fill(count, {static_cast<double>(live)});
      const Operands in{fill_randomly(x, live, 1, 0.5),
                        fill_randomly(residual, live, 2),
                        fill_randomly(gradient, live, 3, 0.25),
                        fill_randomly(added, live, 4),
                        fill_randomly(mean, 1, 5),
                        fill_randomly(variance, 1, 6, 2),
                        fill_randomly(scale, 1, 7),
                        fill_randomly(bias, 1, 8)};
      replay(step);
      const Plain plain = plainly(form, in, live_values(out, live));
      const auto expect = [&](const Tensor& found, int length, const Vector& expected) {
        expect_near(found.view.dtype, results.emplace_back(live_values(found, length)), expected);
      };
      expect(out, live, plain.out);
      expect(of_features, live, plain.of_features);
      if (form.residual) expect(of_residual, live, plain.of_residual);
      if (form.learns) expect(of_scale, 1, plain.of_scale);
      if (form.learns) expect(of_bias, 1, plain.of_bias);
      if (wanted.measured) expect(mean, 1, plain.mean);
      if (wanted.measured) expect(variance, 1, plain.variance);
    }
    return results;
  }

  void expect_right_at_any_capacity(const Form& form, int rows = 137) {
    const std::vector counts{rows, 0, 1, 17};
    EXPECT_TRUE(train(form, rows, counts) == train(form, 2 * rows + 5, counts));
  }
};

TEST_P(BatchNorms, AreRightInEveryForm) {
  for (const Source moments : {Source::kMeasured, Source::kConstant, Source::kNone}) {
    for (const Activation activation :
         {Activation::kNone, Activation::kRelu, Activation::kLeakyRelu}) {
      for (int flags = 0; flags < 16; ++flags) {
        SCOPED_TRACE(text("moments ", static_cast<int>(moments), ", activation ",
                          static_cast<int>(activation), ", flags ", flags));
        train({.channels = 8,
               .moments = moments,
               .activation = activation,
               .residual = (flags & 1) != 0,
               .added = (flags & 2) != 0,
               .in_place = (flags & 4) != 0,
               .learns = (flags & 8) != 0},
              50, {37, 0});
      }
    }
  }
}

TEST_P(BatchNorms, AreRightForEveryDtypeAndWidthAtAnyCapacity) {
  for (const DType dtype : kDTypes) {
    for (const int channels : {5, 24, 530}) {
      SCOPED_TRACE(text(dtype, ' ', channels));
      expect_right_at_any_capacity({.dtype = dtype, .channels = channels, .residual = true},
                                   channels > 100 ? 40 : 137);
    }
  }
}

TEST_P(BatchNorms, AreRightForMoreRowsThanOneWaveOfBlocksTakes) {
  expect_right_at_any_capacity({.dtype = DType::kFloat16, .channels = 128},
                               on_gpu() ? 20'000 : 2'100);
}

TEST_P(BatchNorms, RefuseAnOutputThatIsShiftedAgainstAnInput) {
  const Tensor x = slice(DType::kFloat32, 4, 8);
  TensorView shifted = x;
  shifted.data = as_matrix(shifted).address(0, 1);
  EXPECT_THAT([&] { normalize_batch({x, nullptr}, shifted, *backend_); },
              fails_with("normalize_batch", "shares memory"));
}

VOXACT_ON_EACH_DEVICE(BatchNorms);

}  // namespace
}  // namespace voxact::test
