#include "runtime/functions.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "core/element.h"
#include "cpu/threads.h"

namespace voxact::detail {
namespace {

// These two keep NaN, as torch's do.
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double smaller(double a, double b) { return a < b || std::isnan(a) ? a : b; }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return larger(x, 0) + std::log1p(std::exp(-std::abs(x))); }
double hardsigmoid(double x) { return smaller(larger(x + 3, 0), 6) / 6; }
double sum(const double* row, int channels) { return std::accumulate(row, row + channels, 0.0); }
double largest(const double* row, int channels) {
  return std::accumulate(row, row + channels, *row, larger);
}
double squares(const double* row, int channels) {
  return std::inner_product(row, row + channels, row, 0.0);
}

template <class Change>
void change_each(double* row, int channels, const Change& change) {
  std::transform(row, row + channels, row, change);
}

void log_softmax(double* row, int channels, const Parameters& /*none*/) {
  change_each(row, channels, [most = largest(row, channels)](double x) { return x - most; });
  const double total =
      std::accumulate(row, row + channels, 0.0, [](double s, double x) { return s + std::exp(x); });
  change_each(row, channels, [shift = std::log(total)](double x) { return x - shift; });
}

void softmax(double* row, int channels, const Parameters& none) {
  log_softmax(row, channels, none);
  change_each(row, channels, [](double x) { return std::exp(x); });
}

void layer_norm(double* row, int channels, const Parameters& epsilon) {
  change_each(row, channels, [mean = sum(row, channels) / channels](double x) { return x - mean; });
  const double deviation = std::sqrt(squares(row, channels) / channels + epsilon[0]);
  change_each(row, channels, [&](double x) { return x / deviation; });
}

double gelu_tanh(double x, const Parameters& /*none*/) {
  const double factor = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * (1 + std::tanh(factor * (x + 0.044715 * x * x * x))) / 2;
}

using P = const Parameters&;

constexpr auto kFunctions = std::to_array<RowFunction>({
    {"abs", 0, [](double x, P) { return std::abs(x); }},
    {"clamp_max", 1, [](double x, P p) { return smaller(x, p[0]); }},
    {"clamp_min", 1, [](double x, P p) { return larger(x, p[0]); }},
    {"cos", 0, [](double x, P) { return std::cos(x); }},
    {"elu", 3, [](double x, P p) { return p[1] * (x > 0 ? x : p[0] * std::expm1(x * p[2])); }},
    {"exp", 0, [](double x, P) { return std::exp(x); }},
    {"fill", 1, [](double /*x*/, P p) { return p[0]; }},
    {"gelu", 0, [](double x, P) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {"gelu_tanh", 0, gelu_tanh},
    {"hardsigmoid", 0, [](double x, P) { return hardsigmoid(x); }},
    {"hardswish", 0, [](double x, P) { return x * hardsigmoid(x); }},
    {"log", 0, [](double x, P) { return std::log(x); }},
    {"mish", 0, [](double x, P) { return x * std::tanh(softplus(x)); }},
    {"pow", 1, [](double x, P p) { return std::pow(x, p[0]); }},
    {"sigmoid", 0, [](double x, P) { return sigmoid(x); }},
    {"silu", 0, [](double x, P) { return x * sigmoid(x); }},
    {"sin", 0, [](double x, P) { return std::sin(x); }},
    {"softplus", 2, [](double x, P p) { return x * p[0] > p[1] ? x : softplus(x * p[0]) / p[0]; }},
    {"tanh", 0, [](double x, P) { return std::tanh(x); }},

    {.name = "add", .binary = [](double a, double b) { return a + b; }},
    {.name = "div", .binary = [](double a, double b) { return a / b; }},
    {.name = "maximum", .binary = larger},
    {.name = "minimum", .binary = smaller},
    {.name = "mul", .binary = [](double a, double b) { return a * b; }},

    {.name = "layer_norm", .parameters = 1, .across = layer_norm},
    {.name = "log_softmax", .across = log_softmax},
    {.name = "softmax", .across = softmax},
    {.name = "max",
     .across = [](double* row, int n, P) { *row = largest(row, n); },
     .reduces = true},
    {.name = "mean",
     .across = [](double* row, int n, P) { *row = sum(row, n) / n; },
     .reduces = true},
    {.name = "norm",
     .across = [](double* row, int n, P) { *row = std::sqrt(squares(row, n)); },
     .reduces = true},
    {.name = "sum", .across = [](double* row, int n, P) { *row = sum(row, n); }, .reduces = true},
});

constexpr std::int64_t kRowsPerTask = 1024;

}  // namespace

const RowFunction* find_function(std::string_view name) {
  const auto* const found = std::ranges::find(kFunctions, name, &RowFunction::name);
  return found == kFunctions.end() ? nullptr : found;
}

void apply(const RowFunction& function, const RowCall& call, ThreadPool& threads) {
  const std::int64_t rows = call.out.shape[0];
  const std::int64_t tasks = ceil_div(rows, kRowsPerTask);
  const auto channels = static_cast<int>(std::max(call.first.shape[1], call.out.shape[1]));
  const auto spread = [](const ConstTensorView& view) {
    return ConstMatrix{view.data, view.dtype, view.strides[0],
                       view.shape[1] > 1 ? view.strides[1] : 0};
  };
  const ConstMatrix first = spread(call.first);
  const ConstMatrix second = spread(call.second);
  const Matrix out = as_matrix(call.out);
  // Each worker's row has cache lines of its own.
  const std::size_t pitch = channels + 16;
  std::vector<double> scratch(workers_for(tasks, threads) * pitch);
  run_tasks(tasks, threads, [&](std::int64_t task, int worker) {
    double* const values = &scratch[worker * pitch];
    for (std::int64_t row = task * kRowsPerTask; row < std::min(rows, (task + 1) * kRowsPerTask);
         ++row) {
      for (int channel = 0; channel < channels; ++channel) {
        auto value = first.load<double>(row, channel);
        if (function.unary != nullptr) value = function.unary(value, call.parameters);
        if (function.binary != nullptr)
          value = function.binary(value, second.load<double>(row, channel));
        values[channel] = value;
      }
      if (function.across != nullptr) function.across(values, channels, call.parameters);
      for (int channel = 0; channel < call.out.shape[1]; ++channel)
        out.store(row, channel, values[channel]);
    }
  });
}

}  // namespace voxact::detail
