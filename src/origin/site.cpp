#include "origin/site.hpp"

#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <functional>
#include <memory>
#include <span>

#include "base/message.hpp"
#include "origin/interned.hpp"

namespace memlane::detail {
namespace {

/// Of which the library's own take up to eight.
constexpr std::size_t kMostFrames = 24;

constinit std::atomic<SiteFinder> site_finder{nullptr};

/// What a return address stands for.
struct Symbol {
  const void* address = nullptr;
  std::string file;
  std::string function;
  bool is_ours = false;
};

Symbol look_up(const void* return_address) {
  const char* call = static_cast<const char*>(return_address) - 1;
  Dl_info info{};
  void* object = nullptr;
  if (dladdr1(call, &info, &object, RTLD_DL_LINKMAP) == 0) {
    return {return_address, describe_pointer(call), {}, false};
  }
  // As addr2line takes it, whether or not the binary is position-independent.
  const char* offset = call - static_cast<const link_map*>(object)->l_addr;
  const std::string_view binary = info.dli_fname;
  Symbol symbol{return_address, std::string(binary) + '+' + describe_pointer(offset), {}, false};
  if (info.dli_sname != nullptr) {
    const std::unique_ptr<char, void (*)(void*)> readable(
        abi::__cxa_demangle(info.dli_sname, nullptr, nullptr, nullptr), std::free);
    symbol.function = readable ? readable.get() : info.dli_sname;
  }
  symbol.is_ours = binary.substr(binary.rfind('/') + 1).starts_with("libmemlane.so") ||
                   symbol.function.starts_with("memlane::");
  return symbol;
}

/// The loader's lock is taken only for an address that is new, and outside the table's.
const Symbol& symbol_at(const void* address) {
  auto& symbols = Interned<Symbol>::instance();
  const std::size_t hash = std::hash<const void*>()(address);
  const auto matches = [&](const Symbol& symbol) { return symbol.address == address; };
  if (const Symbol* known = symbols.find(hash, matches)) return *known;
  Symbol found = look_up(address);
  return symbols.find_or_add(hash, matches, [&](std::uint32_t /*id*/) { return std::move(found); });
}

}  // namespace

std::string Site::describe() const {
  return file + (line != 0 ? ':' + std::to_string(line) : "") +
         (function.empty() ? "" : " in " + function);
}

SiteId intern_site(SiteId caller, std::string_view file, std::string_view function,
                   std::uint32_t line) {
  const std::size_t hash = std::hash<std::string_view>()(file) + (std::size_t{caller} << 24) + line;
  const auto matches = [&](const Site& site) {
    return site.caller == caller && site.line == line && site.file == file &&
           site.function == function;
  };
  if (const Site* known = Interned<Site>::instance().find(hash, matches)) return known->id;
  const SiteId alone = caller != 0 ? intern_site(0, file, function, line) : 0;
  const auto make = [&](SiteId id) {
    return Site{
        id, caller, alone != 0 ? alone : id, line, std::string(file), std::string(function)};
  };
  return Interned<Site>::instance().find_or_add(hash, matches, make).id;
}

const Site& site_with(SiteId id) { return Interned<Site>::instance().at(id); }

void set_site_finder(SiteFinder finder) noexcept { site_finder.store(finder); }

SiteId find_native_site() {
  std::array<void*, kMostFrames> addresses{};
  std::span<void*> stack(addresses.data(),
                         static_cast<std::size_t>(backtrace(addresses.data(), kMostFrames)));
  // A sanitizer's own frame may come before the library's.
  const auto is_ours = [](const void* address) { return symbol_at(address).is_ours; };
  auto ours = std::ranges::find_if(stack, is_ours);
  stack = {std::find_if_not(ours != stack.end() ? ours : stack.begin(), stack.end(), is_ours),
           stack.end()};
  SiteId site = 0;
  for (auto frame = stack.rbegin(); frame != stack.rend(); ++frame) {
    const Symbol& symbol = symbol_at(*frame);
    site = intern_site(site, symbol.file, symbol.function, 0);
  }
  return site;
}

SiteId find_site() {
  const SiteFinder finder = site_finder.load();
  return finder != nullptr ? finder() : find_native_site();
}

}  // namespace memlane::detail
