// A keeper is a process that holds the pages of another's unopened handles, and serves them once
// that one has ended. It holds them as descriptors, so it needs no GPU.
#include <memlane/detail/sharing.hpp>

#include <cerrno>
#include <map>
#include <stdexcept>
#include <utility>

#include <memlane/error.hpp>

#include "sharing/exporter.hpp"
#include "sharing/held_page.hpp"
#include "sharing/keeper_line.hpp"
#include "sharing/socket.hpp"

namespace memlane::detail::sharing {
namespace {

/// What an exporter has left so far.
class Deposits {
 public:
  void take(const Notice& notice, Descriptor attached) {
    using enum Notice::Kind;
    if ((notice.kind == listener || notice.kind == page) && !attached) {
      throw DeviceError("the keeper has too many open files", EMFILE);
    }
    if (notice.kind == listener) {
      name_ = notice.number;
      listener_ = std::move(attached);
    } else if (notice.kind == reader) {
      readers_.push_back(static_cast<int>(notice.number));
    } else if (notice.kind == offer) {
      deposits_[notice.ticket] = {std::make_shared<Offer>(notice.contents)};
    } else if (notice.kind == used) {
      deposits_.erase(notice.ticket);
    } else if (const auto known = deposits_.find(notice.ticket); known != deposits_.end()) {
      if (notice.kind == pipe) known->second.pipe = notice.contents.text.data();
      if (notice.kind == page) known->second.add(notice.contents.pages, std::move(attached));
    }
  }

  KeptHandles serve() && {
    KeptHandles kept{.readers = std::move(readers_)};
    std::map<Ticket, std::shared_ptr<const Offer>> offers;
    for (const auto& [ticket, deposit] : deposits_) {
      // The exporter ended halfway through this one, and so never gave out its handle.
      if (deposit.bytes != deposit.offer->description.pages.bytes) continue;
      offers.emplace(ticket, deposit.offer);
      const Handle handle{name_, ticket};
      if (!deposit.pipe.empty()) {
        kept.in_pipes[deposit.pipe].push_back(encode_new([&] { return handle; }));
      }
    }
    if (!offers.empty()) Exporter::instance().take_over(name_, std::move(listener_), offers);
    return kept;
  }

 private:
  struct Deposit {
    void add(const SharedPage& page, Descriptor descriptor) {
      offer->pages.push_back(page);
      offer->descriptors.push_back(
          hold_page(offer->description.device, page, std::move(descriptor)));
      bytes += page.bytes;
    }

    std::shared_ptr<Offer> offer;
    std::size_t bytes = 0;
    std::string pipe = {};
  };

  std::uint64_t name_ = 0;
  Descriptor listener_;
  std::map<Ticket, Deposit> deposits_;
  std::vector<int> readers_;
};

void tell_keeper(const Notice& notice) {
  if (KeeperLine* line = Exporter::instance().keeper()) line->tell(notice);
}

}  // namespace

void use_keeper(int socket) { Exporter::instance().use_keeper(Descriptor(socket)); }

void tell_keeper_of_pipe(std::string_view handle, std::string_view pipe) {
  Notice notice{.kind = Notice::Kind::pipe, .ticket = decode(handle).ticket};
  notice.contents.set_text(pipe);
  tell_keeper(notice);
}

void tell_keeper_of_reader(int process) {
  tell_keeper({.kind = Notice::Kind::reader, .number = static_cast<std::uint64_t>(process)});
}

bool confirm_keeper() {
  KeeperLine* line = Exporter::instance().keeper();
  return line != nullptr && line->confirm();
}

KeptHandles keep(int socket) {
  const Descriptor line(socket);
  Deposits deposits;
  for (;;) {
    Notice notice;
    Descriptor attached;
    const std::span bytes = std::as_writable_bytes(std::span(&notice, 1));
    if (receive_message(line, bytes, attached) != Delivery::done) break;
    if (notice.kind == Notice::Kind::confirm) {
      send_message(line, bytes);
    } else {
      deposits.take(notice, std::move(attached));
    }
  }
  return std::move(deposits).serve();
}

}  // namespace memlane::detail::sharing
