// mpirun -n 2 data_parallel: each rank computes its shard of every batch.
#include <reel/mpi.h>
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main() {
  return mpi::run([] {
    const Tensor x = mpi::broadcast(randn({1000, 2}));
    const Tensor y = (vector_norm(x, 2, 1) > 1.2).to(i64);
    nn::Sequential net(nn::Linear(2, 32), nn::ReLU(), nn::Linear(32, 2));
    mpi::broadcast_state(net);

    optim::Adam adam(net.parameters(), {.lr = 0.01});
    for (int epoch = 0; epoch < 30; ++epoch) {
      for (const data::Batch& own : mpi::batches(x, y, {.size = 50, .shuffle = true})) {
        const auto loss = [&] { return nn::cross_entropy(net(own.x), own.y); };
        adam.step(mpi::data_parallel(loss, net.parameters(), own.x.size(0)));
      }
    }
    const Tensor accuracy = mean(argmax(net(x), 1) == y);
    if (mpi::rank() == 0) std::cout << "accuracy " << accuracy << '\n';
    return accuracy > 0.9 ? 0 : 1;
  });
}
