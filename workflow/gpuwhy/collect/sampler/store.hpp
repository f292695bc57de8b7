// The samples' folder, which several processes may share: whole files only, within a bound on their size.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

#include "sums.hpp"

namespace gpuwhy {

class Store {
 public:
  // Few of the modules that a program loads are ever sampled. They wait in a file with no name, which goes when the
  // process does, however it ends.
  static constexpr uint64_t kMostWaitingBytes = 1 << 30;

  Store(std::string folder, uint64_t most_bytes) : folder_(std::move(folder)), most_bytes_(most_bytes) {}

  // Called on the program's own threads, so it never throws, and never writes past a limit that would raise SIGXFSZ.
  void hold_cubin(uint64_t crc, const char* bytes, size_t size) {
    const std::lock_guard<std::mutex> lock(mutex_);
    rlimit limit;
    const uint64_t most = getrlimit(RLIMIT_FSIZE, &limit) ? 0 : std::min<uint64_t>(limit.rlim_cur, kMostWaitingBytes);
    if (waiting_.count(crc) || waiting_bytes_ + size > most) return;
    if (waiting_file_ < 0) {
      std::string name = folder_ + "/.cubins-XXXXXX";
      if ((waiting_file_ = mkostemp(name.data(), O_CLOEXEC)) < 0) return;
      unlink(name.c_str());
    }
    if (!write_all(waiting_file_, bytes, size, waiting_bytes_)) {
      static_cast<void>(!ftruncate(waiting_file_, waiting_bytes_));  // give back the last of a full disk
      return;
    }
    waiting_[crc] = {waiting_bytes_, size};
    waiting_bytes_ += size;
  }

  // Cubins may take half of the bound. A function whose cubin is not kept has a name, and no source lines.
  void keep_cubin(uint64_t crc) {
    const std::string name = "cubins/" + hex(crc) + ".cubin";
    Extent extent;
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      if (!waiting_.count(crc)) return;
      extent = waiting_[crc];
    }
    if (access(path(name).c_str(), F_OK) == 0 || bytes(listed("cubins")) + extent.size > most_bytes_ / 2) return;
    make_room(extent.size);
    replace(name, [&](int file) {
      std::vector<char> piece(1 << 20);
      for (uint64_t done = 0; done < extent.size; done += piece.size()) {
        const ssize_t size = std::min<uint64_t>(piece.size(), extent.size - done);
        if (pread(waiting_file_, piece.data(), size, extent.start + done) != size) return false;
        if (!write_all(file, piece.data(), size, done)) return false;
      }
      return true;
    });
  }

  // Names sort by time, and the oldest slices make room.
  void write_slice(const std::string& name, const std::string& text) {
    if (!make_room(text.size())) throw std::runtime_error("one slice needs more than --most-disk allows");
    replace("slices/" + name, [&](int file) { return write_all(file, text.data(), text.size(), 0); });
  }

  // Whether this is the first of the folder's processes to have a warning. The reader shows it too.
  bool note_warning(const std::string& text) const {
    const int file = open(path("warning.txt").c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) return errno != EEXIST;
    rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur > text.size()) write_all(file, text.data(), text.size(), 0);
    close(file);
    return true;
  }

 private:
  struct Extent {
    uint64_t start, size;
  };
  using Sizes = std::map<std::string, uint64_t>;

  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  static bool write_all(int file, const char* bytes, size_t size, uint64_t at) {
    for (size_t done = 0; done < size;) {
      const ssize_t written = pwrite(file, bytes + done, size - done, at + done);
      if (written <= 0 && errno != EINTR) return false;
      done += std::max<ssize_t>(written, 0);
    }
    return true;
  }

  template <class Fill>
  void replace(const std::string& name, Fill fill) const {
    const std::string partial = path(".partial-" + std::to_string(getpid()));
    const int file = open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool whole = file >= 0 && fill(file);
    whole = (file < 0 || close(file) == 0) && whole && rename(partial.c_str(), path(name).c_str()) == 0;
    if (whole) return;
    const std::string cause = std::strerror(errno);
    unlink(partial.c_str());
    throw std::runtime_error("can't write into " + folder_ + ": " + cause);
  }

  // END-PID.json or CRC.cubin. Any other file is the user's, so it never makes room.
  static bool is_own(const char* name) {
    int slice = 0, cubin = 0;
    std::sscanf(name, "%*[0-9]-%*[0-9].json%n", &slice);
    std::sscanf(name, "%*[0-9a-f].cubin%n", &cubin);
    return !name[std::max(slice, cubin)];
  }

  Sizes listed(const char* inner) const {
    Sizes sizes;
    if (DIR* folder = opendir(path(inner).c_str())) {
      struct stat status;
      while (const dirent* entry = readdir(folder)) {
        if (is_own(entry->d_name) && !fstatat(dirfd(folder), entry->d_name, &status, 0) && S_ISREG(status.st_mode))
          sizes[entry->d_name] = status.st_size;
      }
      closedir(folder);
    }
    return sizes;
  }

  static uint64_t bytes(const Sizes& sizes) {
    uint64_t total = 0;
    for (const auto& each : sizes) total += each.second;
    return total;
  }

  bool make_room(uint64_t size) const {
    const Sizes slices = listed("slices");
    const uint64_t fixed = bytes(listed("cubins")) + size;
    if (fixed > most_bytes_) return false;
    uint64_t total = fixed + bytes(slices);
    for (auto oldest = slices.begin(); total > most_bytes_; total -= oldest++->second)
      unlink(path("slices/" + oldest->first).c_str());
    return true;
  }

  const std::string folder_;
  const uint64_t most_bytes_;
  std::mutex mutex_;
  int waiting_file_ = -1;
  uint64_t waiting_bytes_ = 0;
  std::map<uint64_t, Extent> waiting_;
};

}  // namespace gpuwhy
