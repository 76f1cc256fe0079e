// The steps that make coordinate maps whose rows may repeat a site.
#pragma once

#include <cstdint>

#include "core/segments.h"
#include "maps/site_steps.h"

namespace voxact::detail {

/// Gives row r the site of row `row_of[r % period]` of `source`, and copies the table with each
/// site's first new row in it. Items are rows and words of the table.
///
/// With no list, it stacks two copies. Where the source has fewer rows than the period, repeats of
/// row 0 fill the gap between them, and nothing reads those.
struct RepeatSites {
  SiteSetView source;
  RowList row_of;
  Row period;
  const Row* first_of;  ///< By row of the source.
  Row source_rows;      ///< How many there is memory for.
  const Row* count;     ///< Of the new rows; null when it is `rows`.
  Row rows;
  SiteArray sites;
  Row* first_rows;
  Word64* words;  ///< The slots, and then the filter.
  std::int64_t word_count;
  SiteHeader* header;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    // A source that outgrew its capacity has a count of 0.
    const Row sources = *source.count;
    const bool stacks = row_of.rows == nullptr;
    const Row wanted = stacks ? period + sources : count != nullptr ? *count : rows;
    const Row live = sources == 0 ? 0 : wanted;
    if (item == 0) *header = {.rejected = 0, .count = live, .unused = 0};
    if (item < live) {
      const Row listed = row_of[static_cast<Row>(item) % period];
      const Row from = stacks && listed >= sources ? 0 : listed;
      const bool exists = from >= 0 && from < source_rows;
      sites.set(item, exists ? source[from] : Site());
      first_rows[item] = exists ? first_of[from] : kNoRow;
    }
    if (item >= word_count) return;
    const Word64 word = source.table.slots[item];
    if (item > source.table.last_slot || word == SiteTable::kEmpty) {
      words[item] = word;
      return;
    }
    const Row from = SiteTable::row_in(word);
    const Row first = from < source_rows ? first_of[from] : kNoRow;
    words[item] = first >= 0 && first < live ? SiteTable::entry(word, first) : SiteTable::kEmpty;
  }
};

/// Links each row to the first at its site, and to its copy in a stack of two. One item per link.
/// The links of rows past the count go to a spare target after the stack.
struct LinkRepeats {
  RowList first_rows;
  const Row* count;
  Row rows;  ///< How many there is memory for.
  Row* sources;
  Row* targets;

  VOXACT_HD void operator()(std::int64_t item, int /*plane*/) const {
    const auto link = static_cast<Row>(item);
    sources[link] = link < rows ? link : link - rows;
    targets[link] = sources[link] >= *count ? 2 * rows : link < rows ? first_rows[link] : link;
  }
};

}  // namespace voxact::detail
