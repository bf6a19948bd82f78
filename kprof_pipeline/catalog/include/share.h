// Sharing work among OpenMP's threads.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>

namespace {

// Calls function(begin, end) on even shares of [0, count). Work that is worth one thread never enters OpenMP.
template <typename Function>
void Share(int64_t count, int64_t threads_worth, Function function) {
  if (threads_worth <= 1 || count <= 1) return function(0, count);
  // Asking for fewer threads than PyTorch's regions have would make OpenMP end the rest, and start them again later.
#pragma omp parallel
  {
    const int64_t part = omp_get_thread_num(), parts = std::min<int64_t>({omp_get_num_threads(), count, threads_worth});
    if (part < parts) function(count * part / parts, count * (part + 1) / parts);
  }
}

}  // namespace
