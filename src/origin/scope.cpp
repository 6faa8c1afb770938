#include <memlane/scope.hpp>

#include <atomic>
#include <functional>
#include <stdexcept>
#include <vector>

#include "base/message.hpp"
#include "origin/interned.hpp"
#include "origin/origin.hpp"

namespace memlane {
namespace detail {
namespace {

constinit thread_local Scope* innermost = nullptr;
/// What the thread had before its outermost `Scope`.
constinit thread_local const ScopeNode* outside = nullptr;
constinit thread_local ScopeCell own_cell;
constinit std::atomic<const ScopeCarrier*> scope_carrier{nullptr};
/// Until then there is nothing to carry, and asking the framework would be wasted.
constinit std::atomic<bool> has_had_scope{false};

const ScopeNode* nest(const ScopeNode* parent, std::string_view tag) {
  return &Interned<ScopeNode>::instance().find_or_add(
      std::hash<std::string_view>()(tag) ^ std::hash<const void*>()(parent),
      [&](const ScopeNode& node) { return node.parent == parent && node.tag == tag; },
      [&](ScopeId id) {
        return ScopeNode{id, parent, std::string(tag)};
      });
}

void make_current(const ScopeNode* scope) noexcept {
  if (scope_cell == &empty_scope_cell) scope_cell = &own_cell;
  scope_cell->scope.store(scope, std::memory_order_release);
}

/// Takes the place of `own_cell`, and may outlive the thread.
struct SharedCell {
  SharedCell() {
    cell->scope.store(current_scope());
    scope_cell = cell.get();
  }
  ~SharedCell() {
    own_cell.scope.store(current_scope());
    scope_cell = &own_cell;
  }
  SharedCell(const SharedCell&) = delete;
  SharedCell& operator=(const SharedCell&) = delete;

  std::shared_ptr<ScopeCell> cell = std::make_shared<ScopeCell>();
};

void store_carried(const ScopeNode* scope) noexcept {
  if (const ScopeCarrier* carrier = scope_carrier.load(std::memory_order_acquire)) {
    carrier->store(scope);
  }
}

/// Only a thread itself can reach its framework's state.
void update_carrier() noexcept {
  std::atomic<bool>& is_behind = scope_cell->is_carrier_behind;
  if (is_behind.load() && is_behind.exchange(false)) store_carried(current_scope());
}

const ScopeNode* load_carried() noexcept {
  update_carrier();
  const ScopeCarrier* carrier = scope_carrier.load(std::memory_order_acquire);
  return carrier != nullptr ? carrier->load() : nullptr;
}

const ScopeNode* current_or_carried() noexcept {
  const ScopeNode* scope = current_scope();
  return scope != nullptr ? scope : load_carried();
}

}  // namespace

std::string ScopeNode::path() const {
  std::string text = tag;
  for (const ScopeNode* outer = parent; outer != nullptr; outer = outer->parent) {
    text.insert(0, outer->tag + '/');
  }
  return text;
}

const ScopeNode& scope_with(ScopeId id) { return Interned<ScopeNode>::instance().at(id); }

void set_scope_carrier(const ScopeCarrier* carrier) noexcept {
  scope_carrier.store(carrier, std::memory_order_release);
  if (current_scope() != nullptr) store_carried(current_scope());
}

CarriedScope::CarriedScope() noexcept
    : is_carried_(has_had_scope.load(std::memory_order_relaxed) && current_scope() == nullptr) {
  is_carried_ ? make_current(load_carried()) : update_carrier();
}

CarriedScope::~CarriedScope() {
  if (is_carried_) make_current(nullptr);
}

ScopeSlot::ScopeSlot() {
  static thread_local const SharedCell shared;
  cell_ = shared.cell;
  has_had_scope.store(true);
}

void ScopeSlot::show(std::span<const std::string_view> tags) {
  const bool is_here = cell_.get() == scope_cell;
  if (!is_showing_) {
    if (tags.empty() || !is_here) return;
    own_ = current_scope();
    base_ = current_or_carried();
  }
  const ScopeNode* scope = base_;
  for (const std::string_view tag : tags) scope = nest(scope, tag);
  is_showing_ = !tags.empty();
  cell_->scope.store(is_showing_ ? scope : own_, std::memory_order_release);
  cell_->is_carrier_behind.store(!is_here);
  if (is_here) store_carried(scope);
}

}  // namespace detail

Scope::Scope(std::string_view tag) : around_(detail::current_or_carried()) {
  if (tag.empty()) throw std::invalid_argument("Scope: the tag is empty");
  node_ = detail::nest(around_, tag);
  open();
}

Scope::Scope(SavedScope saved) noexcept
    : around_(detail::current_or_carried()), node_(saved.node()), is_saved_(true) {
  open();
}

void Scope::open() noexcept {
  outer_ = detail::innermost;
  if (outer_ == nullptr) detail::outside = detail::current_scope();
  if (!detail::has_had_scope.load(std::memory_order_relaxed)) detail::has_had_scope.store(true);
  detail::innermost = this;
  detail::make_current(node_);
  detail::store_carried(node_);
}

Scope::~Scope() {
  const detail::ScopeNode* remaining = around_;
  Scope** link = &detail::innermost;
  while (*link != nullptr && *link != this) link = &(*link)->outer_;
  if (*link == nullptr) return;
  *link = outer_;
  // Coroutines leave scopes out of order. Those that were inside this one then lose its tag.
  try {
    std::vector<Scope*> inside;
    for (Scope* each = detail::innermost; each != outer_; each = each->outer_) {
      inside.push_back(each);
    }
    for (auto each = inside.rbegin(); each != inside.rend(); ++each) {
      Scope& scope = **each;
      scope.around_ = remaining;
      if (!scope.is_saved_) scope.node_ = detail::nest(remaining, scope.node_->tag);
      remaining = scope.node_;
    }
  } catch (...) {
    detail::report_current_exception("leaving a scope");
  }
  detail::make_current(detail::innermost != nullptr ? remaining : detail::outside);
  detail::store_carried(remaining);
}

SavedScope Scope::save() noexcept { return SavedScope(detail::current_or_carried()); }

std::string Scope::current() {
  const detail::CarriedScope carried;
  const detail::ScopeNode* scope = detail::current_scope();
  return scope != nullptr ? scope->path() : std::string();
}

}  // namespace memlane
