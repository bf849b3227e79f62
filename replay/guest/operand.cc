#include "replay/guest/operand.h"

namespace softrvt::replay {
namespace {

using enum Operand::Kind;

constexpr int kRegisterByNumber[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                     REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                     REG_R12, REG_R13, REG_R14, REG_R15};

// A row for each high nibble of the opcode. m: a ModRM byte follows, and may name memory.
// .: it touches no memory but the stack. ?: anything else, such as strings, pushf and syscall.
constexpr char kOneByteMap[] =
    "mmmm..??mmmm..??"
    "mmmm..??mmmm..??"
    "mmmm..??mmmm..??"
    "mmmm..??mmmm..??"
    "????????????????"
    "................"
    "???m????.m.m????"
    "................"
    "mm?mmmmmmmmm?.?m"
    "..........?.??.."
    "????????..??????"
    "................"
    "mm..??mm?.??????"
    "mmmm????mmmmmmmm"
    "....????..?.????"
    "?????.mm..??..mm";
constexpr char kTwoByteMap[] =
    "?????????????.??"
    "mmmmmmmm........"
    "????????mmmmmmmm"
    "????????????????"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmm.????mmmm"
    "................"
    "mmmmmmmmmmmmmmmm"
    "???mmm?????mmmmm"
    "mm?m??mmm?mmmmmm"
    "mmmmmmm?........"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmmmmmmmmmmm"
    "mmmmmmm?mmmmmmm?";

struct Opcode {
  char form = '?';
  bool thread_local_segment = false;
  int base_extension = 0;  // 8 for the upper eight registers
  int index_extension = 0;
  bool may_branch = false;
};

char FormIn(int map, uint8_t opcode) {
  const bool gathers = map == 2 && opcode >= 0x90 && opcode <= 0x93;
  return map == 0 ? kOneByteMap[opcode] : map == 1 ? kTwoByteMap[opcode] : gathers ? '?' : 'm';
}

// Leaves `code` behind the opcode.
Opcode ReadOpcode(const uint8_t*& code) {
  Opcode opcode;
  for (;; ++code) {
    const uint8_t byte = *code;
    if (byte == 0x64) {
      opcode.thread_local_segment = true;
    } else if (byte != 0x66 && byte != 0xf0 && byte != 0xf2 && byte != 0xf3 && byte != 0x2e &&
               byte != 0x3e) {
      break;
    }
  }
  int map = 0;
  if (code[0] == 0xc5) {  // VEX
    map = 1;
    code += 2;
  } else if (code[0] == 0xc4) {
    map = code[1] & 0x1f;
    opcode.index_extension = code[1] & 0x40 ? 0 : 8;
    opcode.base_extension = code[1] & 0x20 ? 0 : 8;
    code += 3;
  } else {
    if (code[0] >> 4 == 4) {  // REX
      opcode.index_extension = (code[0] & 2) * 4;
      opcode.base_extension = (code[0] & 1) * 8;
      ++code;
    }
    if (code[0] == 0x0f) {
      map = code[1] == 0x38 ? 2 : code[1] == 0x3a ? 3 : 1;
      code += map == 1 ? 1 : 2;
    }
  }
  opcode.may_branch = map == 0 && *code == 0xff;
  opcode.form = FormIn(map, *code++);
  return opcode;
}

intptr_t ReadDisplacement(const uint8_t*& code) {
  int32_t value = 0;
  __builtin_memcpy(&value, code, sizeof value);
  code += sizeof value;
  return value;
}

}  // namespace

Operand DecodeOperand(const gregset_t& registers, uintptr_t thread_pointer) {
  const auto value_of = [&](int number) -> uintptr_t {
    return registers[kRegisterByNumber[number]];
  };
  const auto* code = reinterpret_cast<const uint8_t*>(registers[REG_RIP]);
  const Opcode opcode = ReadOpcode(code);
  if (opcode.form != 'm') return {opcode.form == '.' ? kNone : kUnknown};

  const int mode = *code >> 6;
  int base = *code++ & 7;
  if (mode == 3) return {kNone};
  if (mode == 0 && base == 5) {
    const uintptr_t displacement = ReadDisplacement(code);
    if (!opcode.may_branch) return {kRelative, displacement};
    return {kAbsolute, reinterpret_cast<uintptr_t>(code) + displacement};  // it has no immediate
  }
  uintptr_t address = opcode.thread_local_segment ? thread_pointer : 0;
  if (base == 4) {  // a SIB byte follows
    const int index = (*code >> 3 & 7) + opcode.index_extension;
    if (index != 4) address += value_of(index) << (*code >> 6);
    base = *code++ & 7;
  }
  const bool has_base = mode != 0 || base != 5;
  if (has_base) address += value_of(base + opcode.base_extension);
  if (mode == 1) address += static_cast<int8_t>(*code);
  if (mode == 2 || !has_base) address += ReadDisplacement(code);
  return {kAbsolute, address};
}

}  // namespace softrvt::replay
