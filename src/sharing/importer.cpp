#include "sharing/importer.hpp"

#include <map>
#include <mutex>
#include <stdexcept>
#include <tuple>
#include <utility>
#include <vector>

#include <memlane/error.hpp>

#include "base/forked_children.hpp"
#include "base/per_process.hpp"
#include "base/weak_table.hpp"
#include "device/access.hpp"
#include "device/cpu/memory_files.hpp"
#include "device/gpu.hpp"
#include "sharing/connection.hpp"
#include "sharing/held_view.hpp"

namespace memlane::detail::sharing {
namespace {

constexpr std::size_t kImportAlignment = std::size_t{2} << 20;

PageExchange& exchange_of(const Device& device) {
  Gpu* gpu = Gpu::of(Access::backend(device));
  return gpu != nullptr ? gpu->page_exchange() : memory_file_exchange();
}

Device device_with(const DeviceIdentity& identity) {
  if (identity == DeviceIdentity{}) return Device::cpu();
  static_cast<void>(Device::cuda());  // It says why, if CUDA cannot be used at all.
  for (const Device& device : Device::all()) {
    if (exchange_of(device).identity() == identity) return device;
  }
  throw DeviceUnavailable("the memory is on a GPU that this process cannot see");
}

/// A run of the exporter's pages, at addresses of this process.
class Window {
 public:
  Window(PageExchange& exchange, std::size_t bytes)
      : exchange_(exchange),
        bytes_(bytes),
        base_(exchange.addresses().reserve(bytes, kImportAlignment)) {}
  ~Window() {
    bool is_clear = true;
    for (const SharedPage& page : pages_) {
      is_clear = exchange_.addresses().unmap(page.address, page.bytes) && is_clear;
    }
    if (is_clear) exchange_.addresses().unreserve(base_, bytes_);
  }
  Window(const Window&) = delete;
  Window& operator=(const Window&) = delete;

  [[nodiscard]] Address base() const noexcept { return base_; }

  /// Maps a page after those that it has.
  void append(SharedPage page, const Descriptor& descriptor) {
    if (page.bytes == 0 || page.bytes > bytes_ - filled_) {
      throw std::invalid_argument("the exporter's pages do not fit their description");
    }
    page.address = base_ + filled_;
    if (pages_.size() == pages_.capacity()) pages_.reserve(2 * pages_.size() + 1);
    exchange_.import_page(page, descriptor);
    pages_.push_back(page);
    filled_ += page.bytes;
  }

  void fill(Connection& connection, std::uint64_t lease) {
    while (filled_ < bytes_) {
      Descriptor descriptor;
      const Question question{.ask = Ask::page, .lease = lease, .offset = pages_.size()};
      const SharedPage page = connection.ask(question, &descriptor).pages;
      append(page, descriptor);
    }
  }

 private:
  PageExchange& exchange_;
  std::size_t bytes_;
  Address base_;
  std::size_t filled_ = 0;
  std::vector<SharedPage> pages_;
};

struct Lease;

/// The imports that have bytes. Nothing that it points to is dropped under its mutex.
struct Imports {
  std::mutex mutex;
  std::map<const Lease*, std::weak_ptr<const Lease>> leases;
};

constinit PerProcess<Imports> the_imports;

/// Keeps one import mapped, and its block from being reused by the exporter.
struct Lease {
  explicit Lease(std::shared_ptr<Connection> line) noexcept
      : connection(std::move(line)), number(connection->new_lease()) {}
  ~Lease() {
    if (Imports* imports = the_imports.find()) {
      const std::lock_guard guard(imports->mutex);
      imports->leases.erase(this);
    }
    window.reset();
    connection->release(number);
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  std::shared_ptr<Connection> connection;
  std::uint64_t number;
  std::shared_ptr<Window> window;
  Address address = 0;
  std::size_t bytes = 0;
};

std::shared_ptr<Window> window_for(const Lease& lease, const Answer& offer, const Device& device) {
  // The exporter, its device, and its pages' address, size and serial.
  using Key = std::tuple<std::uint64_t, DeviceIdentity, Address, std::size_t, std::uint64_t>;
  static constinit PerProcess<WeakTable<Key, Window>> windows;
  const Key key{lease.connection->exporter(), offer.device, offer.pages.address, offer.pages.bytes,
                offer.pages.serial};
  if (std::shared_ptr<Window> known = windows.get().find(key)) return known;
  auto window = std::make_shared<Window>(exchange_of(device), offer.pages.bytes);
  window->fill(*lease.connection, lease.number);
  return windows.get().find_or_make(key, [&] { return window; });
}

std::shared_ptr<const Lease> lease_over(Address address, std::size_t bytes) {
  Imports& imports = the_imports.get();
  const std::lock_guard guard(imports.mutex);
  for (const auto& [lease, owner] : imports.leases) {
    if (address < lease->address || address + bytes > lease->address + lease->bytes) continue;
    if (std::shared_ptr<const Lease> live = owner.lock()) return live;
  }
  return nullptr;
}

}  // namespace

MemoryView import_remote(const Handle& handle, const Stream& stream, Ask how) {
  std::shared_ptr<Connection> connection = Connection::to(handle.exporter);
  if (!connection) throw_exporter_gone();
  const auto lease = std::make_shared<Lease>(connection);
  const Answer offer =
      connection->ask({.ask = how, .ticket = handle.ticket, .lease = lease->number});
  if (offer.offset > offer.pages.bytes || offer.bytes > offer.pages.bytes - offer.offset) {
    throw std::invalid_argument("the exporter's memory does not fit its pages");
  }
  const Device device = device_with(offer.device);
  if (offer.bytes != 0) {
    lease->window = window_for(*lease, offer, device);
    lease->address = lease->window->base() + offer.offset;
    lease->bytes = offer.bytes;
    Imports& imports = the_imports.get();
    const std::lock_guard guard(imports.mutex);
    imports.leases.emplace(lease.get(), lease);
  }
  const std::shared_ptr<const void> owner =
      device == Device::cpu() ? outlast_children(lease) : lease;
  MemoryView view = held_view(reinterpret_cast<void*>(lease->address), lease->bytes, device,
                              {.name = offer.text.data(), .stream = stream, .owner = owner});
  try {
    connection->ask({.ask = Ask::use_up, .ticket = handle.ticket});
  } catch (const std::invalid_argument&) {
    // An exporter may end as soon as its last handle is used, before it answers.
    if (!connection->has_ended()) throw;
    // Or it has ended since this call began, and its keeper has the ticket.
    revoke_remote({keeper_of(handle.exporter), handle.ticket});
  }
  return view;
}

bool revoke_remote(const Handle& handle) {
  const std::shared_ptr<Connection> connection = Connection::to(handle.exporter);
  if (!connection) return false;
  try {
    connection->ask({.ask = Ask::use_up, .ticket = handle.ticket});
  } catch (const std::invalid_argument&) {
    return false;
  }
  return true;
}

MemoryView map_adopted(const Offer& offer) {
  const Answer& description = offer.description;
  if (description.bytes == 0) return {};
  const Device device = device_with(description.device);
  const auto window = std::make_shared<Window>(exchange_of(device), description.pages.bytes);
  for (std::size_t page = 0; page < offer.pages.size(); ++page) {
    window->append(offer.pages[page], *offer.descriptors[page]);
  }
  return MemoryView::borrow(reinterpret_cast<void*>(window->base() + description.offset),
                            description.bytes, device, {.owner = window});
}

std::optional<Handle> pass_on(const MemoryView& memory) {
  const auto address = reinterpret_cast<Address>(memory.data());
  const std::shared_ptr<const Lease> lease = lease_over(address, memory.size_bytes());
  if (!lease) return std::nullopt;
  const Answer answer = lease->connection->ask({.ask = Ask::pass_on,
                                                .lease = lease->number,
                                                .offset = address - lease->address,
                                                .bytes = memory.size_bytes()});
  return Handle{lease->connection->exporter(), answer.ticket};
}

}  // namespace memlane::detail::sharing
