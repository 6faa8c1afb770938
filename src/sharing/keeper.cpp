// A keeper is a process that takes over the unopened handles of one that is about to end. It holds
// their pages as descriptors, so it needs no GPU.
#include <memlane/detail/sharing.hpp>

#include <stdexcept>
#include <utility>

#include "base/at_scope_end.hpp"
#include "sharing/connection.hpp"
#include "sharing/exporter.hpp"
#include "sharing/held_page.hpp"

namespace memlane::detail::sharing {
namespace {

std::shared_ptr<const Offer> fetch_offer(Connection& connection, const Ticket& ticket) {
  const std::uint64_t lease = connection.new_lease();
  const AtScopeEnd release([&] { connection.release(lease); });
  const auto offer =
      std::make_shared<Offer>(connection.ask({.ask = Ask::hold, .ticket = ticket, .lease = lease}));
  for (std::size_t done = 0; done < offer->description.pages.bytes;) {
    Descriptor descriptor;
    const Question question{.ask = Ask::page, .lease = lease, .offset = offer->pages.size()};
    const SharedPage page = connection.ask(question, &descriptor).pages;
    offer->pages.push_back(page);
    offer->descriptors.push_back(
        hold_page(offer->description.device, page, [&] { return std::move(descriptor); }));
    done += page.bytes;
  }
  return offer;
}

}  // namespace

void adopt(const std::vector<std::string>& handles) {
  Exporter& keeper = Exporter::instance();
  std::shared_ptr<Connection> connection;
  for (const std::string& bytes : handles) {
    const Handle handle = decode(bytes);
    connection = Connection::to(handle.exporter);
    if (!connection) throw_exporter_gone();
    try {
      // An importer that finds the ticket gone from its exporter must already find it here.
      keeper.add_as({keeper_of(handle.exporter), handle.ticket},
                    fetch_offer(*connection, handle.ticket));
      connection->ask({.ask = Ask::use_up, .ticket = handle.ticket});
    } catch (const std::invalid_argument&) {
      if (!connection->has_ended()) keeper.use_up(handle.ticket);  // An importer came first.
    }
  }
}

}  // namespace memlane::detail::sharing
