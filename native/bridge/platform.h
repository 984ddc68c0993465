// What differs between Linux and macOS. src/engine/runtime/platform.ts is its other half.
#pragma once
#include <fcntl.h>
#include <sys/socket.h>

#ifdef __APPLE__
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

// A stream socket that child processes do not inherit, or -1.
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
