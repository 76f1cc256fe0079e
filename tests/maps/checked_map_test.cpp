// The engine's own maps: corruption between the builder and the verifier reaches no kernel.
#include "maps/checked_map.h"

#include <cmath>
#include <random>
#include <type_traits>

#include "maps/cloud.h"
#include "support/conv_case.h"

namespace voxact::test {
namespace {

using namespace detail;

static_assert(!std::is_default_constructible_v<VerifiedMap>);
static_assert(!std::is_constructible_v<VerifiedMap, RawMap>);
static_assert(!std::is_constructible_v<VerifiedLayout, MapLayout>);

class EngineMaps : public ConvRig {
 protected:
  static constexpr int kRows = 200;
  static constexpr int kCentre = 13;

  void SetUp() override {
    ConvRig::SetUp();
    if (IsSkipped()) return;
    Points points = distinct(random_points({.samples = 1}));
    points.resize(kRows - 1);
    points.push_back({1, 0, 0, 0});
    cloud_ = Cloud::sites_of(sites(points));
    rebuild();
  }

  void rebuild() {
    const Geometry geometry({}, *cloud_, *cloud_, Checks("test", context_.device));
    MapBuilder builder(cloud_, cloud_, geometry, *backend_);
    builder.find_pairs();
    raw_ = builder.finish();
  }

  template <class T>
  void overwrite(T* where, std::type_identity_t<T> value) {
    backend_->upload(where, &value, sizeof value);
  }

  Row position_of(Row row) { return backend_->fetch(raw_.position_of.data() + row); }

  Row* entry(Row position, int offset) {
    return raw_.layout().entries_of(position / kGroupRows, offset) + position % kGroupRows;
  }

  /// Queues every fused kernel with no wait, and then waits.
  template <class Matcher>
  void expect_stopped(const Matcher& matcher) {
    const VerifiedMap map = CheckedMap::verify(raw_, *backend_);
    const Tensor features = random(DType::kFloat16, {kRows, 8});
    const Tensor weights = random(DType::kFloat16, {27, 8, 8});
    const Tensor out = tensor(DType::kFloat16, {kRows, 8});
    for (const Path path : paths(DType::kFloat16)) {
      Convolution conv{.features = features, .weights = weights, .out = out, .path = path};
      conv.padded = path != Path::kFallback;
      if (conv.padded) convolve(map, conv, context_);
      conv.padded = false;
      EXPECT_THAT([&] { convolve(map, conv, context_); }, matcher);
    }
    EXPECT_THAT(values_of(out), ::testing::Each(::testing::IsNan()));
    rebuild();
  }

  void expect_broken_layout() {
    expect_stopped(fails_with<VerificationError>("breaks the layout"));
  }

  /// The standard level cannot see it; the full one does.
  void expect_only_full_level_finds(const char* message) {
    const VerifiedMap map = CheckedMap::verify(raw_, *backend_);
    EXPECT_NO_THROW(CheckedMap::of(map).require_passed(*backend_));
    const auto full =
        make_backend({.device = context_.device, .verification = Verification::kFull});
    EXPECT_THAT([&] { CheckedMap::of(map).require_passed(*full); },
                fails_with<VerificationError>(message));
    rebuild();
  }

  Cloud::Sites cloud_;
  RawMap raw_ = {};
};

TEST_P(EngineMaps, ThatAreIntactPassAtBothLevels) {
  const VerifiedMap map = CheckedMap::verify(raw_, *backend_);
  EXPECT_TRUE(CheckedMap::of(map).fetch_faults(Verification::kStandard, *backend_).empty());
  EXPECT_TRUE(CheckedMap::of(map).fetch_faults(Verification::kFull, *backend_).empty());
}

TEST_P(EngineMaps, WithAnEntryOutOfRangeAreStopped) {
  for (const Row value : {kRows, -2, 1 << 30}) {
    overwrite(entry(position_of(5), kCentre), value);
    expect_stopped(fails_with<VerificationError>(
        "the size-3 map from grid 1",
        text("offset 13, output row 5: index ", value, " is out of range for 200 input rows")));
  }
}

TEST_P(EngineMaps, WithAWrongEntryAreStopped) {
  overwrite(entry(position_of(5), kCentre), 6);
  expect_stopped(fails_with<VerificationError>("output row 5: input row 6", "not the neighbour"));
  overwrite(entry(position_of(5), kCentre), kRows - 1);
  expect_stopped(fails_with<VerificationError>("output row 5: input row 199", "another sample"));
}

TEST_P(EngineMaps, WithABrokenRowOrderAreStopped) {
  for (const Row value : {kRows, -2, 6, kNoRow}) {
    overwrite(raw_.row_at.data() + position_of(5), value);
    expect_broken_layout();
  }
  for (const Row value : {-1, 1 << 30, position_of(6)}) {
    overwrite(raw_.position_of.data() + 5, value);
    expect_broken_layout();
  }
}

TEST_P(EngineMaps, WithAnEntryInThePaddingAreStopped) {
  const std::vector<Row> rows = backend_->fetch_all(raw_.row_at);
  const auto padding = static_cast<Row>(std::ranges::find(rows, kNoRow) - rows.begin());
  overwrite(entry(padding, kCentre), 1 << 30);
  expect_broken_layout();
}

TEST_P(EngineMaps, WithAnOffsetPastTheKernelAreStopped) {
  overwrite(raw_.masks.data(), backend_->fetch(raw_.masks.data()) | 1U << 27);
  expect_broken_layout();
}

TEST_P(EngineMaps, WithAMissingPairFailAtTheFullLevel) {
  overwrite(entry(position_of(5), kCentre), kNoRow);
  expect_only_full_level_finds(
      "offset 13, output row 5: the pair with input row 5 (of 200) is missing");
  overwrite(raw_.masks.data(), backend_->fetch(raw_.masks.data()) & ~(1U << kCentre));
  expect_only_full_level_finds("(and 63 more like it)");
}

TEST_P(EngineMaps, OverAHashTableThatLostARowFailAtTheFullLevel) {
  Word64* slot = cloud_->view(*backend_).table.slots;
  while (backend_->fetch(slot) == SiteTable::kEmpty) ++slot;
  overwrite(slot, SiteTable::kEmpty);
  expect_only_full_level_finds("breaks the layout");
}

TEST_P(EngineMaps, WithAnyWordChangedFailAtTheFullLevelAndAtEitherIfItIsOutOfRange) {
  std::mt19937 random(1);
  const auto below = [&](int bound) { return static_cast<Row>(random() % bound); };
  for (int round = 0; round < 300; ++round, rebuild()) {
    const Row position = position_of(below(kRows));
    const int offset = below(27);
    std::uint32_t* const mask = &raw_.layout().mask(position / kGroupRows, 0);
    const std::uint32_t used = backend_->fetch(mask);
    bool far = round % 2 == 0;
    if ((used & bit_of(offset)) == 0) {
      // An unused offset's entries are never written, and with no pair in them the map is right.
      std::vector<Row> entries(kGroupRows, kNoRow);
      entries[position % kGroupRows] = far ? kRows + below(1 << 30) : below(kRows);
      backend_->upload(entry(position - position % kGroupRows, offset), entries.data(),
                       entries.size() * sizeof(Row));
      overwrite(mask, used | bit_of(offset));
    } else if (round % 4 == 3) {
      overwrite(mask, used ^ bit_of(offset));
      far = false;
    } else {
      Row* const word = std::array{entry(position, offset), raw_.row_at.data() + position,
                                   raw_.position_of.data() + below(kRows)}[round % 3];
      const Row near = (backend_->fetch(word) + 2 + below(kRows)) % (kRows + 1) - 1;
      overwrite(word, !far ? near : below(2) == 0 ? -2 - below(1 << 30) : 256 + below(1 << 30));
    }
    const VerifiedMap map = CheckedMap::verify(raw_, *backend_);
    const Verification level = far ? Verification::kStandard : Verification::kFull;
    EXPECT_FALSE(CheckedMap::of(map).fetch_faults(level, *backend_).empty()) << round;
  }
}

VOXACT_ON_EACH_DEVICE(EngineMaps);

}  // namespace
}  // namespace voxact::test
