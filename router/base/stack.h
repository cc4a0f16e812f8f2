/* A second stack for a thread, on which a function can stop in the middle and go on later. */
#pragma once

#include <signal.h>
#include <stdbool.h>

struct stack;

/* Nothing else here may be called if it is not. */
bool stack_is_available(void);

/* `function` starts at the first stack_enter(), and must never return. NULL without memory. */
struct stack *stack_new(void (*function)(void *argument), void *argument);
void stack_free(struct stack *stack);

/* Runs the function until it calls stack_leave(). `blocked` is the thread's signal mask. */
void stack_enter(struct stack *stack, const sigset_t *blocked);
void stack_leave(struct stack *stack);
