// Checks the kernels without TensorFlow, so that any compiler can build them and an emulator can run them.
//
// Each kernel is compared with plain loops in double precision. An argument selects the checks whose names contain it.
// ../test_standalone.py adds the files of checks with the compiler's option -include.
#include "checks.h"

namespace {

// Runs a check with each number of threads, and prints how it went.
bool passes(const Check& check, std::initializer_list<int> thread_counts) {
  std::vector<std::uint32_t> first_bits;
  for (int threads : thread_counts) {
    Threads::shared().resize(threads);
    random_state = 1;
    result_bits.clear();
    try {
      check.run();
      if (threads == *thread_counts.begin()) first_bits = result_bits;
      expect(result_bits == first_bits, "the result depends on the number of threads");
    } catch (const std::exception& error) {
      std::printf("FAILED %s, with %d threads: %s\n", check.name, threads, error.what());
      return false;
    }
  }
  std::printf("passed %s\n", check.name);
  return true;
}

}  // namespace

int main(int count, char** arguments) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // so that a crash keeps the lines before it
  std::printf("%d lanes, %d registers\n", LANES, REGISTERS);
  auto is_selected = [&](const Check& check) { return count < 2 || std::strstr(check.name, arguments[1]); };
  int failures = 0;
  for (const Check& check : result_checks) failures += is_selected(check) && !passes(check, {1, 3, MANY_THREADS});
  for (const Check& check : work_checks) failures += is_selected(check) && !passes(check, {MANY_THREADS});
  return failures > 0;
}
