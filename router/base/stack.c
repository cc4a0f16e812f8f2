/* Switching between stacks, and telling the sanitizers of it. */
#include "router/base/stack.h"

#include <locale.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __has_feature
#define SANITIZES(what) __has_feature(what)
#else
#define SANITIZES(what) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || SANITIZES(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WITH_ASAN(call) call
#else
#define WITH_ASAN(call) (void)0
#endif

#if defined(__SANITIZE_THREAD__) || SANITIZES(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define WITH_TSAN(call) call
#else
#define WITH_TSAN(call) (void)0
#endif

/* musl declares these, and does not have them. */
#ifndef __GLIBC__
#pragma weak getcontext
#pragma weak makecontext
#pragma weak swapcontext
#endif

/* Only the pages that are used take memory. An overflow faults in the margin. */
enum { ROOM = 512 << 10, MARGIN = 64 << 10 };

struct side {
    ucontext_t registers;

    /* For the sanitizers. */
    const void *bottom;
    size_t size;
    void *fiber;
};

struct stack {
    void (*function)(void *argument);
    void *argument;
    char *memory;
    locale_t locale; /* a login changes the thread's, and waits before it changes that back */
    struct side inside, outside;
};

bool stack_is_available(void)
{
#ifdef __GLIBC__
    return true;
#else
    return getcontext && makecontext && swapcontext;
#endif
}

static void jump(struct side *from, const struct side *to)
{
    WITH_ASAN(void *frames = NULL);
    WITH_ASAN(__sanitizer_start_switch_fiber(&frames, to->bottom, to->size));
    WITH_TSAN(from->fiber = __tsan_get_current_fiber());
    WITH_TSAN(__tsan_switch_to_fiber(to->fiber, 0));
    swapcontext(&from->registers, &to->registers);
    WITH_ASAN(__sanitizer_finish_switch_fiber(frames, NULL, NULL));
}

/* makecontext() passes only integers. */
static void begin(unsigned high, unsigned low)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct stack *stack = (struct stack *)(uintptr_t)((uint64_t)high << 32 | low);

    WITH_ASAN(__sanitizer_finish_switch_fiber(NULL, &stack->outside.bottom, &stack->outside.size));
    stack->function(stack->argument);
}

static int prepare(struct stack *stack)
{
    ucontext_t *registers = &stack->inside.registers;
    const uint64_t address = (uintptr_t)stack;

    if (getcontext(registers) != 0)
        return -1;
    registers->uc_stack = (stack_t){.ss_sp = stack->memory + MARGIN, .ss_size = ROOM};
    makecontext(registers, (void (*)(void))begin, 2, (unsigned)(address >> 32), (unsigned)address);
    return 0;
}

struct stack *stack_new(void (*function)(void *argument), void *argument)
{
    char *memory =
        mmap(NULL, MARGIN + ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);

    if (memory == MAP_FAILED)
        return NULL;

    struct stack *stack = malloc(sizeof *stack);
    if (stack)
        *stack = (struct stack){function, argument, memory, LC_GLOBAL_LOCALE,
                                .inside = {.bottom = memory + MARGIN, .size = ROOM}};
    if (!stack || mprotect(memory + MARGIN, ROOM, PROT_READ | PROT_WRITE) != 0 ||
        prepare(stack) != 0) {
        munmap(memory, MARGIN + ROOM);
        free(stack);
        return NULL;
    }
    WITH_TSAN(stack->inside.fiber = __tsan_create_fiber(0));
    return stack;
}

void stack_free(struct stack *stack)
{
    WITH_TSAN(__tsan_destroy_fiber(stack->inside.fiber));
    WITH_ASAN(__asan_unpoison_memory_region(stack->memory + MARGIN, ROOM));
    munmap(stack->memory, MARGIN + ROOM);
    free(stack);
}

void stack_enter(struct stack *stack, const sigset_t *blocked)
{
    const locale_t outer = uselocale(stack->locale);

    /* Otherwise the jump would bring back the mask that the thread had last time. */
    stack->inside.registers.uc_sigmask = *blocked;
    jump(&stack->outside, &stack->inside);
    stack->locale = uselocale(outer);
}

void stack_leave(struct stack *stack)
{
    jump(&stack->inside, &stack->outside);
}
