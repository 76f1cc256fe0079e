#include "ops/take_rows.h"

#include "core/checks.h"
#include "maps/checked_links.h"
#include "ops/row_steps.h"

namespace voxact::detail {

void take_rows(const IndexMap& map, const ConstTensorView& features, const TensorView& out,
               Backend& backend) {
  const Checks checks("take", backend.context().device);
  checks.features("the features", features, map.source_rows() - 1);
  checks.result("out", out, map.links(), "the features", features);
  const LinkSide sources = CheckedLinks::listed(map, backend).sources;
  const Packed to = out;
  with_element(out.dtype, [&]<class E> {
    backend.run(TakeRows<E>{sources, features, to, to.packs()}, map.links() * to.packs());
  });
}

}  // namespace voxact::detail
