#include "sharing/exporter.hpp"

#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <new>
#include <thread>
#include <utility>

#include <memlane/error.hpp>

#include "device/per_process.hpp"
#include "sharing/socket.hpp"

namespace memlane::detail::sharing {
namespace {

/// How long a caller is left waiting who could not be taken, for want of descriptors or memory.
/// Nothing tells when there are some again.
constexpr int kRespiteMilliseconds = 10;

void set_text(Answer& answer, std::string_view text) {
  std::size_t size = std::min(text.size(), answer.text.size() - 1);
  const auto continues_a_character = [](char byte) { return (byte & 0xc0) == 0x80; };
  while (size > 0 && size < text.size() && continues_a_character(text[size])) --size;
  text.copy(answer.text.data(), size);
}

Answer describe_offer(const Offer& offer) {
  Answer answer{.device = offer.exchange.identity(), .bytes = offer.memory.size_bytes()};
  set_text(answer, offer.memory.name());
  if (offer.pages.empty()) return answer;
  answer.pages.address = offer.pages.front().address;
  answer.offset = reinterpret_cast<Address>(offer.memory.data()) - answer.pages.address;
  for (const SharedPage& page : offer.pages) {
    answer.pages.bytes += page.bytes;
    answer.pages.serial = std::max(answer.pages.serial, page.serial);
  }
  return answer;
}

}  // namespace

Exporter& Exporter::instance() {
  static constinit PerProcess<Exporter> exporter;
  return exporter.get();
}

Handle Exporter::add(std::shared_ptr<const Offer> offer) {
  const Ticket ticket{random_word(), random_word()};
  const std::lock_guard guard(mutex_);
  if (name_ == 0) start();
  tickets_[ticket].swap(offer);
  return {name_, ticket};
}

bool Exporter::issued(const Handle& handle) {
  const std::lock_guard guard(mutex_);
  return name_ != 0 && handle.exporter == name_;
}

std::shared_ptr<const Offer> Exporter::find(const Ticket& ticket) {
  const std::lock_guard guard(mutex_);
  const auto entry = tickets_.find(ticket);
  return entry != tickets_.end() ? entry->second : nullptr;
}

bool Exporter::use_up(const Ticket& ticket, bool even_a_loan) {
  std::shared_ptr<const Offer> offer;
  const std::lock_guard guard(mutex_);
  const auto entry = tickets_.find(ticket);
  if (entry == tickets_.end()) return false;
  offer = entry->second;
  if (even_a_loan || !offer->is_loan) tickets_.erase(entry);
  return true;
}

std::size_t Exporter::count_unopened() {
  const std::lock_guard guard(mutex_);
  return static_cast<std::size_t>(
      std::ranges::count_if(tickets_, [](const auto& entry) { return !entry.second->is_loan; }));
}

void Exporter::start() {
  const std::uint64_t name = random_word() | 1;
  watched_.reserve(1);
  listener_ = listen_as(name);
  try {
    std::thread([this] { serve(); }).detach();
  } catch (...) {
    listener_ = {};
    throw;
  }
  name_ = name;
}

void Exporter::serve() noexcept {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  pthread_setname_np(pthread_self(), "memlane-share");
  for (bool listens = true;;) {
    try {
      serve_once(std::exchange(listens, true));
    } catch (const std::exception&) {
      listens = false;
    }
  }
}

void Exporter::serve_once(bool listens) {
  watched_.assign(1, {listens ? listener_.number() : -1, POLLIN, 0});
  for (const Client& client : clients_) watched_.push_back({client.socket.number(), POLLIN, 0});
  if (poll(watched_.data(), watched_.size(), listens ? -1 : kRespiteMilliseconds) < 0) {
    poll(nullptr, 0, kRespiteMilliseconds);
    return;
  }
  auto client = clients_.begin();
  for (const pollfd& each : std::span(watched_).subspan(1)) {
    client = each.revents == 0 || attend(*client) ? std::next(client) : clients_.erase(client);
  }
  if (watched_.front().revents != 0) admit();
}

void Exporter::admit() {
  // Room comes first: a caller that was accepted and dropped would take this process for ended.
  watched_.reserve(clients_.size() + 2);
  std::list<Client> arrival(1);
  arrival.front().socket = accept_from(listener_);
  if (arrival.front().socket) clients_.splice(clients_.end(), arrival);
}

bool Exporter::attend(Client& client) {
  Question question;
  Descriptor unasked;
  const Delivery delivery =
      receive_message(client.socket, std::as_writable_bytes(std::span(&question, 1)), unasked);
  if (delivery != Delivery::done) return delivery == Delivery::timed_out;
  if (question.version != kVersion) return false;
  if (question.ask == Ask::release) {
    client.leases.erase(question.lease);
    return true;
  }
  Answer reply{.verdict = Verdict::failed};
  Descriptor attached;
  try {
    reply = answer(client, question, attached);
  } catch (const DeviceError& error) {
    reply.error_code = error.code();
    set_text(reply, error.what());
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) reply.error_code = ENOMEM;
    set_text(reply, error.what());
  }
  reply.number = question.number;
  // A client that misses its answer may still use its leases, so only its own end ends them.
  send_message(client.socket, std::as_bytes(std::span(&reply, 1)), attached);
  return true;
}

Answer Exporter::answer(Client& client, const Question& question, Descriptor& attached) {
  constexpr Answer kUnknown{.verdict = Verdict::unknown};
  if (question.ask == Ask::use_up) return use_up(question.ticket) ? Answer{} : kUnknown;
  if (question.ask == Ask::hold) {
    const std::shared_ptr<const Offer> offer = find(question.ticket);
    if (!offer) return kUnknown;
    client.leases[question.lease] = offer;
    return describe_offer(*offer);
  }
  const auto lease = client.leases.find(question.lease);
  if (lease == client.leases.end()) return kUnknown;
  const Offer& offer = *lease->second;
  if (question.ask == Ask::page && question.offset < offer.pages.size()) {
    const SharedPage& page = offer.pages[question.offset];
    attached = offer.exchange.export_page(page);
    return {.pages = page};
  }
  // A loan's lender counts its users itself, and would not know of one more.
  if (question.ask != Ask::pass_on || offer.is_loan) return kUnknown;
  const MemoryView part = offer.memory.view(question.offset, question.bytes);
  return {.ticket = add(std::make_shared<Offer>(part, false)).ticket};
}

}  // namespace memlane::detail::sharing
