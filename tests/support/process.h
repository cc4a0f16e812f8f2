/* Running other programs. A sanitizer's report from any of them fails the test. */
#pragma once

#include <jansson.h>
#include <signal.h>
#include <sys/types.h>

#include "tests/support/harness.h"

/* A list of strings that ends with NULL. */
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

struct launch {
    const char *const *arguments;   /* the program first; looked for in PATH */
    const char *const *environment; /* extra "NAME=value" entries, or "NAME" to unset one */
    const char *input;              /* all of stdin; by default nothing */
    const char *directory;          /* by default an empty one */
    bool unprivileged;              /* as the servers' user, if the tests run as root */
};

struct process {
    pid_t pid;           /* 0 once it has ended */
    const char *command; /* for messages */
    const char *out_path, *err_path;

    /* Once it has ended: */
    int status; /* its exit status, or 128 plus the signal that killed it */
    const char *out, *err;
    long peak_kilobytes;
};

/* Starts a program in the background. It is killed if it outlasts the test. */
struct process *process_start(struct launch launch);
bool process_running(struct process *process);
void process_signal(struct process *process, int signal);
/* Waits until stderr holds `text`. Fails if the program ends without printing it. */
void process_await(struct process *process, const char *text);

/* These wait for the end, and return their argument. */
struct process *process_wait(struct process *process);
struct process *process_expect(struct process *process, int status);

/* Runs a program that must succeed. */
#define run_program(...) \
    process_expect(process_start((struct launch){.arguments = LIST(__VA_ARGS__)}), 0)

/* Its stdout, which must be one JSON document. */
json_t *process_json(struct process *process);
/* The value at a path such as "moves.0.rows", which must be there and of that type. */
json_t *json_at(json_t *document, const char *path);
const char *json_text_at(json_t *document, const char *path);
int64_t json_integer_at(json_t *document, const char *path);
double json_number_at(json_t *document, const char *path);

/* For the kit: starts a child that the caller must reap. `last_signal` ends it if we die first. */
pid_t spawn_child(struct launch launch, const char *out_path, const char *err_path,
                  int last_signal);
/* For the kit: makes a directory that unprivileged programs can write. */
void make_unprivileged_directory(const char *path);
