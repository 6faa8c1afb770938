// The public calls.
#include <memlane/sharing.hpp>

#include <stdexcept>

#include <memlane/detail/sharing.hpp>

#include "base/message.hpp"
#include "device/cpu/memory_files.hpp"
#include "memory/dispatch.hpp"
#include "sharing/connection.hpp"
#include "sharing/exporter.hpp"
#include "sharing/held_view.hpp"
#include "sharing/importer.hpp"

namespace memlane {
namespace detail::sharing {
namespace {

/// A handle that has come home needs no second mapping.
MemoryView import_own(const Ticket& ticket, const Stream& stream) {
  const std::shared_ptr<const Offer> offer = Exporter::instance().find(ticket);
  if (!offer) throw_unknown_ticket();
  MemoryView view = held_view(offer->memory, stream);
  if (!Exporter::instance().use_up(ticket)) throw_unknown_ticket();
  return view;
}

/// Asks the exporter, or if that has ended its keeper, which does not answer before then.
MemoryView import_or_ask_keeper(const Handle& handle, const Stream& stream, Ask how) {
  const std::shared_ptr<Connection> exporter = Connection::to(handle.exporter);
  try {
    if (exporter) return import_remote(handle, stream, how);
  } catch (const std::invalid_argument&) {
    if (!exporter->has_ended()) throw;
  }
  return import_remote({keeper_of(handle.exporter), handle.ticket}, stream, how);
}

bool revoke_or_ask_keeper(const Handle& handle) {
  if (const std::shared_ptr<Connection> exporter = Connection::to(handle.exporter)) {
    if (revoke_remote(handle)) return true;
    if (!exporter->has_ended()) return false;
  }
  return revoke_remote({keeper_of(handle.exporter), handle.ticket});
}

}  // namespace

MemoryView import_copy(std::string_view handle) {
  return import_or_ask_keeper(decode(handle), {}, Ask::copy);
}

bool is_inherited(const MemoryView& buffer) {
  return buffer.kind() == MemoryKind::shared && !is_in_own_memory_file(buffer.data());
}

std::vector<std::string> unopened_handles() {
  std::vector<std::string> handles;
  for (const Handle& handle : Exporter::instance().unopened()) {
    handles.push_back(encode_new([&] { return handle; }));
  }
  return handles;
}

bool is_unopened(std::string_view handle) {
  return Exporter::instance().find(decode(handle).ticket) != nullptr;
}

}  // namespace detail::sharing

namespace sharing = detail::sharing;

std::string export_memory(const MemoryView& memory) {
  try {
    if (!memory.empty()) finish_work_before(write_of(memory, 0, memory.size_bytes()));
    return sharing::encode_new([&] {
      if (const auto passed_on = sharing::pass_on(memory)) return *passed_on;
      return sharing::Exporter::instance().add(std::make_shared<sharing::Offer>(memory, false));
    });
  } catch (...) {
    detail::rethrow_within("export_memory: " + detail::describe(memory));
  }
}

MemoryView import_memory(std::string_view handle, const Stream& stream) {
  try {
    const sharing::Handle decoded = sharing::decode(handle);
    return sharing::Exporter::instance().issued(decoded)
               ? sharing::import_own(decoded.ticket, stream)
               : sharing::import_or_ask_keeper(decoded, stream, sharing::Ask::hold);
  } catch (...) {
    detail::rethrow_within("import_memory");
  }
}

bool revoke_export(std::string_view handle) {
  try {
    const sharing::Handle decoded = sharing::decode(handle);
    sharing::Exporter& own = sharing::Exporter::instance();
    if (own.issued(decoded)) return own.use_up(decoded.ticket);
    return sharing::revoke_or_ask_keeper(decoded);
  } catch (...) {
    detail::rethrow_within("revoke_export");
  }
}

}  // namespace memlane
