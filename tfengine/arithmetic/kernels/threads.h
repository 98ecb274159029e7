// A thread pool. TensorFlow's C API offers no way into its own pool.
//
// The caller works too, and waits only for tasks that a helper has begun, so a helper that wakes late costs nothing.
#pragma once
#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "vectors.h"

class Threads {
 public:
  using Task = std::function<void(Index)>;

  static Threads& shared() {
    static Threads* threads = new Threads;  // never destroyed, as helpers still wait in it when the process ends
    return *threads;
  }

  Index count() const { return count_; }

  // Sets how many threads may work at once, the caller included. Helpers are started, but never stopped.
  void resize(int count) {
    std::lock_guard lock(mutex_);
    for (count_ = count; started_ < count - 1; started_++) std::thread(&Threads::help, this).detach();
  }

  // Returns the most tasks that one run has had since the last call. It shows how many cores a kernel can use.
  Index take_most_tasks() { return most_tasks_.exchange(0); }

  // Calls `task(index)` for each index below `tasks`, and returns when all calls have finished.
  void run(Index tasks, const Task& task) {
    if (tasks > most_tasks_) most_tasks_ = tasks;
    if (tasks < 2 || count_ < 2) {
      for (Index index = 0; index < tasks; index++) task(index);
      return;
    }
    Job job{task, tasks};
    std::fegetenv(&job.floating_point);
    {
      std::lock_guard lock(mutex_);
      jobs_.push_back(&job);
      working_++;
      changes_++;
    }
    wakeup_.notify_all();
    job.work();
    {
      std::lock_guard lock(mutex_);
      jobs_.erase(std::find(jobs_.begin(), jobs_.end(), &job));
      working_--;
      changes_++;
      if (!jobs_.empty()) wakeup_.notify_one();
    }
    while (job.helpers) std::this_thread::yield();
  }

 private:
  struct Job {
    const Task& task;
    Index tasks;
    std::atomic<Index> next{0}, helpers{0};
    std::fenv_t floating_point{};  // TensorFlow flushes denormals, and a result must not depend on its thread

    void work() {
      for (Index index; (index = next++) < tasks;) task(index);
    }
  };

  // Returns a job with unclaimed tasks, or null if there is none or enough threads are working.
  Job* open_job() const {
    for (Job* job : jobs_)
      if (working_ < count_ && job->next < job->tasks) return job;
    return nullptr;
  }

  // The main loop of a helper thread.
  void help() {
    std::unique_lock lock(mutex_);
    for (;;) {
      if (Job* job = open_job()) {
        job->helpers++;
        working_++;
        lock.unlock();
        std::fesetenv(&job->floating_point);
        job->work();
        job->helpers--;
        lock.lock();
        working_--;
        continue;
      }
      // Waking a thread takes as long as a small matmul, so the helper spins for a moment before it sleeps.
      Index seen = changes_;
      lock.unlock();
      auto until = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (changes_ == seen && std::chrono::steady_clock::now() < until) std::this_thread::yield();
      lock.lock();
      if (changes_ == seen) wakeup_.wait(lock);
    }
  }

  std::mutex mutex_;
  std::condition_variable wakeup_;
  std::vector<Job*> jobs_;
  std::atomic<Index> count_{1}, changes_{0}, most_tasks_{0};
  Index started_ = 0, working_ = 0;
};

// Calls `body(first, end)` in parallel for chunks of `chunk` items.
template <typename Body>
void in_parallel(Index items, Index chunk, const Body& body) {
  Threads::shared().run(ceil_div(items, chunk),
                        [&](Index task) { body(task * chunk, std::min(items, (task + 1) * chunk)); });
}

// Returns how many items, of `floats` floats each, make a task that is worth giving to another thread.
inline Index chunk_size(Index floats) { return ceil_div(1 << 14, std::max<Index>(floats, 1)); }
