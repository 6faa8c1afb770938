// Which lines of the user's Python an allocation comes from. None of it needs the GIL.
#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include <memlane/detail/origin.hpp>

#include "arguments.hpp"
#include "bind.hpp"
#include "frames.hpp"

namespace memlane::python {
namespace {

/// A model's layers can put a hundred of a framework's frames inside the user's.
constexpr std::size_t kFramesSearched = 256;
constexpr std::size_t kFramesKept = 16;

/// In the paths of installed packages, and of code that Python or a framework has generated.
constexpr std::array<std::string_view, 5> kLibraryMarks = {
    "/site-packages/", "/dist-packages/", "<frozen ", "<eval_with_key>", "/torchinductor_"};

/// The standard library's and memlane's own. Set once, and never destroyed.
std::array<std::string, 2>& library_folders() {
  static auto* const folders = new std::array<std::string, 2>;
  return *folders;
}

/// As UTF-8, in `room` if it is not so already. Python's own call would cache that in the object.
std::string_view text_of(PyObject* text, std::string& room) {
  const auto length = static_cast<std::size_t>(PyUnicode_GET_LENGTH(text));
  if (PyUnicode_IS_ASCII(text)) return {static_cast<const char*>(PyUnicode_DATA(text)), length};
  room.clear();
  for (std::size_t index = 0; index != length; ++index) {
    const Py_UCS4 point = PyUnicode_READ_CHAR(text, index);
    // These surrogates stand for a file name's bytes that were not UTF-8.
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) {
      room += static_cast<char>(point);
      continue;
    }
    int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    room += static_cast<char>(0xff80U >> more | point >> 6 * more);
    while (more-- != 0) room += static_cast<char>(0x80 | (point >> 6 * more & 0x3f));
  }
  return room;
}

bool is_library(std::string_view file) {
  return std::ranges::any_of(kLibraryMarks,
                             [&](auto mark) { return file.find(mark) != file.npos; }) ||
         std::ranges::any_of(library_folders(),
                             [&](const auto& folder) { return file.starts_with(folder); });
}

detail::SiteId find_python_site() {
  if (is_exiting()) return 0;  // Python frees the frames of threads that are still running.
  std::array<Frame, kFramesSearched> frames;
  std::size_t count = read_frames(frames);
  std::string file;
  std::string function;
  std::size_t users = 0;
  for (std::size_t index = 0; index != count && users != kFramesKept; ++index) {
    if (!is_library(text_of(frames[index].code->co_filename, file))) {
      frames[users++] = frames[index];
    }
  }
  // A program that is itself installed has only such frames.
  count = users != 0 ? users : std::min(count, kFramesKept);
  detail::SiteId site = 0;
  while (count-- != 0) {
    const auto [code, offset] = frames[count];
    site = detail::intern_site(
        site, text_of(code->co_filename, file), text_of(code->co_name, function),
        static_cast<std::uint32_t>(std::max(PyCode_Addr2Line(code, offset), 0)));
  }
  return site;
}

/// With its closing slash. A frozen module has none, and then nothing starts with this.
std::string folder_of(const char* module) {
  const nb::object file = nb::getattr(nb::module_::import_(module), "__file__", nb::none());
  std::string room;
  const std::string_view path = nb::isinstance<nb::str>(file) ? text_of(file.ptr(), room) : "";
  const std::size_t slash = path.rfind('/');
  return slash != path.npos ? std::string(path.substr(0, slash + 1)) : std::string(1, '\0');
}

}  // namespace

void watch_call_sites() {
  library_folders() = {folder_of("contextlib"), folder_of("memlane")};
  detail::set_site_finder(find_python_site);
}

}  // namespace memlane::python
