// From the text of PTX to a Kernel.
#include <algorithm>
#include <cfenv>
#include <cstring>
#include <map>
#include <unordered_map>

#include "code.h"
#include "memory.h"

namespace ptx {
namespace {

using Text = std::string_view;
constexpr size_t nowhere = Text::npos;
constexpr const char* blanks = " \t\r\n";

Text trimmed(Text text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::vector<Text> split(Text text, const char* separators) {
  std::vector<Text> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(separators), text.size());
    if (const Text part = trimmed(text.substr(0, end)); !part.empty()) parts.push_back(part);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

/// What the next parentheses hold. `text` moves past them.
Text take_parenthesized(Text& text) {
  const size_t open = text.find('('), close = text.find(')');
  const Text inside = text.substr(open + 1, close - open - 1);
  text.remove_prefix(close + 1);
  return inside;
}

uint64_t number_of(Text text) {
  const std::string digits(text);
  if (digits.starts_with("0f") || digits.starts_with("0d"))
    return std::stoull(digits.substr(2), nullptr, 16);
  return std::stoull(digits, nullptr, 0);
}

/// Of a type such as "f32", or 0 if the word is none.
size_t bytes_of(Text type) {
  const bool is_type = type.size() > 1 && std::strchr("bsuf", type[0]) && std::isdigit(type[1]);
  return is_type ? number_of(type.substr(1)) / 8 : 0;
}

/// Such as ".param .align 8 .b8 name[24]".
struct Declaration {
  Text name;
  size_t bytes = 1, alignment = 1;

  explicit Declaration(Text text) {
    const std::vector<Text> words = split(text.substr(0, text.find('=')), " \t\n[]");
    for (size_t k = 0; k < words.size(); ++k) {
      if (words[k] == ".align") {
        alignment = std::max<size_t>(alignment, number_of(words[++k]));
      } else if (words[k][0] == '.') {
        bytes = std::max(bytes, bytes_of(words[k].substr(1)));
        alignment = std::max(alignment, bytes);
      } else if (name.empty()) {
        name = words[k];
      } else {
        bytes *= number_of(words[k]);
      }
    }
  }

  /// Its offset at the end of a space of that size, which grows.
  size_t append_to(size_t& size) const {
    size = (size + alignment - 1) / alignment * alignment + bytes;
    return size - bytes;
  }
};

struct Symbol {
  Operand operand;               // a register, or the constant address of a variable
  Space space = Space::generic;  // of a variable
};
using Scope = std::unordered_map<Text, Symbol>;

/// One copy of a function in the kernel.
struct Frame {
  std::vector<Scope> scopes{1};
  std::map<Text, int64_t> labels;
  std::vector<std::pair<size_t, Text>> branches;  // "" is the function's end
};

class Parser {
 public:
  Parser(Text module, const std::string& name) : module_(module) {
    kernel.name = name;
    constant(0);
    const size_t start = module.find(".entry " + name + "(");
    if (start == nowhere) fault("there is no kernel " + name);
    Text rest = module.substr(start);
    Frame frame;
    for (const Text each : split(take_parenthesized(rest), ",")) {
      const Declaration parameter(each);
      const size_t offset = parameter.append_to(kernel.parameter_bytes);
      kernel.parameters.push_back({offset, parameter.bytes});
      frame.scopes[0][parameter.name] = {constant(offset), Space::parameter};
    }
    parse_body(rest, frame);
    kernel.code.push_back({.kind = Kind::exit, .text = "ret"});
  }

  Kernel kernel;

 private:
  Operand constant(uint64_t value) {
    const auto [found, is_new] =
        constants_.emplace(value, ~static_cast<Operand>(constants_.size()));
    if (is_new) std::ranges::fill(kernel.constants.emplace_back().at, value);
    return found->second;
  }

  void parse_body(Text text, Frame& frame) {
    text.remove_prefix(text.find('{'));
    do {
      text.remove_prefix(text.find_first_not_of(blanks));
      size_t end = 0;
      if (text[0] == '{') {
        frame.scopes.emplace_back();
      } else if (text[0] == '}') {
        frame.scopes.pop_back();
      } else if (text.starts_with("//")) {
        end = text.find('\n');
      } else if (text[0] == '$') {
        end = text.find(':');
        frame.labels[text.substr(0, end)] = std::ssize(kernel.code);
      } else {
        end = text.find(';');
        text[0] == '.' ? declare(text.substr(0, end), frame) : decode(text.substr(0, end), frame);
      }
      text.remove_prefix(end + 1);
    } while (frame.scopes.size() > 1);
    frame.labels[""] = std::ssize(kernel.code);
    for (const auto& [at, label] : frame.branches) kernel.code[at].offset = frame.labels.at(label);
  }

  void declare(Text text, Frame& frame) {
    if (text.starts_with(".pragma")) return;
    if (text.starts_with(".reg")) {  // those of a range, such as %r<9>, are made on first use
      for (const Text word : split(text, " \t,")) {
        if (word[0] != '.' && word.back() != '>')
          frame.scopes.back()[word] = {kernel.register_count++};
      }
      return;
    }
    frame.scopes.back()[Declaration(text).name] = variable(text);
  }

  /// The parameters of a call live in local memory.
  Symbol variable(Text text) {
    const Declaration declared(text);
    if (text.find(".shared") != nowhere)
      return {constant(declared.append_to(kernel.shared_bytes)), Space::shared};
    if (text.starts_with(".local") || text.starts_with(".param"))
      return {constant(declared.append_to(kernel.local_bytes)), Space::local};
    const std::vector<Text> given = text.find('=') == nowhere
                                        ? std::vector<Text>()
                                        : split(text.substr(text.find('=') + 1), "{,}");
    if (!given.empty() && text.find(".b8") == nowhere)
      fault("only bytes may fill a variable: " + std::string(text));
    void* const table = memory().allocate(declared.bytes);
    char* const bytes = memory().reach(table, declared.bytes, Use::write);
    for (size_t k = 0; k < given.size(); ++k) bytes[k] = static_cast<char>(number_of(given[k]));
    return {constant(reinterpret_cast<uint64_t>(table)), Space::global};
  }

  /// The module's text from the start of the line where `name` first follows a space and precedes
  /// `next`.
  [[nodiscard]] Text definition_of(Text name, char next) const {
    const size_t at = module_.find(" " + std::string(name) + next);
    return at == nowhere ? Text() : module_.substr(module_.rfind('\n', at) + 1);
  }

  Symbol symbol(Text name, Frame& frame) {
    if (std::isdigit(name[0]) || name[0] == '-') return {constant(number_of(name))};
    for (size_t k = frame.scopes.size(); k-- > 0;) {
      if (const auto found = frame.scopes[k].find(name); found != frame.scopes[k].end())
        return found->second;
    }
    if (const auto found = globals_.find(name); found != globals_.end()) return found->second;
    if (name[0] == '%' && name.find('.') == nowhere)
      return frame.scopes[0][name] = {kernel.register_count++};
    Text text = definition_of(name, '[');
    if (text.empty()) text = definition_of(name, ';');
    if (!text.starts_with('.')) fault("unknown name " + std::string(name));
    return globals_[name] = variable(text.substr(0, text.find(';')));
  }

  /// Such as "(result), name, (first, second)".
  void inline_call(Text text, Frame& caller) {
    const std::vector<Text> results =
        text[0] == '(' ? split(take_parenthesized(text), ",") : std::vector<Text>();
    Text definition = definition_of(split(text, ",")[0], '(');
    if (definition.empty()) fault("a call of a function with no body: " + std::string(text));
    Frame callee;
    const auto bind = [&](const std::vector<Text>& given) {
      const std::vector<Text> declared = split(take_parenthesized(definition), ",");
      for (size_t k = 0; k < given.size(); ++k)
        callee.scopes[0][Declaration(declared.at(k)).name] = symbol(given[k], caller);
    };
    if (!results.empty()) bind(results);
    bind(split(take_parenthesized(text), ","));
    parse_body(definition, callee);
  }

  void decode(Text text, Frame& frame) {
    Instruction made{.text = text};
    const auto take_word = [&] {
      const Text word = text.substr(0, text.find_first_of(blanks));
      text = trimmed(text.substr(word.size()));
      return word;
    };
    if (text[0] == '@') {
      made.is_guard_negated = text[1] == '!';
      made.guard = symbol(take_word().substr(made.is_guard_negated ? 2 : 1), frame).operand;
    }
    const Opcode opcode{split(take_word(), ".")};
    const Text name = opcode.words[0];
    if (name == "call" && made.guard == sink) return inline_call(text, frame);
    if (name == "bra" || name == "ret") {
      made.kind = Kind::branch;
      frame.branches.emplace_back(kernel.code.size(), text);
    } else if (name == "ld" || name == "st" || (name == "atom" && opcode.has("cas"))) {
      decode_access(opcode, text, frame, made);
    } else if (name == "bar") {
      made.kind = opcode.has("warp") ? Kind::warp_barrier : Kind::barrier;
      made.in[3] = symbol(text, frame).operand;  // where a shuffle has its lanes
      kernel.has_barrier |= made.kind == Kind::barrier;
    } else if ((name == "membar" || name == "fence") && opcode.has("sys")) {
      made.kind = Kind::fence;
    } else {
      decode_computation(opcode, text, frame, made);
    }
    kernel.code.push_back(made);
  }

  static Space space_of(const Opcode& opcode) {
    return opcode.has("shared")                          ? Space::shared
           : opcode.has("local")                         ? Space::local
           : opcode.has("param")                         ? Space::parameter
           : opcode.has("global") || opcode.has("const") ? Space::global
                                                         : Space::generic;
  }

  size_t fill(Operand* operands, Text list, Frame& frame) {
    const std::vector<Text> names = split(list, "{,|}");
    for (const Text name : names) *operands++ = symbol(name, frame).operand;
    return names.size();
  }

  void decode_access(const Opcode& opcode, Text text, Frame& frame, Instruction& made) {
    const Text name = opcode.words[0];
    made.kind = name == "ld" ? Kind::load : name == "st" ? Kind::store : Kind::compare_and_swap;
    made.item_bytes = static_cast<uint8_t>(bytes_of(opcode.words.back()));
    made.items = opcode.has("v4") ? 4 : opcode.has("v2") ? 2 : 1;
    made.is_signed = opcode.words.back()[0] == 's';
    made.is_volatile = opcode.has("volatile");
    kernel.has_volatile_store |= made.is_volatile && made.kind == Kind::store;
    const size_t open = text.find('['), close = text.find(']');
    const std::vector<Text> address = split(text.substr(open + 1, close - open - 1), "+");
    const Symbol base = symbol(address[0], frame);
    made.space = base.space == Space::generic ? space_of(opcode) : base.space;
    made.in[0] = base.operand;
    if (address.size() > 1) made.offset = static_cast<int64_t>(number_of(address[1]));
    fill(made.out, text.substr(0, open), frame);
    fill(made.in + 1, text.substr(close + 1), frame);
  }

  void decode_computation(Opcode opcode, Text text, Frame& frame, Instruction& made) {
    const size_t comma =
        std::min(text.find(',', text.starts_with('{') ? text.find('}') : 0), text.size());
    const size_t outputs = fill(made.out, text.substr(0, comma), frame);
    const size_t inputs = fill(made.in, text.substr(comma), frame);
    const Text name = opcode.words[0];
    if (name == "shfl" && opcode.has("bfly")) {
      made.kind = Kind::shuffle;
      return;
    }
    if (name == "cvta") {
      const uint64_t window = window_of(space_of(opcode));
      made.in[1] = constant(opcode.has("to") ? 0 - window : window);
      opcode = {{"add", "u64"}};
    }
    if (name == "addc" || name == "subc" || name == "madc") made.in[3] = carry;
    if (opcode.has("cc")) made.out[1] = carry;
    made.rounding = opcode.has("rz") || opcode.has("rzi")   ? FE_TOWARDZERO
                    : opcode.has("rm") || opcode.has("rmi") ? FE_DOWNWARD
                    : opcode.has("rp") || opcode.has("rpi") ? FE_UPWARD
                                                            : FE_TONEAREST;
    made.compute = computation_of(opcode, outputs, inputs);
    if (!made.compute) fault("unknown instruction: " + std::string(made.text));
  }

  Text module_;
  std::unordered_map<uint64_t, Operand> constants_;
  Scope globals_{{"_", {sink}},
                 {"%tid.x", {thread_index}},
                 {"%ntid.x", {block_size}},
                 {"%ctaid.x", {block_index}},
                 {"%nctaid.x", {grid_size}}};
};

}  // namespace

bool Opcode::has(std::string_view word) const {
  return std::ranges::find(words, word) != words.end();
}

Kernel parse_kernel(std::string_view module, const std::string& name) {
  return std::move(Parser(module, name).kernel);
}

}  // namespace ptx
