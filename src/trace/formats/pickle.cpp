#include "trace/formats/pickle.hpp"

#include <algorithm>

#include "trace/formats/wording.hpp"
#include "trace/limits.hpp"

namespace memlane::trace {
namespace {

enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  bytes4 = 'B',
  bytes1 = 'C',
  float8 = 'G',
  signed4 = 'J',
  unsigned1 = 'K',
  unsigned2 = 'M',
  none = 'N',
  string4 = 'T',
  string1 = 'U',
  text4 = 'X',
  empty_list = ']',
  append = 'a',
  global = 'c',
  appends = 'e',
  get1 = 'h',
  instance = 'i',
  get4 = 'j',
  put1 = 'q',
  put4 = 'r',
  set_item = 's',
  tuple = 't',
  set_items = 'u',
  empty_dict = '}',
  protocol = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  yes = 0x88,
  no = 0x89,
  long1 = 0x8a,
  text1 = 0x8c,
  empty_set = 0x8f,
  add_items = 0x90,
  frozen_set = 0x91,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
};

}  // namespace

class Pickle::Machine {
 public:
  Machine(Pickle& pickle, Input& input) : pickle_(&pickle), input_(&input) {}

  Value run() {
    for (auto opcode = next_opcode(); opcode != Opcode::stop; opcode = next_opcode()) {
      if (!push_scalar(opcode) && !build_container(opcode) && !keep_books(opcode)) refuse(opcode);
    }
    if (stack_.size() != 1 || !marks_.empty()) damaged();
    return stack_.back();
  }

 private:
  [[noreturn]] static void damaged() { throw Flaw("the pickle is damaged"); }

  [[noreturn]] static void refuse(Opcode opcode) {
    if (opcode == Opcode::global || opcode == Opcode::instance || opcode == Opcode::stack_global) {
      throw Flaw(
          "the pickle names a class or function, and a PyTorch snapshot holds only plain data; "
          "nothing was run");
    }
    throw Flaw("the pickle is damaged or holds more than plain data: it has the opcode " +
               hexadecimal(static_cast<std::uint8_t>(opcode)));
  }

  std::string_view take(std::uint64_t count) {
    if (count > kMostLineBytes) {
      throw Flaw("a string is longer than the limit of " + std::to_string(kMostLineBytes >> 20) +
                 " MiB");
    }
    const std::string_view bytes = input_->peek(count);
    if (bytes.size() < count) throw Flaw("the pickle is truncated");
    input_->skip(count);
    return bytes.substr(0, count);
  }

  static std::uint64_t little_endian(std::string_view bytes) {
    std::uint64_t number = 0;
    for (std::size_t at = bytes.size(); at-- > 0;) {
      number = number << 8 | static_cast<std::uint8_t>(bytes[at]);
    }
    return number;
  }
  std::uint64_t take_number(std::size_t bytes) { return little_endian(take(bytes)); }
  Opcode next_opcode() { return static_cast<Opcode>(take_number(1)); }

  void charge(std::uint64_t bytes) {
    memory_ += bytes;
    if (memory_ > kMostPickleMemory) {
      throw Flaw("the pickle needs more than the limit of " +
                 std::to_string(kMostPickleMemory >> 30) + " GiB of memory");
    }
    if (memory_ > kFreePickleMemory + kMostPickleGrowth * input_->offset()) {
      throw Flaw("the pickle needs more memory than the limit of " +
                 std::to_string(kMostPickleGrowth) + " times its size");
    }
  }

  void push(Value value) {
    if (stack_.size() == kMostPickleStack) {
      throw Flaw("more than the limit of " + std::to_string(kMostPickleStack) +
                 " values wait on the pickle's stack");
    }
    stack_.push_back(value);
  }

  void push_new(const Node& node) {
    charge(sizeof(Node));
    push(pickle_->nodes_.size());
    pickle_->nodes_.push_back(node);
  }

  void push_integer(std::string_view bytes, bool is_signed) {
    const bool negative = is_signed && !bytes.empty() && (bytes.back() & 0x80) != 0;
    while (bytes.ends_with('\0')) bytes.remove_suffix(1);
    const bool is_natural = !negative && bytes.size() <= sizeof(std::uint64_t);
    push_new({.payload = little_endian(bytes), .type = is_natural ? Type::natural : Type::other});
  }

  void push_text(std::string_view bytes) {
    charge(bytes.size());
    push_new({.payload = pickle_->texts_.size(),
              .length = static_cast<std::uint32_t>(bytes.size()),
              .type = Type::text});
    pickle_->texts_ += bytes;
  }

  void push_other(std::uint64_t bytes) {
    take(bytes);
    push_new({.type = Type::other});
  }

  void push_container(Type type) {
    charge(sizeof(std::vector<Value>));
    push_new({.payload = pickle_->containers_.size(), .depth = 1, .type = type});
    pickle_->containers_.emplace_back();
  }

  // clang-format off
  bool push_scalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::none: push_new({}); break;
      case Opcode::yes:
      case Opcode::no: push_other(0); break;
      case Opcode::float8: push_other(8); break;
      case Opcode::bytes1: push_other(take_number(1)); break;
      case Opcode::bytes4: push_other(take_number(4)); break;
      case Opcode::unsigned1: push_integer(take(1), false); break;
      case Opcode::unsigned2: push_integer(take(2), false); break;
      case Opcode::signed4: push_integer(take(4), true); break;
      case Opcode::long1: push_integer(take(take_number(1)), true); break;
      case Opcode::string1:
      case Opcode::text1: push_text(take(take_number(1))); break;
      case Opcode::string4:
      case Opcode::text4: push_text(take(take_number(4))); break;
      default: return false;
    }
    return true;
  }

  bool build_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_list:
      case Opcode::empty_set:
      case Opcode::empty_tuple: push_container(Type::list); break;
      case Opcode::empty_dict: push_container(Type::dict); break;
      case Opcode::append: extend(Type::list, 1); break;
      case Opcode::add_items:
      case Opcode::appends: extend(Type::list, count_to_mark()); break;
      case Opcode::set_item: extend(Type::dict, 2); break;
      case Opcode::set_items: extend(Type::dict, count_to_mark()); break;
      case Opcode::frozen_set:
      case Opcode::tuple: make_tuple(count_to_mark()); break;
      case Opcode::tuple1: make_tuple(1); break;
      case Opcode::tuple2: make_tuple(2); break;
      case Opcode::tuple3: make_tuple(3); break;
      default: return false;
    }
    return true;
  }

  bool keep_books(Opcode opcode) {
    switch (opcode) {
      case Opcode::protocol: check_protocol(take_number(1)); break;
      case Opcode::frame: take(8); break;
      case Opcode::mark: mark(); break;
      case Opcode::memoize: remember(memo_.size()); break;
      case Opcode::put1: remember(take_number(1)); break;
      case Opcode::put4: remember(take_number(4)); break;
      case Opcode::get1: recall(take_number(1)); break;
      case Opcode::get4: recall(take_number(4)); break;
      default: return false;
    }
    return true;
  }
  // clang-format on

  static void check_protocol(std::uint64_t protocol) {
    if (protocol < 2 || protocol > 5) {
      throw Flaw("the pickle has protocol " + std::to_string(protocol) + "; save it with 2 to 5");
    }
  }

  static void check_depth(std::size_t depth) {
    if (depth > kMostNesting) {
      throw Flaw("the pickle nests deeper than the limit of " + std::to_string(kMostNesting));
    }
  }

  void mark() {
    marks_.push_back(stack_.size());
    check_depth(marks_.size());
  }

  std::size_t count_to_mark() {
    if (marks_.empty()) damaged();
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  /// Values below the last mark are out of reach.
  void require_values(std::size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count) damaged();
  }

  /// Moves the top `count` values into the container below them.
  void extend(Type type, std::size_t count) {
    require_values(count + 1);
    const auto added = std::span(stack_).last(count);
    Node& node = pickle_->nodes_[stack_[stack_.size() - count - 1]];
    if (node.type != type || (type == Type::dict && count % 2 != 0)) damaged();
    for (const Value value : added) {
      node.depth = std::max<int>(node.depth, pickle_->nodes_[value].depth + 1);
      check_depth(node.depth);
    }
    charge(count * sizeof(Value));
    std::vector<Value>& items = pickle_->containers_[node.payload];
    items.insert(items.end(), added.begin(), added.end());
    stack_.resize(stack_.size() - count);
  }

  void make_tuple(std::size_t count) {
    require_values(count);
    push_container(Type::list);
    const auto top = std::span(stack_).last(count + 1);
    std::rotate(top.begin(), top.end() - 1, top.end());
    extend(Type::list, count);
  }

  void remember(std::uint64_t index) {
    require_values(1);
    // Python 2 counts from 1. Every pickler counts without gaps.
    if (index > std::max<std::size_t>(memo_.size(), 1)) {
      throw Flaw("the pickle's memo jumps to " + std::to_string(index));
    }
    charge(sizeof(Value));
    if (index >= memo_.size()) memo_.resize(index + 1, stack_.back());
    memo_[index] = stack_.back();
  }

  void recall(std::uint64_t index) {
    if (index >= memo_.size()) damaged();
    push(memo_[index]);
  }

  Pickle* pickle_;
  Input* input_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> memo_;
  std::uint64_t memory_ = 0;
};

Pickle::Pickle(Input& input) { root_ = Machine(*this, input).run(); }

}  // namespace memlane::trace
