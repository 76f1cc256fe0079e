// The derived backward pass, against finite differences and, captured, against a counted run.
#include <cmath>
#include <numeric>
#include <random>

#include "runtime/executor.h"
#include "support/listed_work.h"
#include "support/model_file.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using Numbers = std::vector<double>;

constexpr int kChannels = 8;

Numbers random_numbers(std::int64_t count, int seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> unit(-1, 1);
  Numbers numbers(count);
  for (double& number : numbers) number = unit(random);
  return numbers;
}

/// A graph of two axes through each kind of node that has a gradient, on tensors of one back end.
class LiveModel {
 public:
  LiveModel(DType dtype, Backend& backend) : dtype_(dtype), backend_(backend) {
    const std::string same = ModelFile::kernel(3);
    const int points = add("points");
    const int fine = add("voxelize", {points}, "'stride':[1,1]");
    const int coarse = add("after", {fine}, ModelFile::kernel(2, 2));
    const int samples = add("samples");
    const int voxels =
        add("scatter", {add("input"), points, fine}, "'match':'cell','reduction':'mean'");

    const int stem = relu(norm(conv(voxels, fine, fine, same, 9), true));
    const int inner = relu(norm(conv(stem, fine, fine, same, 9), true));
    const int block = relu(add("add", {norm(conv(inner, fine, fine, same, 9), true), stem}));
    const int biased = add("affine", {conv(block, fine, coarse, ModelFile::kernel(2, 2), 4)},
                           parameter("bias", {kChannels}));
    const int low = relu(biased, 0.1);
    const int before = relu(norm(low, true), -0.5);
    const int after = add("add", {conv(before, coarse, coarse, same, 9, kChannels), low});
    const int up =
        relu(norm(conv(after, coarse, fine, ModelFile::kernel(2, 2, true), 4, 2), false));
    const int joined = add("cat", {up, block, voxels, up});
    const int some = add("columns", {joined}, "'first':3,'count':17");
    const int mixed = add("linear", {some}, parameter("weight", {17, kChannels}));
    const int even = add("instance_norm", {mixed}, "'parameters':[0.1]");
    const int gate = add("sigmoid", {add("mean", {even})});
    const int gated =
        add("mul", {add("layer_norm", {add("silu", {even})}, "'parameters':[0.1]"), gate});
    const std::vector<int> outputs{
        add("gather", {add("log_softmax", {gated}), fine, points},
            "'match':'cell','reduction':'sum'"),
        add("pool", {mixed, fine, coarse}, same + ",'reduction':'mean'"),
        add("scatter", {mixed, fine, samples}, "'match':'sample','reduction':'max'"),
        add("pool", {mixed, fine, coarse},
            ModelFile::kernel(2, 2) + ",'reduction':'max','floored':true"),
        across_rows(mixed, fine)};

    std::string json = text(
        "{'dimension':2,'channels':", kChannels, ",'dtype':'", dtype, "','outputs':", list(outputs),
        ",'nodes':[", nodes_,
        "],'gradients':{'input':true,'outputs':[0,1,2,3,4],'tensors':", list(parameters), "}}");
    std::ranges::replace(json, '\'', '"');
    const std::vector<TensorView> views(tensors.begin(), tensors.end());
    program = std::make_shared<const Program>(live_program(json, views));
  }

  std::shared_ptr<const Program> program;
  std::vector<Tensor> tensors;
  std::vector<int> parameters;
  std::vector<int> running_means;

 private:
  static std::string list(const std::vector<int>& values) {
    std::string items;
    for (const int value : values) items += text(items.empty() ? "" : ",", value);
    return "[" + items + "]";
  }

  int add(const std::string& op, const std::vector<int>& inputs = {},
          const std::string& more = "") {
    nodes_ += text(count_ > 0 ? "," : "", "{'op':'", op, "','inputs':", list(inputs),
                   more.empty() ? "" : ",", more, "}");
    return count_++;
  }

  std::string buffer(const std::string& key, std::initializer_list<std::int64_t> shape,
                     const Numbers& values) {
    tensors.push_back(tensor_on(backend_, accumulator_of(dtype_), shape, values));
    return text("'", key, "':'", tensors.size() - 1, "'");
  }

  std::string parameter(const std::string& key, std::initializer_list<std::int64_t> shape) {
    parameters.push_back(static_cast<int>(tensors.size()));
    const std::int64_t count = std::reduce(shape.begin(), shape.end(), 1, std::multiplies());
    return buffer(key, shape, random_numbers(count, parameters.back()));
  }

  int conv(int x, int from, int onto, const std::string& kernel, int volume, int groups = 1) {
    return add("conv", {x, from, onto},
               text(kernel, ",'groups':", groups, ",",
                    parameter("weight", {volume, kChannels / groups, kChannels})));
  }

  int norm(int x, bool measures) {
    std::string more = text(std::boolalpha, "'parameters':[0.01,0.25],'measures':", measures, ",");
    if (measures) running_means.push_back(static_cast<int>(tensors.size()));
    more += buffer("mean", {kChannels}, Numbers(kChannels, 0)) + ",";
    more += buffer("variance", {kChannels}, Numbers(kChannels, 2)) + ",";
    more += parameter("scale", {kChannels}) + ",";
    return add("batch_norm", {x}, more + parameter("bias", {kChannels}));
  }

  /// Coordinates choose the rows, so that no rounding and no nudge changes them.
  int across_rows(int x, int sites) {
    const int place = add("columns", {add("coordinates", {sites})}, "'first':1,'count':1");
    const int groups = add("batches", {sites});
    const int kept = add("select", {sites, add("relu", {place}, "'parameters':[0]")});
    const int best =
        add("top", {sites, place, add("by_batch", {groups}, "'numbers':[9]")}, "'largest':false");
    const int both = add("union", {kept, best});
    const auto united = [&](int part) {
      return add("take", {add("take", {x, sites, part}), part, both});
    };
    int sum = add("add", {united(kept), add("sin", {united(best)})});
    for (const auto& [onto, reduction] :
         {std::pair{groups, "max"}, {groups, "sum"}, {add("whole"), "mean"}}) {
      const int summary = add("reduce", {x, sites, onto}, text("'reduction':'", reduction, "'"));
      sum = add("add", {sum, add("spread", {summary, onto, both})});
    }
    const int joined = add("end_to_end", {sites, both});
    const int back = add("take", {add("take", {x, sites, best}), best, sites});
    return add("add",
               {add("place", {back, joined}, "'part':0"), add("place", {sum, joined}, "'part':1")});
  }

  int relu(int x, double slope = 0) { return add("relu", {x}, text("'parameters':[", slope, "]")); }

  DType dtype_;
  Backend& backend_;
  int count_ = 0;
  std::string nodes_;
};

struct Scan {
  Numbers coordinates;
  Numbers features;

  Scan(int points, double extent) : features(random_numbers(points * kChannels, points)) {
    const Numbers places = random_numbers(2 * points, points + 1);
    for (int point = 0; point < points; ++point) {
      coordinates.insert(coordinates.end(),
                         {static_cast<double>(point % 2), extent * places[2 * point],
                          extent * places[2 * point + 1]});
    }
  }
};

Numbers numbers_of(ConstTensorView view, Backend& backend) {
  if (view.rank == 1) view = make_view(view.data, view.dtype, {1, view.shape[0]}, view.device);
  const OwnedTensor copy = copy_to(Device::cpu(), view, backend);
  return values_in({copy.memory, copy.view}, *make_backend({}));
}

/// A step whose loss is the outputs' sum, with fixed random factors.
struct Trial {
  double loss = 0;
  std::vector<Tensor> factors;

  Trial(Executor& executor, const Scan& scan, Backend& backend) {
    const std::int64_t points = std::ssize(scan.features) / kChannels;
    for (const Output& output :
         executor.forward(make_view(scan.coordinates.data(), {points, 3}),
                          make_view(scan.features.data(), {points, kChannels}), {})) {
      const Numbers values = numbers_of(output.features, backend);
      const Numbers own = random_numbers(std::ssize(values), 1);
      loss = std::inner_product(values.begin(), values.end(), own.begin(), loss);
      factors.push_back(
          tensor_on(backend, DType::kFloat64, {output.features.shape[0], kChannels}, own));
    }
  }

  /// Of the input, and of all parameters.
  std::array<Numbers, 2> gradients(Executor& executor, Backend& backend) const {
    const std::vector<std::optional<ConstTensorView>> given(factors.begin(), factors.end());
    const Executor::GradientViews found = executor.backward(given);
    return {numbers_of(found.input.value_or(ConstTensorView()), backend),
            numbers_of(found.vectors.at(0), backend)};
  }
};

void expect_near(const Numbers& found, const Numbers& expected, double tolerance) {
  ASSERT_EQ(found.size(), expected.size());
  double error = 0;
  double size = 0;
  for (std::size_t at = 0; at < found.size(); ++at) {
    error = std::hypot(error, found[at] - expected[at]);
    size = std::hypot(size, expected[at]);
  }
  EXPECT_LE(error, tolerance * size);
}

TEST(BackwardPass, MatchesFiniteDifferences) {
  const auto cpu = make_backend({});
  const LiveModel model(DType::kFloat64, *cpu);
  Executor executor(model.program, {});
  Scan scan(60, 4);
  const auto [of_input, of_parameters] = Trial(executor, scan, *cpu).gradients(executor, *cpu);
  const auto slope_at = [&](double& number) {
    constexpr double kNudge = 1e-6;
    const double before = std::exchange(number, number + kNudge);
    const double above = Trial(executor, scan, *cpu).loss;
    number = before - kNudge;
    const double below = Trial(executor, scan, *cpu).loss;
    number = before;
    return (above - below) / (2 * kNudge);
  };
  for (const int at : {0, 77, 479}) EXPECT_NEAR(of_input[at], slope_at(scan.features[at]), 1e-5);
  for (std::size_t slot = 0; slot < model.parameters.size(); ++slot) {
    auto* const numbers = static_cast<double*>(model.tensors[model.parameters[slot]].view.data);
    for (const int at : {1, 6}) {
      EXPECT_NEAR(of_parameters[model.program->gradients.slots[slot].offset + at],
                  slope_at(numbers[at]), 1e-5)
          << "parameter " << slot;
    }
  }
}

class CapturedStep : public Rig {
 protected:
  Executor session(const LiveModel& model) {
    return {model.program, {context_}, [this](Backend& backend) {
              ++captures_;
              return on_gpu() ? backend.start_capture()
                              : std::make_shared<ListedWork>([](const detail::Step& /*step*/) {});
            }};
  }

  int captures_ = 0;
};

TEST_P(CapturedStep, MatchesACountedOneOnCloudsOfAnySize) {
  const auto cpu = make_backend({});
  const LiveModel exact(DType::kFloat64, *cpu);
  const LiveModel model(DType::kFloat32, *backend_);
  Executor counted(exact.program, {});
  Executor captured = session(model);
  // The third has no more points than the first, but more voxels.
  for (const Scan& scan : {Scan(300, 5), Scan(40, 3), Scan(300, 12), Scan(0, 1), Scan(900, 14)}) {
    const auto expected = Trial(counted, scan, *cpu).gradients(counted, *cpu);
    const auto found = Trial(captured, scan, *backend_).gradients(captured, *backend_);
    for (const int part : {0, 1}) expect_near(found[part], expected[part], 1e-3);
    for (const int at : model.running_means)
      expect_near(values_of(model.tensors[at]), values_in(exact.tensors[at], *cpu), 1e-4);
  }
  EXPECT_EQ(captures_, 2 * 3);
}

TEST_P(CapturedStep, GivesTheSameBitsWhateverRanBefore) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    const LiveModel model(dtype, *backend_);
    Executor executor = session(model);
    const Scan scan(200, 6);
    const auto first = Trial(executor, scan, *backend_).gradients(executor, *backend_);
    std::ignore = Trial(executor, Scan(3000, 30), *backend_).gradients(executor, *backend_);
    const Trial again(executor, scan, *backend_);
    EXPECT_EQ(again.gradients(executor, *backend_), first);
    const Numbers means = values_of(model.tensors[model.running_means[0]]);
    EXPECT_EQ(again.gradients(executor, *backend_), first);
    EXPECT_EQ(values_of(model.tensors[model.running_means[0]]), means);
  }
}

TEST_P(CapturedStep, MovesNoMomentForACloudThatItRefuses) {
  const LiveModel model(DType::kFloat32, *backend_);
  Executor executor = session(model);
  Scan scan(50, 4);
  const auto first = Trial(executor, scan, *backend_).gradients(executor, *backend_);
  const Numbers means = values_of(model.tensors[model.running_means[0]]);
  Scan bad = scan;
  bad.coordinates[4] = NAN;
  EXPECT_THAT([&] { Trial(executor, bad, *backend_); }, fails_with("point 1", "not finite"));
  EXPECT_THAT([&] { Trial(executor, Scan(1, 1), *backend_); }, fails_with("more than one row"));
  EXPECT_THAT([&] { executor.backward({}); }, fails_with("no forward pass"));
  EXPECT_EQ(values_of(model.tensors[model.running_means[0]]), means);
  EXPECT_EQ(Trial(executor, scan, *backend_).gradients(executor, *backend_), first);
}

VOXACT_ON_EACH_DEVICE(CapturedStep);

}  // namespace
}  // namespace voxact::test
