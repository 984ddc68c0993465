// The system calls that differ between Linux and macOS. The build's differences are in src/engine/runtime/platform.ts.
#pragma once
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>

#ifdef __APPLE__
#include <mach/mach.h>
#include <malloc/malloc.h>
#else
#include <malloc.h>
#include <sys/mman.h>
#endif

namespace platform {

// An allocation of this size or more may get a mapping of its own, outside the heap.
constexpr size_t MAPPED_BYTES = 32 << 20;

// Keeps freed activations in the heap: faulting fresh pages in for each one costs as much as using them.
inline void keepFreedMemory() {
#ifndef __APPLE__
  mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
  mallopt(M_TRIM_THRESHOLD, -1);
  // A huge page can be had only where the heap already reaches to its end, so the heap grows in large steps.
  mallopt(M_TOP_PAD, 64 << 20);
#endif
}

// Returns the end of the main thread's heap, or null if the system does not tell it.
inline char* heapEnd() {
#ifdef __APPLE__
  return nullptr;
#else
  return static_cast<char*>(sbrk(0));
#endif
}

// Asks for huge pages, or for small ones, where this memory is first written from now on. The system may refuse.
inline void adviseHugePages(const void* first, const void* end, bool wanted) {
#ifndef __APPLE__
  const uintptr_t page = sysconf(_SC_PAGESIZE), start = (uintptr_t(first) + page - 1) / page * page;
  if (uintptr_t(end) > start) madvise(reinterpret_cast<void*>(start), uintptr_t(end) - start, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

inline void releaseFreedMemory() {
#ifdef __APPLE__
  malloc_zone_pressure_relief(nullptr, 0);
#else
  malloc_trim(0);
#endif
}

// Returns the size of the process's resident memory, or 0 if the system does not tell it.
inline int64_t residentBytes() {
#ifdef __APPLE__
  mach_task_basic_info_data_t info{};
  mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
  task_info(mach_task_self(), MACH_TASK_BASIC_INFO, reinterpret_cast<task_info_t>(&info), &count);
  return info.resident_size;
#else
  long pages = 0;
  if (FILE* file = std::fopen("/proc/self/statm", "re")) {
    std::fscanf(file, "%*s %ld", &pages);
    std::fclose(file);
  }
  return pages * sysconf(_SC_PAGESIZE);
#endif
}

// Returns a stream socket that child processes do not inherit, or -1.
inline int privateSocket(int family) {
#ifdef __APPLE__
  const int file = socket(family, SOCK_STREAM, 0);
  if (file >= 0) fcntl(file, F_SETFD, FD_CLOEXEC);
  return file;
#else
  return socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
#endif
}

}  // namespace platform
