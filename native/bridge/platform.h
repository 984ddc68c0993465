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
#endif

namespace platform {

// Keeps freed activations in the heap: faulting fresh pages in for each one costs as much as using them.
inline void keepFreedMemory() {
#ifndef __APPLE__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, -1);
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
