// Eigen, and what of DLPack NumPy cannot reach.
#include <reel/eigen.h>

#ifdef REEL_HAS_DLPACK
#include <reel/dlpack.h>
#endif

#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(EigenInterop, TakesAnyDenseExpression) {
  Eigen::Matrix<double, 2, 3> m;
  m << 1, 2, 3, 4, 5, 6;
  const Tensor x = tensor({{1.0, 2.0, 3.0}, {4.0, 5.0, 6.0}});
  EXPECT_TRUE(equal(from_eigen(m), x));
  EXPECT_TRUE(equal(from_eigen(m.transpose()), transpose(x)));
  EXPECT_TRUE(equal(from_eigen(m.block(0, 1, 2, 1)), narrow(x, 1, 1, 1)));
  EXPECT_TRUE(equal(from_eigen(m.row(1)), x[1]));
  EXPECT_TRUE(equal(from_eigen(m.col(1)), select(x, 1, 1)));
  EXPECT_TRUE(equal(from_eigen(m * m.transpose()), matmul(x, transpose(x))));
  EXPECT_TRUE(equal(from_eigen(m.array() > 2), x > 2));
  EXPECT_EQ(from_eigen(m.cast<int16_t>()).dtype(), i32);
  EXPECT_EQ(from_eigen(Eigen::MatrixXf(0, 3)).shape(), (Shape{0, 3}));
  EXPECT_TRUE(equal(from_eigen(m.sum()), scalar(21.0)));
}

TEST(EigenInterop, CopiesIntoAnyPlainType) {
  const Tensor x = reshape(arange(6, i64, device()), {2, 3});
  EXPECT_EQ(to_eigen<double>(x)(1, 0), 3);
  EXPECT_EQ(to_eigen<Eigen::ArrayXXf>(transpose(x))(2, 1), 5);
  EXPECT_EQ(to_eigen<Eigen::Vector3d>(x[1]), Eigen::Vector3d(3, 4, 5));
  EXPECT_EQ(to_eigen<Eigen::RowVectorXi>(x[1]), Eigen::RowVector3i(3, 4, 5));
  EXPECT_EQ(to_eigen<int>(sum(x)).value(), 15);
  EXPECT_EQ(to_eigen<float>(zeros({0, 2})).cols(), 2);
  EXPECT_ERROR("does not fit", to_eigen<Eigen::Vector2d>(x[1]));
  EXPECT_ERROR("at most 2 axes", to_eigen<double>(unsqueeze(x, 0)));
  EXPECT_ERROR("to_eigen", to_eigen<int>(x / 2));
}

TEST(EigenInterop, MapsAnyViewWithNoCopyAndKeepsIt) {
  Tensor x = reshape(arange(0, 12, f64), {3, 4}) + 0;
  for (const Tensor& view : {x, transpose(x), flip(x, {0, 1}), x[1], x(slice(), 2), x(1, 1),
                             expand(x[0], {5, 4}), narrow(x, 0, 0, 0)}) {
    const Eigen::MatrixXd copy = to_eigen<double>(view);
    const auto map = eigen_map<double>(view);
    EXPECT_EQ(map, copy);
    EXPECT_EQ(map * map.transpose(), copy * copy.transpose());
  }
  const auto map = eigen_map<double>(x);
  EXPECT_EQ(map.data(), x.data<double>().data());
  x += 1;
  x = Tensor();
  EXPECT_EQ(map.sum(), 66);
  EXPECT_ERROR("to_eigen converts", eigen_map<float>(zeros({2}, f64)));
  EXPECT_ERROR("undefined", eigen_map<float>(Tensor()));
}

TEST(EigenInterop, AMapKeepsItsValuesThroughAStridedRef) {
  using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using Strided = Eigen::Ref<const Rows, 0, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;
  using Column = Eigen::Ref<const Eigen::VectorXd, 0, Eigen::InnerStride<>>;
  const Tensor x = reshape(arange(0, 12, f64), {3, 4}) + 0;
  for (const Tensor& view :
       {expand(x[0], {3, 4}), expand(narrow(x, 1, 1, 1), {3, 2}), expand(x(0, 1), {2, 2}),
        expand(x(0, 1), {5}), expand(x[1], {1, 4}), flip(x, 0), flip(x, 1), flip(x[1], 0)}) {
    const Rows copy = to_eigen<double>(view);
    const auto map = eigen_map<double>(view);
    EXPECT_EQ(Strided(map), copy);
    EXPECT_EQ(Column(map.col(0)), copy.col(0));
    EXPECT_EQ(Strided(map) * Strided(map).transpose(), copy * copy.transpose());
  }
  EXPECT_EQ(eigen_map<double>(flip(x, 0)).data(), &x.data<double>()[8]);
}

TEST(EigenInterop, AMapIsAHostReadToCompile) {
  const auto f = compile([](const Tensor& x) { return x * eigen_map<double>(x).sum(); });
  for (const double value : {2.0, 3.0}) EXPECT_EQ(f(scalar(value)).item(), value * value);
}

#ifdef REEL_HAS_DLPACK
TEST(DLPackInterop, KeepsTheDeviceBothWays) {
  const Tensor x = transpose(randn({3, 4}, f32, device()));
  for (const bool give_up : {false, true}) {
    const Tensor back = from_dlpack(to_dlpack(x), {.give_up = give_up});
    EXPECT_EQ(back.device(), device());
    EXPECT_TRUE(equal(back + 1, x + 1));
  }
}

TEST(DLPackInterop, GivesOutNoNegativeStride) {
  const Tensor x = randn({3, 4}, f32, device());
  for (const Tensor& view : {flip(x, 0), flip(x > 0, 1), flip(x, 0)[slice(0, 1)],
                             flip(x, 1)[slice(0, 0)], transpose(flip(x, {0, 1}))}) {
    DLManagedTensorVersioned* lent = to_dlpack(view);
    EXPECT_GE(std::min(lent->dl_tensor.strides[0], lent->dl_tensor.strides[1]), 0);
    EXPECT_SAME(from_dlpack(lent), view);
  }
}

TEST(DLPackInterop, ACopyIsTheReceiversToWriteTo) {
  const Tensor x = tensor({1.0, 2.0});
  DLManagedTensorVersioned *lent = to_dlpack(x, {.lend = true}), *copy = to_dlpack(x);
  EXPECT_EQ(lent->dl_tensor.data, x.data<double>().data());
  EXPECT_EQ(lent->flags, DLPACK_FLAG_BITMASK_READ_ONLY);
  EXPECT_EQ(copy->flags, DLPACK_FLAG_BITMASK_IS_COPIED);
  *static_cast<double*>(copy->dl_tensor.data) = 9;
  EXPECT_SAME(from_dlpack(copy), tensor({9.0, 2.0}));
  EXPECT_SAME(from_dlpack(lent), tensor({1.0, 2.0}));
}

TEST(DLPackInterop, CopiesNothingThatItOwnsAloneUnlessAsked) {
  for (const bool copy : {false, true}) {
    Tensor x = tensor({1.0, 2.0});
    const void* const place = x.data<double>().data();
    DLManagedTensorVersioned* given = to_dlpack(std::move(x), {.copy = copy});
    EXPECT_EQ(given->dl_tensor.data != place, copy);
    EXPECT_FALSE(given->flags & DLPACK_FLAG_BITMASK_READ_ONLY);
    given->deleter(given);
  }
}

TEST(DLPackInterop, FollowsTheFieldsThatNumPyLeavesAlone) {
  std::array<int32_t, 5> values{9, 1, 2, 3, 4};
  std::array<int64_t, 2> sizes{2, 2};
  int deleted = 0;
  DLManagedTensorVersioned given{
      {1, 0},
      &deleted,
      [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      DLPACK_FLAG_BITMASK_IS_COPIED,
      {values.data(), {kDLCPU, 0}, 2, {kDLInt, 32, 1}, sizes.data(), nullptr, 4}};
  {
    const Tensor x = from_dlpack(&given);
    EXPECT_TRUE(equal(x, tensor({{1, 2}, {3, 4}})));
    EXPECT_EQ(x.data<int32_t>().data(), &values[1]);
    EXPECT_EQ(deleted, 0);
  }
  given.dl_tensor.byte_offset = 1;
  EXPECT_ERROR("not aligned", from_dlpack(&given));
  given.dl_tensor.device.device_type = kDLMetal;
  EXPECT_ERROR("device type 8", from_dlpack(&given));
  given.version.major = 2;
  EXPECT_ERROR("major version", from_dlpack(&given));
  EXPECT_EQ(deleted, 4);
}
#endif

}  // namespace
}  // namespace reel::test
