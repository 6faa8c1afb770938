// From CuPy's stream objects to memlane's streams.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <utility>
#include <vector>

#include <memlane/device.hpp>
#include <memlane/stream.hpp>

namespace memlane::plugins {

namespace nb = nanobind;

/// One of CuPy's streams, and when it is safe to touch.
struct CupyStream {
  enum class Life {
    kept,        ///< Alive for as long as this is.
    per_thread,  ///< A different stream on every thread.
    foreign,     ///< Its owner may destroy it; only an allocation on it shows that it is alive.
  };
  Stream stream;
  Life life = Life::kept;
};

/// The streams that CuPy has used on one device. Every call needs the GIL.
class CupyStreams {
 public:
  /// `owns_handle(stream)` says whether holding that object keeps its handle valid.
  CupyStreams(const Device& device, nb::object owns_handle);

  /// Borrows a stream when it is first seen. The result lasts while the program holds `object`.
  [[nodiscard]] const std::shared_ptr<const CupyStream>& find(nb::handle object);

  /// Lets go of the stream objects that the program has dropped.
  void sweep();

  [[nodiscard]] std::vector<Stream> kept() const;

 private:
  struct Entry {
    nb::object object;
    std::shared_ptr<const CupyStream> stream;
    bool lent = false;  ///< The pool holds a second reference to `object`.
  };

  [[nodiscard]] Entry open(nb::handle object) const;

  Device device_;
  nb::object owns_handle_;
  std::unordered_map<PyObject*, Entry> entries_;
  const Entry* latest_ = nullptr;
};

}  // namespace memlane::plugins
