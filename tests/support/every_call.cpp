#include "support/every_call.h"

#include <array>
#include <tuple>

#include "support/rig.h"

namespace voxact::test {
namespace {

constexpr int kChannels = 8;
constexpr DType kInt = DType::kInt32;

class Training {
 public:
  Training(const Context& context, DType dtype) : context_(context), dtype_(dtype) {}

  std::vector<double> run(bool libraries) {
    const Voxels voxels = voxelize(counting(kInt, {kEveryCallRows, 2}), {1.5}, context_);
    const CoordinateMap& fine = voxels.map();
    voxels.copy_inverse(blank(kInt, {kEveryCallRows}), context_);
    const TensorView x = features(fine);
    voxels.reduce(counting(dtype_, {kEveryCallRows, kChannels}), Reduction::kMean, x, context_);

    const KernelShape halving{.size = 2, .stride = 2};
    const CoordinateMap coarse = output_coordinates(fine, halving, context_);
    convolve_and_differentiate(fine, fine, {}, std::nullopt);
    convolve_and_differentiate(fine, coarse, halving, std::nullopt);
    if (libraries) convolve_and_differentiate(fine, coarse, halving, Path::kFallback);
    const KernelShape growing{.size = 2, .stride = 2, .transposed = true, .generative = true};
    pool_and_differentiate(
        kernel_map(coarse, output_coordinates(coarse, growing, context_), growing, context_),
        features(coarse), features(output_coordinates(coarse, growing, context_)));
    fine.wait(context_);

    use_windows(
        insert_coordinates(filled(kInt, {kEveryCallRows, 3}, 5), 1, context_).all_rows(context_));
    import_maps(fine);
    relate(fine, x);
    pool_and_differentiate(voxels.links(context_), counting(dtype_, {kEveryCallRows, kChannels}),
                           x);
    multiply(x, libraries ? x.shape[0] : 0);

    std::vector<double> all;
    for (const Tensor& tensor : tensors_) {
      const std::vector<double> values = values_in(tensor, *backend());
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

 private:
  [[nodiscard]] std::unique_ptr<detail::Backend> backend() const {
    return detail::make_backend({.device = context_.device, .stream = context_.stream});
  }

  TensorView filled(DType dtype, std::initializer_list<std::int64_t> shape, int period) {
    std::int64_t count = 1;
    for (const std::int64_t size : shape) count *= size;
    std::vector<double> values(count);
    for (std::int64_t at = 0; at < count; ++at)
      values[at] = static_cast<double>(at % period) / (dtype == kInt ? 1 : 128);
    return tensors_.emplace_back(tensor_on(*backend(), dtype, shape, values));
  }

  TensorView blank(DType dtype, std::initializer_list<std::int64_t> shape) {
    return filled(dtype, shape, 1);
  }
  TensorView counting(DType dtype, std::initializer_list<std::int64_t> shape) {
    return filled(dtype, shape, 29);
  }
  TensorView features(const CoordinateMap& rows) {
    return counting(dtype_, {rows.fetch_rows(context_), kChannels});
  }
  TensorView like(const TensorView& x) { return blank(x.dtype, {x.shape[0], x.shape[1]}); }

  void convolve_and_differentiate(const CoordinateMap& from, const CoordinateMap& onto,
                                  const KernelShape& shape, std::optional<Path> path) {
    const VerifiedMap map = kernel_map(from, onto, shape, context_);
    const TensorView x = features(from);
    const TensorView y = features(onto);
    const auto weights = [&] { return counting(dtype_, {map.volume(), kChannels, kChannels}); };
    convolve(map, {.features = x, .weights = weights(), .out = y, .path = path}, context_);
    input_gradient(map, {.features = y, .weights = weights(), .out = like(x), .path = path},
                   context_);
    weight_gradient(map, {x, y, weights(), path}, context_);
    normalize_and_differentiate(y, std::nullopt);
    if (path) return;
    for (const int groups : {kChannels / 2, kChannels}) {
      const TensorView narrow = counting(dtype_, {map.volume(), kChannels / groups, kChannels});
      convolve(map, {.features = x, .weights = narrow, .out = like(y), .groups = groups}, context_);
      weight_gradient(map, {.features = x, .out_gradient = y, .out = narrow, .groups = groups},
                      context_);
    }
  }

  void normalize_and_differentiate(const TensorView& x, const std::optional<IndexMap>& samples) {
    const std::int64_t cells = kChannels * (samples ? samples->target_rows() : 1);
    const Moments moments{blank(dtype_, {cells}), blank(dtype_, {cells})};
    const Normalization norm{
        x, samples, {.mean = moments.mean, .variance = moments.variance, .epsilon = 1}};
    measure_moments(norm, moments, context_);
    const TensorView y = like(x);
    normalize(norm, y, std::nullopt, context_);
    const TensorView sums = blank(dtype_, {2, cells});
    sum_norm_gradients(norm, {y}, sums, context_);
    norm_gradients(norm, {y}, {sums, like(x)}, context_);
  }

  template <class Map>
  void pool_and_differentiate(const Map& map, const TensorView& x, const TensorView& y) {
    pool(map, {x, like(y), Reduction::kMax}, context_);
    pool(map, {x, y, Reduction::kMean}, context_);
    pool_gradient(map, {y, like(x), Reduction::kMean}, context_);
  }

  void use_windows(const CoordinateMap& rows) {
    const KernelShape bounded{.region = Region::kWindow, .padding = 1, .bounds = {4}};
    std::ignore = kernel_map(rows, rows, bounded, context_).fetch_pairs(context_);
    const TensorView x = features(rows);
    input_gradient(kernel_map(rows, rows, bounded, context_),
                   {x, counting(dtype_, {9, kChannels, kChannels}), like(x)}, context_);
    pool_and_differentiate(std::get<IndexMap>(window_map(rows, rows, {.size = 13}, context_)), x,
                           like(x));
    generate_voxels({x,
                     {0, 0},
                     {0.1F, 0.1F},
                     {2, 2},
                     true,
                     blank(dtype_, {2, 3, kChannels}),
                     blank(kInt, {2, 2}),
                     blank(kInt, {2}),
                     blank(kInt, {x.shape[0]})},
                    context_);
  }

  void import_maps(const CoordinateMap& rows) {
    const KernelShape one{.size = 1};
    const TensorView table = blank(kInt, {1, rows.fetch_rows(context_)});
    kernel_map(rows, rows, one, context_).copy_table(table, context_);
    EXPECT_TRUE(verify_table(table, rows, rows, one, context_).map);
    const TensorView own = counting(kInt, {table.shape[1]});
    EXPECT_TRUE(verify_pairs(std::array{PairList{own, own}}, rows, rows, one, context_).map);
  }

  void relate(const CoordinateMap& rows, const TensorView& x) {
    const TensorView sites = blank(kInt, {x.shape[0], 3});
    rows.copy_coordinates(sites, context_);
    const Related kept = prune(rows, filled(kInt, {x.shape[0]}, 2), context_);
    unite(std::array{kept.map, insert_coordinates(sites, 1, context_).map()}, context_);
    group_by_sample(sites, context_);
    normalize_and_differentiate(
        x, index_map({{x.shape[0]}, {2, filled(kInt, {x.shape[0]}, 2)}}, context_));
    place_in_grid(rows, {{1, 20, 20}, {0, 0}}, context_);
    const IndexMap links = locate(rows, sites, Match::kCorners, context_);
    links.copy_sources(blank(kInt, {links.links()}), context_);
    links.copy_weights(blank(dtype_, {links.links()}), context_);
    links.copy_by_target(blank(kInt, {links.target_rows() + 1}), blank(kInt, {links.links()}),
                         context_);
  }

  void multiply(const TensorView& x, std::int64_t count) {
    const IndexMap map = index_map(
        {{x.shape[0], filled(kInt, {count}, 3)}, {x.shape[0], filled(kInt, {count}, 2)}}, context_);
    const TensorView y = like(x);
    multiply_sparse(map, {counting(dtype_, {count}), x, y}, context_);
    value_gradient(map, {x, y, blank(dtype_, {count})}, context_);
  }

  const Context& context_;
  DType dtype_;
  std::vector<Tensor> tensors_;
};

}  // namespace

std::vector<double> make_every_call(const Context& context, bool libraries, DType dtype) {
  return Training(context, dtype).run(libraries);
}

}  // namespace voxact::test
