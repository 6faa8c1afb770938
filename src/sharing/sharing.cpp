// The public calls.
#include <memlane/sharing.hpp>

#include <stdexcept>

#include <memlane/detail/sharing.hpp>

#include "device/message.hpp"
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

}  // namespace

std::string lend(const MemoryView& memory) {
  try {
    return encode_new(
        [&] { return Exporter::instance().add(std::make_shared<Offer>(memory, true)); });
  } catch (...) {
    rethrow_within("cannot share " + describe(memory));
  }
}

void end_loan(std::string_view handle) { Exporter::instance().use_up(decode(handle).ticket, true); }

std::size_t count_unopened() { return Exporter::instance().count_unopened(); }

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
               : sharing::import_remote(decoded, stream);
  } catch (...) {
    detail::rethrow_within("import_memory");
  }
}

bool revoke_export(std::string_view handle) {
  try {
    const sharing::Handle decoded = sharing::decode(handle);
    sharing::Exporter& own = sharing::Exporter::instance();
    if (own.issued(decoded)) return own.use_up(decoded.ticket);
    const auto connection = sharing::Connection::to(decoded.exporter);
    if (!connection) return false;
    try {
      connection->ask({.ask = sharing::Ask::use_up, .ticket = decoded.ticket});
    } catch (const std::invalid_argument&) {
      return false;
    }
    return true;
  } catch (...) {
    detail::rethrow_within("revoke_export");
  }
}

}  // namespace memlane
