#include "device/cpu/memory_files.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "base/per_process.hpp"
#include "device/cpu/host_memory.hpp"

namespace memlane::detail {
namespace {

/// Importers map files in steps of this, so that neighbouring small buffers share a mapping.
constexpr std::size_t kFileWindow = std::size_t{2} << 20;

std::size_t whole_steps(std::size_t bytes, std::size_t step) noexcept {
  return (bytes + step - 1) / step * step;
}

std::size_t file_size_for(std::size_t bytes) noexcept {
  return whole_steps(bytes, static_cast<std::size_t>(getpagesize()));
}

/// Anywhere, if the page has no address.
Address map_file(const SharedPage& page, const Descriptor& file) {
  void* pointer = mmap(reinterpret_cast<void*>(page.address), page.bytes, PROT_READ | PROT_WRITE,
                       page.address != 0 ? MAP_SHARED | MAP_FIXED : MAP_SHARED, file.number(),
                       static_cast<off_t>(page.file_offset));
  if (pointer == MAP_FAILED) throw_system_failure("mmap");
  return reinterpret_cast<Address>(pointer);
}

struct FileTable {
  struct File {
    Descriptor descriptor;
    std::size_t bytes;
    std::uint64_t serial;
  };

  /// The file that holds the address, or null. The caller holds the mutex.
  [[nodiscard]] const std::pair<const Address, File>* find(Address address) const {
    const auto next = files.upper_bound(address);
    if (next == files.begin()) return nullptr;
    const auto& entry = *std::prev(next);
    return address - entry.first < entry.second.bytes ? &entry : nullptr;
  }

  std::mutex mutex;
  std::map<Address, File> files;
  std::uint64_t last_serial = 0;
};

class MemoryFiles final : public MemorySource, public PageExchange {
 public:
  [[nodiscard]] MemoryTraits traits() const override {
    return {.capacity = host_memory().traits().capacity, .takes_addresses = true};
  }
  [[nodiscard]] std::size_t available() const override { return host_memory().available(); }

  Address allocate_chunk(std::size_t bytes) override {
    bytes = file_size_for(bytes);
    Descriptor file(memfd_create("memlane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file) throw_system_failure("memfd_create");
    if (ftruncate(file.number(), static_cast<off_t>(bytes)) != 0) throw_system_failure("ftruncate");
    // A file that shrank would make every process that maps it fault.
    fcntl(file.number(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
    FileTable& table = table_.get();
    const Address address = map_file({.bytes = bytes}, file);
    try {
      const std::lock_guard guard(table.mutex);
      table.files.emplace(address, FileTable::File{std::move(file), bytes, ++table.last_serial});
    } catch (...) {
      host_memory().unreserve(address, bytes);
      throw;
    }
    return address;
  }

  void free_chunk(Address address, std::size_t bytes) noexcept override {
    if (FileTable* table = table_.find()) {
      const std::lock_guard guard(table->mutex);
      table->files.erase(address);
    }
    host_memory().unreserve(address, file_size_for(bytes));
  }

  Address reserve(std::size_t /*bytes*/, std::size_t /*alignment*/) override { refuse_pages(); }
  void unreserve(Address /*address*/, std::size_t /*bytes*/) noexcept override {}
  PageHandle create_page(std::size_t /*bytes*/) override { refuse_pages(); }
  void release_page(PageHandle /*page*/) noexcept override {}
  void map(Address /*at*/, std::size_t /*bytes*/, PageHandle /*page*/) override { refuse_pages(); }
  bool unmap(Address /*address*/, std::size_t /*bytes*/) noexcept override { return false; }

  [[nodiscard]] DeviceIdentity identity() const override { return {}; }

  std::vector<SharedPage> pages_under(Address address, std::size_t bytes) override {
    FileTable& table = table_.get();
    const std::lock_guard guard(table.mutex);
    const auto* entry = table.find(address);
    if (entry == nullptr) return {};
    const auto& [base, file] = *entry;
    const std::size_t offset = address - base;
    if (bytes > file.bytes - offset) return {};
    const std::size_t begin = offset / kFileWindow * kFileWindow;
    const std::size_t end = std::min(whole_steps(offset + bytes, kFileWindow), file.bytes);
    return {{base + begin, end - begin, begin, file.serial}};
  }

  Descriptor export_page(const SharedPage& page) override {
    FileTable& table = table_.get();
    const std::lock_guard guard(table.mutex);
    const auto* entry = table.find(page.address);
    if (entry == nullptr) throw std::invalid_argument("the memory has been freed");
    Descriptor copy(fcntl(entry->second.descriptor.number(), F_DUPFD_CLOEXEC, 0));
    if (!copy) throw_system_failure("duplicating a descriptor");
    return copy;
  }

  MemorySource& addresses() override { return host_memory(); }
  void import_page(const SharedPage& page, const Descriptor& descriptor) override {
    map_file(page, descriptor);
  }

 private:
  [[noreturn]] static void refuse_pages() {
    throw std::invalid_argument("shared memory has no pages that can be mapped one by one");
  }

  PerProcess<FileTable> table_;
};

constinit MemoryFiles the_memory_files;

}  // namespace

MemorySource& memory_files() noexcept { return the_memory_files; }

PageExchange& memory_file_exchange() noexcept { return the_memory_files; }

bool is_in_own_memory_file(const void* pointer) {
  return !the_memory_files.pages_under(reinterpret_cast<Address>(pointer), 1).empty();
}

}  // namespace memlane::detail
