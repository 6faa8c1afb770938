// A file's bytes, through zlib, which passes one that is not gzipped as it is.
#pragma once

#include <zlib.h>

#include <filesystem>
#include <memory>

#include "trace/source.hpp"

namespace memlane::bench {

class GzipFile final : public trace::ByteSource {
 public:
  /// Throws `trace::BadTrace`.
  explicit GzipFile(const std::filesystem::path& file);

  std::size_t read(std::span<char> into) override;
  [[nodiscard]] std::uint64_t stored_bytes() const override { return gzoffset(file_.get()); }

 private:
  struct Close {
    void operator()(gzFile file) const noexcept { gzclose(file); }
  };

  std::unique_ptr<gzFile_s, Close> file_;
};

}  // namespace memlane::bench
