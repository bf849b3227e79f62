#include "replay/guest/operand.h"

#include <gtest/gtest.h>

#include <utility>
#include <vector>

namespace softrvt::replay {
namespace {

using enum Operand::Kind;

constexpr uintptr_t kRax = 0x1000, kRsp = 0x20000, kR12 = 0x30, kR13 = 0x400000, kFs = 0x5000000;

std::pair<Operand::Kind, uintptr_t> Decode(const std::vector<uint8_t>& code) {
  gregset_t registers = {};
  registers[REG_RAX] = kRax;
  registers[REG_RSP] = kRsp;
  registers[REG_R12] = kR12;
  registers[REG_R13] = kR13;
  registers[REG_RIP] = reinterpret_cast<greg_t>(code.data());
  const Operand operand = DecodeOperand(registers, kFs);
  return {operand.kind, operand.address};
}

std::pair<Operand::Kind, uintptr_t> At(uintptr_t address) { return {kAbsolute, address}; }

TEST(OperandTest, AddsBaseIndexAndDisplacement) {
  EXPECT_EQ(Decode({0x8b, 0x10}), At(kRax));                            // mov (%rax),%edx
  EXPECT_EQ(Decode({0x0f, 0xb6, 0x50, 0xff}), At(kRax - 1));            // movzbl -1(%rax),%edx
  EXPECT_EQ(Decode({0x8b, 0x54, 0x24, 0x08}), At(kRsp + 8));            // mov 8(%rsp),%edx
  EXPECT_EQ(Decode({0x43, 0x8b, 0x54, 0xa5, 0}), At(kR13 + 4 * kR12));  // mov (%r13,%r12,4),%edx
  EXPECT_EQ(Decode({0xf0, 0xff, 0x88, 0, 1, 0, 0}), At(kRax + 256));    // lock decl 256(%rax)
  EXPECT_EQ(Decode({0xc4, 0xc1, 0x7e, 0x6f, 0x45, 0}), At(kR13));       // vmovdqu (%r13),%ymm0
}

TEST(OperandTest, KnowsThreadLocalAndRelativeAddresses) {
  EXPECT_EQ(Decode({0x64, 0x8b, 0x04, 0x25, 0x28, 0, 0, 0}), At(kFs + 0x28));  // mov %fs:0x28,%eax
  EXPECT_EQ(Decode({0x83, 0x3d, 0x10, 0, 0, 0, 1}), std::pair(kRelative, uintptr_t{0x10}));

  // The next instruction to run is not the one behind a jump.
  const std::vector<uint8_t> jump = {0xff, 0x25, 0x10, 0, 0, 0};
  EXPECT_EQ(Decode(jump), At(reinterpret_cast<uintptr_t>(jump.data()) + jump.size() + 0x10));
}

TEST(OperandTest, FindsNoMemoryWhereThereIsNone) {
  EXPECT_EQ(Decode({0xf3, 0x90}).first, kNone);        // pause
  EXPECT_EQ(Decode({0x39, 0xc2}).first, kNone);        // cmp %eax,%edx
  EXPECT_EQ(Decode({0x48, 0x8d, 0x10}).first, kNone);  // lea (%rax),%rdx
  EXPECT_EQ(Decode({0x0f, 0x1f, 0x00}).first, kNone);  // nopl (%rax)
}

TEST(OperandTest, RefusesWhatMustNotBeStepped) {
  EXPECT_EQ(Decode({0x0f, 0x05}).first, kUnknown);  // syscall
  EXPECT_EQ(Decode({0x0f, 0x31}).first, kUnknown);  // rdtsc
  EXPECT_EQ(Decode({0x9c}).first, kUnknown);        // pushf, which would show the trap flag
  EXPECT_EQ(Decode({0xf3, 0xa4}).first, kUnknown);  // rep movsb
  EXPECT_EQ(Decode({0xcc}).first, kUnknown);        // a debugger's breakpoint
}

}  // namespace
}  // namespace softrvt::replay
