// Maps from elsewhere: each way of corrupting a good one is caught, and named.
#include <algorithm>
#include <random>

#include "support/rig.h"

namespace voxact::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using Pairs = std::vector<std::vector<std::array<double, 2>>>;  // [offset][place](input, output)

auto kind(FaultKind expected) { return Field("kind", &Fault::kind, expected); }

auto fault(FaultKind expected, std::int64_t offset, std::int64_t row, std::int64_t value,
           std::int64_t bound) {
  return AllOf(kind(expected), Field("offset", &Fault::offset, offset),
               Field("row", &Fault::row, row), Field("value", &Fault::value, value),
               Field("bound", &Fault::bound, bound));
}

class ImportedMaps : public Rig {
 protected:
  static constexpr int kRight = 14;  // The offset (1, 0, 0).

  /// Rows 0 and 1 are neighbours along x, and so are their twins 2 and 3 in the other sample.
  static Points cloud(unsigned seed) {
    Points points{{0, 50, 0, 0}, {0, 51, 0, 0}, {1, 50, 0, 0}, {1, 51, 0, 0}};
    const Points more = distinct(random_points({.points = 600, .seed = seed}));
    points.insert(points.end(), more.begin(), more.begin() + kRows - 4);
    return points;
  }

  static Table table_for(const Points& points) {
    return neighbours(points, points, kernel_offsets({}, 3), {1, 1, 1});
  }

  static Pairs pairs_in(const Table& table) {
    Pairs pairs(table.size());
    for (std::size_t offset = 0; offset < table.size(); ++offset) {
      for (std::size_t row = 0; row < table[offset].size(); ++row) {
        if (table[offset][row] == -1) continue;
        pairs[offset].push_back(
            {static_cast<double>(table[offset][row]), static_cast<double>(row)});
      }
    }
    return pairs;
  }

  Report check(const Table& table) {
    const CoordinateMap map = sites(cloud(1));
    return verify_table(tensor(table, DType::kInt64), map, map, {}, context_);
  }

  Report check(const Pairs& pairs) {
    std::vector<Tensor> owners;
    std::vector<PairList> lists;
    for (const auto& list : pairs) {
      std::vector<double> flat;
      for (const auto& pair : list) flat.insert(flat.end(), pair.begin(), pair.end());
      const Tensor& both = owners.emplace_back(tensor(DType::kInt64, {std::ssize(list), 2}, flat));
      PairList columns{both, both};
      columns.inputs.rank = columns.outputs.rank = 1;
      if (!list.empty()) columns.outputs.data = both.memory.data() + sizeof(std::int64_t);
      lists.push_back(columns);
    }
    const CoordinateMap map = sites(cloud(1));
    return verify_pairs(lists, map, map, {}, context_);
  }

  /// In both forms.
  template <class Matcher>
  void expect_caught(const Table& table, const Matcher& matcher) {
    for (const Report& report : {check(table), check(pairs_in(table))}) {
      EXPECT_THAT(report.faults, matcher) << report.summary;
      EXPECT_FALSE(report.map.has_value());
    }
  }

  static constexpr int kRows = 400;
  Table table_ = table_for(cloud(1));
};

TEST_P(ImportedMaps, ThatAreRightPassAndKeepTheirPairs) {
  Pairs reversed = pairs_in(table_);
  for (auto& list : reversed) std::ranges::reverse(list);
  for (const Report& report : {check(table_), check(reversed)}) {
    EXPECT_THAT(report.faults, ::testing::IsEmpty());
    EXPECT_THAT(report.summary, HasSubstr("is correct"));
    EXPECT_EQ(table_of(report.value(), sites(cloud(1))), table_);
  }
}

TEST_P(ImportedMaps, WithAnIndexOutOfRangeFail) {
  // 2^32 + 1 would be the right row if it were cut to 32 bits.
  for (const std::int64_t value :
       {std::int64_t{kRows}, std::int64_t{-2}, (std::int64_t{1} << 32) + 1}) {
    table_[kRight][0] = value;
    expect_caught(table_, Contains(fault(FaultKind::kInputOutOfRange, kRight, 0, value, kRows)));
  }
}

TEST_P(ImportedMaps, NameTheMapOffsetRowValueAndBound) {
  table_[kRight][2] = 777;
  table_[kRight + 1][7] = 888;
  EXPECT_THAT([&] { static_cast<void>(check(table_).value()); },
              fails_with<VerificationError>(
                  "the imported size-3 map from grid 1 failed verification",
                  "offset 14, output row 2: index 777 is out of range for 400 input rows",
                  "and 1 more like it"));
}

TEST_P(ImportedMaps, WithAWrongNeighbourFail) {
  table_[kRight][1] = 0;
  expect_caught(table_, ElementsAre(fault(FaultKind::kWrongNeighbour, kRight, 1, 0, kRows)));
}

TEST_P(ImportedMaps, ThatJoinTwoSamplesFail) {
  table_[kRight][0] = 3;
  expect_caught(table_, Contains(fault(FaultKind::kOtherSample, kRight, 0, 3, kRows)));
}

TEST_P(ImportedMaps, WithAMissingPairFail) {
  table_[kRight][2] = -1;
  expect_caught(table_, ElementsAre(fault(FaultKind::kMissingPair, kRight, 2, 3, kRows)));
}

TEST_P(ImportedMaps, WithARepeatedPairFail) {
  Pairs pairs = pairs_in(table_);
  pairs[kRight].push_back({3, 2});
  EXPECT_THAT(check(pairs).faults,
              ElementsAre(fault(FaultKind::kRepeatedPair, kRight, 2, 3, kRows)));
}

TEST_P(ImportedMaps, WithAnOutputOutOfRangeFail) {
  for (const int value : {kRows, -1}) {
    Pairs pairs = pairs_in(table_);
    pairs[kRight][1][1] = value;
    EXPECT_THAT(check(pairs).faults,
                Contains(fault(FaultKind::kOutputOutOfRange, kRight, 1, value, kRows)));
  }
}

TEST_P(ImportedMaps, WithOffsetsInAnotherOrderFail) {
  std::swap(table_[kRight], table_[kRight + 1]);
  expect_caught(table_,
                ElementsAre(kind(FaultKind::kWrongNeighbour), kind(FaultKind::kMissingPair)));
}

TEST_P(ImportedMaps, ThatAreTruncatedFail) {
  Table narrow = table_;
  for (auto& rows : narrow) rows.pop_back();
  EXPECT_THAT(check(narrow).faults,
              ElementsAre(fault(FaultKind::kWrongShape, -1, -1, kRows - 1, kRows)));
  EXPECT_THAT(check(pairs_in(narrow)).faults, ElementsAre(kind(FaultKind::kMissingPair)));
  table_.pop_back();
  expect_caught(table_, ElementsAre(fault(FaultKind::kWrongShape, -1, -1, 26, 27)));
}

TEST_P(ImportedMaps, OfAnotherCloudOfEqualSizeFail) {
  expect_caught(table_for(cloud(2)), Contains(kind(FaultKind::kWrongNeighbour)));
}

TEST_P(ImportedMaps, FailAtTheEntryThatChangedWhateverItBecame) {
  std::mt19937 random(7);
  for (int round = 0; round < 60; ++round) {
    Table table = table_;
    const auto offset = static_cast<int>(random() % 27);
    const auto row = static_cast<int>(random() % kRows);
    std::int64_t& entry = table[offset][row];
    entry = entry >= 0 && round % 2 == 0
                ? -1
                : (entry + 1 + static_cast<int>(random() % 300)) % (kRows + 50);
    EXPECT_THAT(check(table).faults,
                Contains(AllOf(Field(&Fault::offset, offset), Field(&Fault::row, row))));
  }
}

TEST_P(ImportedMaps, MustHoldIntegers) {
  const CoordinateMap map = sites(cloud(1));
  EXPECT_THAT([&] { verify_table(tensor(table_, DType::kFloat32), map, map, {}, context_); },
              fails_with("int32 or int64, not float32"));
}

VOXACT_ON_EACH_DEVICE(ImportedMaps);

}  // namespace
}  // namespace voxact::test
