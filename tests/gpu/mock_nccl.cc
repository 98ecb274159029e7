// The functions of NCCL that tfengine calls, for the mock GPUs, whose memory is the host's.
// Ranks meet in a file that the unique id names. With $MOCK_NCCL_FAILS set, no communicator starts.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kMostRanks = 4, kMostFloats = 1 << 12, kSum = 0, kFloat32 = 7, kInvalidArgument = 4, kInvalidUsage = 5;

struct UniqueId {
  char path[128];
};

struct Shared {
  std::atomic<int> arrivals;
  float values[kMostRanks][kMostFloats];
};

struct Communicator {
  Shared* shared;
  int rank, num_ranks, barriers;

  void wait_for_all() {
    ++shared->arrivals;
    ++barriers;
    while (shared->arrivals < barriers * num_ranks) usleep(1000);
  }
};

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) {
  strcpy(id->path, "nccl-XXXXXX");
  return ftruncate(mkstemp(id->path), sizeof(Shared));
}

int ncclCommInitRank(Communicator** communicator, int num_ranks, UniqueId id, int rank) {
  if (getenv("MOCK_NCCL_FAILS")) return kInvalidUsage;
  void* shared = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, open(id.path, O_RDWR), 0);
  *communicator = new Communicator{static_cast<Shared*>(shared), rank, num_ranks, 0};
  return 0;
}

int ncclAllReduce(const float* from, float* to, size_t count, int type, int op, Communicator* own, void*) {
  if (type != kFloat32 || op != kSum || count > size_t{kMostFloats}) return kInvalidArgument;
  memcpy(own->shared->values[own->rank], from, count * sizeof(float));
  own->wait_for_all();
  for (size_t i = 0; i < count; ++i) {
    to[i] = 0;
    for (int rank = 0; rank < own->num_ranks; ++rank) to[i] += own->shared->values[rank][i];
  }
  own->wait_for_all();
  return 0;
}

int ncclCommDestroy(Communicator* communicator) {
  delete communicator;
  return 0;
}

const char* ncclGetErrorString(int result) { return result == kInvalidUsage ? "invalid usage" : "invalid argument"; }
}
