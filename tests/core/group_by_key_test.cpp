#include "core/group_by_key.h"

#include <map>
#include <random>

#include "support/rig.h"

namespace voxact::test {
namespace {

using detail::Row;

class GroupByKey : public Rig {
 protected:
  void expect_stable(int capacity, int count, int bits) {
    SCOPED_TRACE(detail::text(count, " of ", capacity, " keys of ", bits, " bits"));
    std::mt19937 random(count);
    std::vector<std::uint32_t> keys(capacity);
    std::multimap<std::uint32_t, Row> ordered;
    for (int item = 0; item < count; ++item) {
      keys[item] = random() % (1U << bits);
      ordered.emplace(keys[item], item);
    }
    const auto on_device = backend_->to_device(keys);
    const auto limit = backend_->to_device(std::vector<Row>{count});
    const Row* const live = count == capacity ? nullptr : limit.data();
    const detail::Grouping grouped =
        group_by_key(on_device.data(), capacity, live, bits, *backend_);
    const auto ranked =
        backend_->fetch_all(rank_by_key(on_device.data(), capacity, live, bits, *backend_));
    const auto found_keys = backend_->fetch_all(grouped.keys);
    const auto found_items = backend_->fetch_all(grouped.items);
    int place = 0;
    for (const auto& [key, item] : ordered) {
      ASSERT_EQ(found_keys[place], key);
      ASSERT_EQ(found_items[place], item);
      ASSERT_EQ(ranked[place++], item);
    }
  }
};

TEST_P(GroupByKey, KeepsTheOrderOfEqualKeys) {
  for (const int count : {1, 31, 33, 1536, 1537, 100'000, 300'000}) {
    for (const int bits : {0, 3, 9, 10, 30}) expect_stable(count, count, bits);
  }
}

TEST_P(GroupByKey, StopsAtTheDevicesCount) {
  expect_stable(10'000, 4321, 18);
  expect_stable(10'000, 1, 18);
}

VOXACT_ON_EACH_DEVICE(GroupByKey);

}  // namespace
}  // namespace voxact::test
