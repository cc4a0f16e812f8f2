/* Starts programs with their output in files, so that none of them ever blocks on a pipe. */
#include "tests/support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/files.h"
#include "tests/support/janitor.h"

enum { CANNOT_RUN = 127, SIGNALLED = 128 };

/* Whom root becomes to run a server; NULL for anyone else. */
static const struct passwd *unprivileged_user(void)
{
    if (geteuid() != 0)
        return NULL;

    const struct passwd *user = getpwnam("nobody");
    if (!user)
        test_fail("PostgreSQL will not run as root, and there is no user \"nobody\"");
    return user;
}

void make_unprivileged_directory(const char *path)
{
    const struct passwd *user = unprivileged_user();

    if (mkdir(path, 0700) != 0 || (user && chown(path, user->pw_uid, user->pw_gid) != 0))
        test_fail("cannot create %s: %s", path, strerror(errno));
}

static size_t list_length(const char *const *list)
{
    size_t length = 0;

    while (list && list[length])
        length++;
    return length;
}

static bool is_named_in(const char *const *list, const char *entry)
{
    size_t length = strcspn(entry, "=");

    for (; list && *list; list++)
        if (strcspn(*list, "=") == length && strncmp(*list, entry, length) == 0)
            return true;
    return false;
}

static const char **environment_with(const char *const *extra)
{
    size_t size = list_length((const char *const *)environ) + list_length(extra) + 1;
    const char **entries = test_memory(size * sizeof *entries), **next = entries;

    for (char **entry = environ; *entry; entry++)
        if (!is_named_in(extra, *entry))
            *next++ = *entry;
    for (; extra && *extra; extra++)
        if (strchr(*extra, '='))
            *next++ = *extra;
    return entries;
}

static bool redirect(int descriptor, const char *path, int flags)
{
    int file = open(path, flags, 0600);

    return file >= 0 && dup2(file, descriptor) >= 0 && (file == descriptor || close(file) == 0);
}

static bool become(const struct passwd *user)
{
    return setgroups(0, NULL) == 0 && setgid(user->pw_gid) == 0 && setuid(user->pw_uid) == 0;
}

pid_t spawn_child(struct launch launch, const char *out_path, const char *err_path, int last_signal)
{
    const struct passwd *user = launch.unprivileged ? unprivileged_user() : NULL;
    const char **environment = environment_with(launch.environment);
    const char *in_path = "/dev/null";

    if (launch.input) {
        in_path = text_of("%s.in", out_path);
        file_write(in_path, launch.input);
    }

    pid_t child = fork();
    if (child < 0)
        test_fail("cannot fork: %s", strerror(errno));
    if (child > 0) {
        janitor_watch(child, last_signal);
        return child;
    }

    /* A shell has its background jobs ignore these, and that would be inherited. */
    signal(SIGINT, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    if (setsid() >= 0 && redirect(STDIN_FILENO, in_path, O_RDONLY) &&
        redirect(STDOUT_FILENO, out_path, O_WRONLY | O_CREAT | O_APPEND) &&
        redirect(STDERR_FILENO, err_path, O_WRONLY | O_CREAT | O_APPEND) &&
        chdir(launch.directory ? launch.directory : "/") == 0 && (!user || become(user)))
        execvpe(launch.arguments[0], (char *const *)launch.arguments, (char *const *)environment);
    perror(launch.arguments[0]);
    _exit(CANNOT_RUN);
}

static void kill_process(void *thing)
{
    const struct process *process = thing;

    if (process->pid == 0)
        return;
    kill(-process->pid, SIGKILL);
    kill(process->pid, SIGKILL);
    waitpid(process->pid, NULL, 0);
    janitor_forget(process->pid);
}

struct process *process_start(struct launch launch)
{
    struct process *process = test_memory(sizeof *process);
    const char *files = scratch_directory();

    process->command = launch.arguments[0];
    for (const char *const *argument = launch.arguments + 1; *argument; argument++)
        process->command = text_of("%s %s", process->command, *argument);
    process->out_path = text_of("%s/out", files);
    process->err_path = text_of("%s/err", files);
    file_write(process->out_path, "");
    file_write(process->err_path, "");
    if (!launch.directory && !launch.unprivileged)
        launch.directory = scratch_directory();

    process->pid = spawn_child(launch, process->out_path, process->err_path, SIGKILL);
    return test_defer(kill_process, process);
}

bool process_running(struct process *process)
{
    struct rusage usage;
    int status = 0;

    if (process->pid == 0)
        return false;
    if (wait4(process->pid, &status, WNOHANG, &usage) != process->pid)
        return true;

    janitor_forget(process->pid);
    process->pid = 0;
    process->status = WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
    process->peak_kilobytes = usage.ru_maxrss;
    process->out = file_read(process->out_path, NULL);
    process->err = file_read(process->err_path, NULL);
    if (strstr(process->err, "Sanitizer:") || strstr(process->err, ": runtime error: "))
        test_fail("%s\nmade a sanitizer report:\n%s", process->command, process->err);
    return false;
}

void process_signal(struct process *process, int signal)
{
    if (process_running(process))
        kill(process->pid, signal);
}

/* One turn of a wait for the process. If patience runs out, shows how far it got. */
static void wait_on(const struct process *process, int64_t deadline, const char *awaited)
{
    char *err = file_read(process->err_path, NULL);
    char *description = text_of("%s of: %s\n%s", awaited, process->command, err);

    test_wait(deadline, description);
    test_release(description);
    test_release(err);
}

void process_await(struct process *process, const char *text)
{
    const char *awaited = text_of("\"%s\" on the stderr", text);

    for (int64_t deadline = test_deadline(); process_running(process);) {
        char *err = file_read(process->err_path, NULL);
        bool found = strstr(err, text) != NULL;

        test_release(err);
        if (found)
            return;
        wait_on(process, deadline, awaited);
    }
    assert_contains(process->err, text);
}

struct process *process_wait(struct process *process)
{
    for (int64_t deadline = test_deadline(); process_running(process);)
        wait_on(process, deadline, "the end");
    return process;
}

struct process *process_expect(struct process *process, int status)
{
    if (process_wait(process)->status != status)
        test_fail("%s\nexited with %d, not %d:\n%s%s", process->command, process->status, status,
                  process->out, process->err);
    return process;
}

static void release_json(void *document)
{
    json_decref(document);
}

json_t *process_json(struct process *process)
{
    json_error_t error;
    json_t *document = json_loads(process_wait(process)->out, JSON_REJECT_DUPLICATES, &error);

    if (!document)
        test_fail("%s\nprinted no JSON document (%s):\n%s%s", process->command, error.text,
                  process->out, process->err);
    return test_defer(release_json, document);
}

static _Noreturn void fail_json(const json_t *document, const char *path, const char *expected)
{
    char *text = test_defer(free, json_dumps(document, JSON_ENCODE_ANY));

    test_fail("expected %s at \"%s\" in:\n%s", expected, path, text);
}

json_t *json_at(json_t *document, const char *path)
{
    json_t *value = document;

    for (char *rest = text_of("%s", path); value && rest;) {
        const char *step = strsep(&rest, ".");
        value = json_is_array(value) ? json_array_get(value, strtoul(step, NULL, 10))
                                     : json_object_get(value, step);
    }
    if (!value)
        fail_json(document, path, "a value");
    return value;
}

const char *json_text_at(json_t *document, const char *path)
{
    const json_t *value = json_at(document, path);

    if (!json_is_string(value))
        fail_json(document, path, "a string");
    return json_string_value(value);
}

int64_t json_integer_at(json_t *document, const char *path)
{
    const json_t *value = json_at(document, path);

    if (!json_is_integer(value))
        fail_json(document, path, "an integer");
    return json_integer_value(value);
}

double json_number_at(json_t *document, const char *path)
{
    const json_t *value = json_at(document, path);

    if (!json_is_number(value))
        fail_json(document, path, "a number");
    return json_number_value(value);
}
