#include "replay/trace/gzip_file.hpp"

#include <cerrno>
#include <system_error>

namespace memlane::bench {

GzipFile::GzipFile(const std::filesystem::path& file) {
  namespace fs = std::filesystem;
  const auto fail = [&](const std::string& cause) {
    throw trace::BadTrace(file.string() + ": " + cause);
  };
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) fail(error.message());
  if (fs::is_directory(status)) fail("this is a folder; name the traces in it");
  if (!fs::is_regular_file(status)) fail("not a regular file, and it is read more than once");
  file_.reset(gzopen(file.c_str(), "rb"));
  if (!file_) fail(std::generic_category().message(errno));
}

std::size_t GzipFile::read(std::span<char> into) {
  const int count = gzread(file_.get(), into.data(), into.size());
  if (count > 0) return count;
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code == Z_OK) return 0;
  if (code == Z_ERRNO) throw trace::Flaw(std::generic_category().message(errno));
  throw trace::Flaw(std::string("the gzip data is ") +
                    (code == Z_BUF_ERROR ? "truncated" : "corrupt"));
}

}  // namespace memlane::bench
