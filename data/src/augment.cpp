#include <reel/data/augment.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

namespace reel::data {

using namespace detail;

Tensor random_crop(const Tensor& images, const Shape& size, CropOptions options) {
  const char* op = "random_crop";
  require_rank(op, "the images", images, 4, 4);
  if (size.size() != 1 && size.size() != 2) fail(op, "needs one size or two, got ", size);
  const int64_t padding = options.padding;
  if (padding < 0) fail(op, "the padding must be at least 0, got ", padding);
  Tensor cut =
      padding == 0 ? images : pad(images, {padding, padding, padding, padding}, options.fill);
  if (size[0] < 1 || size[-1] < 1 || size[0] > cut.size(2) || size[-1] > cut.size(3))
    fail(op, "a window of ", size, " does not fit into shape ", images.shape(), " with padding ",
         padding);
  for (const int axis : {2, 3}) {
    Shape shape = cut.shape(), along{1, 1, 1, 1};
    shape.set(axis, size[axis == 2 ? 0 : -1]);
    along.set(axis, shape[axis]);
    const Tensor starts =
        randint(0, cut.size(axis) - shape[axis] + 1, {shape[0], 1, 1, 1}, i64, cut.device());
    cut = gather(cut, axis,
                 expand(starts + reshape(arange(shape[axis], i64, cut.device()), along), shape));
  }
  return cut;
}

Tensor random_flip(const Tensor& images, FlipOptions options) {
  const char* op = "random_flip";
  require_rank(op, "the images", images, 4, 4);
  if (!(options.p >= 0 && options.p <= 1))
    fail(op, "needs a probability from 0 to 1, got ", options.p);
  if (wrap_axis(op, options.axis, 4) == 0) fail(op, "axis 0 is the batch");
  return where(rand({images.size(0), 1, 1, 1}, f32, images.device()) < options.p,
               flip(images, options.axis), images);
}

}  // namespace reel::data
