#include "maps/checked_links.h"
#include "maps/link_steps.h"
#include "support/rig.h"

namespace voxact::test {
namespace {

using namespace detail;
using ::testing::ElementsAre;

static_assert(!std::is_constructible_v<VerifiedLinks, RawLinks, bool>);

class IndexMaps : public Rig {
 protected:
  Tensor list(const std::vector<double>& values, DType dtype = DType::kInt64) {
    return tensor(dtype, {std::ssize(values)}, values);
  }

  IndexMap example() {
    return index_map({{3, list({2, 0, 2, 1, 0})}, {5, list({3, 1, 3, 1, 3}, DType::kInt32)}},
                     context_);
  }

  /// Whether the check of a grouping objects once `change` has been made to a copy of its lists.
  template <class Change>
  bool caught(const Change& change) {
    std::vector<Row> starts{0, 0, 2, 2, 5, 5};
    std::vector<Row> links{1, 3, 0, 2, 4};
    std::vector<Row> sources{0, 1, 2, 2, 0};
    change(starts, links, sources);
    const std::array lists{backend_->to_device(starts), backend_->to_device(links),
                           backend_->to_device(sources)};
    const IndexMap map = example();
    const VerifiedLinks listed = CheckedLinks::listed(map, *backend_);
    const auto verdict = backend_->allocate_zeros<GroupingVerdict>(1);
    const GroupedLinks grouped{
        {lists[0].data(), 5, 5, 0}, {lists[1].data()}, {lists[2].data()}, nullptr};
    backend_->run(
        CheckGroups{grouped, listed.sources.row_of, listed.targets.row_of, verdict.data()}, 5);
    return backend_->fetch(verdict.data()).broken.complement != 0;
  }
};

TEST_P(IndexMaps, GroupLinksByTargetInTheirOrderBothWays) {
  const IndexMap map = example();
  const Tensor sources = tensor(DType::kInt32, {5});
  const Tensor starts = tensor(DType::kInt64, {6});
  map.copy_by_target(starts, sources, context_);
  EXPECT_THAT(values_of(starts), ElementsAre(0, 0, 2, 2, 5, 5));
  EXPECT_THAT(values_of(sources), ElementsAre(0, 1, 2, 2, 0));
  map.reversed().copy_by_target(tensor(DType::kInt32, {4}), sources, context_);
  EXPECT_THAT(values_of(sources), ElementsAre(1, 3, 1, 3, 3));
}

TEST_P(IndexMaps, OwnTheirIndices) {
  const Tensor index = list({1, 0}, DType::kInt32);
  const IndexMap map = index_map({{2, index}, {2}}, context_);
  const Row wild = 1 << 30;
  backend_->upload(index.view.data, &wild, sizeof wild);
  const Tensor sources = tensor(DType::kInt32, {2});
  map.copy_sources(sources, context_);
  EXPECT_THAT(values_of(sources), ElementsAre(1, 0));
}

TEST_P(IndexMaps, NameTheFirstIndexThatIsOutOfRange) {
  const auto refused = [&](const std::vector<double>& index, std::int64_t targets) {
    return [=, this] { index_map({{4, list(index)}, {targets}}, context_); };
  };
  EXPECT_THAT(refused({0, 4, 9}, 3), fails_with("entry 1 of the source index is 4", "for 4 rows"));
  EXPECT_THAT(refused({0, -1}, 2), fails_with("entry 1", "is -1"));
  EXPECT_THAT(refused({0x1p32}, 1), fails_with("is 4294967296"));
  EXPECT_THAT(refused({0, 1}, 3), fails_with("2 sources but 3 targets"));
  EXPECT_THAT(refused({}, -1), fails_with("target rows, not -1"));
}

TEST_P(IndexMaps, TakeLengthsInPlaceOfAnIndex) {
  const IndexMap map = index_map({{5}, {.rows = 5, .lengths = list({0, 2, 0, 3, 0})}}, context_);
  const Tensor targets = tensor(DType::kInt32, {5});
  map.reversed().copy_sources(targets, context_);
  EXPECT_THAT(values_of(targets), ElementsAre(1, 1, 3, 3, 3));
}

TEST_P(IndexMaps, RefuseLengthsThatDoNotAddUp) {
  const auto refused = [&](const std::vector<double>& lengths) {
    return [=, this] {
      index_map({{5}, {.rows = std::ssize(lengths), .lengths = list(lengths)}}, context_);
    };
  };
  EXPECT_THAT(refused({2, 2}), fails_with("add up to 4", "5 rows"));
  EXPECT_THAT(refused({}), fails_with("add up to 0"));
  EXPECT_THAT(refused({3, -1, 3}), fails_with("length 1 is -1"));
  EXPECT_THAT(refused({0x1p32, 5}), fails_with("length 0 is 4294967296"));
  EXPECT_THAT(refused({0x1p30, 0x1p30, 0x1p30, 0x1p30, 5}), fails_with("5 rows"));
}

TEST_P(IndexMaps, CatchEveryCorruptionOfAGrouping) {
  EXPECT_FALSE(caught([](auto&, auto&, auto&) {}));
  for (const Row wrong : {-1, 1, 3, 6, 1 << 30}) {
    for (int at = 0; at < 6; ++at) {
      EXPECT_TRUE(caught([&](auto& starts, auto&, auto&) { starts[at] = wrong; })) << at;
    }
    for (int at = 0; at < 5; ++at) {
      EXPECT_TRUE(caught([&](auto&, auto& links, auto&) { links[at] += wrong; })) << at;
      EXPECT_TRUE(caught([&](auto&, auto&, auto& sources) { sources[at] += wrong; })) << at;
    }
  }
}

VOXACT_ON_EACH_DEVICE(IndexMaps);

}  // namespace
}  // namespace voxact::test
