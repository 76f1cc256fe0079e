#include "runtime/self_test.h"

#include "core/checks.h"
#include "ops/conv_plan.h"
#include "runtime/self_test/trials.h"

namespace voxact::detail {

void self_test(Device device, const std::function<void(const FamilyTest&)>& report) {
  const DeviceTraits traits = make_backend({device})->traits();
  const auto test = [&](std::string_view family, const Trial& trial, Precision precision) {
    report({std::string(family), precision.tf32 ? "tf32" : text(precision.dtype),
            problem_with(trial, device, precision)});
  };
  const auto test_dtypes = [&](std::string_view family, const Trial& trial, bool float64) {
    for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32})
      test(family, trial, {dtype});
    if (float64) test(family, trial, {DType::kFloat64});
  };
  const auto test_path = [&](bool present, Path path) {
    if (!present) return;
    const Trial trial = [path](Bench& bench) { try_convolutions(bench, path); };
    test_dtypes(path_name(path), trial, !uses_tensor_cores(path));
    if (uses_tensor_cores(path)) test(path_name(path), trial, {DType::kFloat32, true});
  };

  test("maps", try_maps, {DType::kInt32});
  test_path(traits.has_wgmma, Path::kWgmma);
  test_path(traits.has_mma_sync, Path::kMmaSync);
  test_path(!traits.is_gpu, Path::kCpu);
  test_path(true, Path::kDirect);
  test_path(true, Path::kFallback);
  // These have one implementation on the CPU, which in float64 is the reference itself.
  test_dtypes("pooling", try_pooling, traits.is_gpu);
  test_dtypes("norms", try_norms, traits.is_gpu);
  test_dtypes("points", try_points, traits.is_gpu);
  test_dtypes("index lists", try_index_lists, traits.is_gpu);
  test_dtypes("exported models", try_model, traits.is_gpu);
  test_dtypes("rankings and grids", try_choices_and_grids, traits.is_gpu);
  test_dtypes("training steps", try_training, traits.is_gpu);
}

}  // namespace voxact::detail
