// Functions that can be left in the middle and taken up again, all on one OS thread.
#pragma once
#include <cstddef>
#include <cstdint>

#if defined(__x86_64__) && defined(__ELF__) && !defined(PORTABLE_FIBERS)

// swapcontext makes a system call for the signal mask, and a block switches thousands of times.
struct Fiber {
  void* stack_pointer;
};

extern "C" __attribute__((visibility("hidden"))) void switch_fiber(Fiber* from, Fiber* to);

asm(R"(
  .pushsection .text
  .globl switch_fiber
  .hidden switch_fiber
  .type switch_fiber, @function
switch_fiber:
  .irp saved, rbx, rbp, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  .irp saved, r15, r14, r13, r12, rbp, rbx
  pop %\saved
  .endr
  pop %rax
  jmp *%rax
  .popsection
)");

// `entry` must never return. `stack + size` must be a multiple of 16.
inline void make_fiber(Fiber* fiber, char* stack, size_t size, void (*entry)()) {
  constexpr int SAVED_REGISTERS = 6;
  uintptr_t* top = (uintptr_t*)(stack + size);
  *--top = 0;  // where a call would have left its return address
  *--top = (uintptr_t)entry;
  for (int i = 0; i < SAVED_REGISTERS; i++) *--top = 0;
  fiber->stack_pointer = top;
}

#else

#include <ucontext.h>

struct Fiber {
  ucontext_t context;
};

inline void switch_fiber(Fiber* from, Fiber* to) { swapcontext(&from->context, &to->context); }

inline void make_fiber(Fiber* fiber, char* stack, size_t size, void (*entry)()) {
  getcontext(&fiber->context);
  fiber->context.uc_stack.ss_sp = stack;
  fiber->context.uc_stack.ss_size = size;
  fiber->context.uc_link = nullptr;
  makecontext(&fiber->context, entry, 0);
}

#endif
