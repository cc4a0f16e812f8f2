/* The target's disk fills up. Its database lives on a small tmpfs, which takes root to mount. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "tests/support/stages/timing_stage.h"

static const char big_notes[] =
    "CREATE TABLE notes (id int PRIMARY KEY, owner int NOT NULL, body char(1500) DEFAULT '');"
    "INSERT INTO notes SELECT n, n FROM generate_series(1, 16000) AS n;";

static void unmount(void *path)
{
    umount2(path, MNT_DETACH);
}

/* The mount is this process's own, so it goes however the process ends. */
static const char *shard_on_small_disk(struct testbed *bed, const char *shard)
{
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        test_skip("this user may not mount a file system");

    struct server *server = server_new(NULL, "autovacuum = off");
    char *disk = text_of("%s/disk", server->directory);
    struct stat owner;

    assert_int_equal(stat(server->directory, &owner), 0);
    assert_int_equal(mkdir(disk, 0700), 0);
    if (mount("tmpfs", disk, "tmpfs", 0, text_of("size=18m,uid=%u", owner.st_uid)) != 0)
        test_skip("this user may not mount a file system");
    test_defer(unmount, disk);
    run_sql(server_connect(server), "CREATE TABLESPACE small LOCATION '%s'", disk);
    testbed_use(bed, shard, database_new_with(server, "TABLESPACE small"));
    return disk;
}

static int64_t free_bytes(const char *disk)
{
    struct statvfs state;

    assert_int_equal(statvfs(disk, &state), 0);
    return (int64_t)(state.f_bavail * state.f_bsize);
}

static void fill_up(const char *disk)
{
    static const char block[4096];
    const int file = open(text_of("%s/filler", disk), O_WRONLY | O_CREAT | O_APPEND, 0600);

    while (write(file, block, sizeof block) > 0)
        continue;
    close(file);
    assert_int_equal(free_bytes(disk), 0);
}

static void abort_gives_back_the_disk_that_the_copy_has_filled(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *disk = shard_on_small_disk(bed, "b");
    const struct split split = split_begin(bed, big_notes, "copy");
    const char *notes = moving_notes(&split, split.a), *said = mover_fails(split.mover);

    assert_contains(said, "cannot copy public.notes");
    assert_contains(said, "No space left");
    fill_up(disk);
    assert_contains(shardctl_fails(bed, "resume")->err, "No space left");

    shardctl_ok(bed, "abort");
    assert_at_rest(bed);
    assert_string_equal(moving_notes(&split, split.a), notes);
    assert_int_equal(query_integer(as_superuser(split.b), "SELECT pg_relation_size('notes')"), 0);
}

static void abort_works_on_a_serving_shard_whose_disk_something_else_has_filled(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();
    const char *disk = shard_on_small_disk(bed, "b");

    mover_finish(split_begin(bed, plain_notes, "copy").mover);
    const char *before = testbed_checksum(bed, "notes");
    struct mover *mover = mover_start(bed, LIST("remove", "a"), "cut-over");

    mover_kill(mover);
    fill_up(disk);
    shardctl_ok(bed, "abort");
    assert_at_rest(bed);
    assert_string_equal(testbed_checksum(bed, "notes"), before);
}

static void abort_works_after_a_reference_table_has_filled_the_disk(void **state)
{
    (void)state;
    struct testbed *bed = testbed_new();

    shard_on_small_disk(bed, "b");
    testbed_found(bed, text_of("%s CREATE TABLE users (k int PRIMARY KEY)", big_notes));
    shardctl_ok(bed, "table", "add", "users", "--key", "k");
    shardctl_ok(bed, "table", "add", "notes", "--reference");
    const char *said = shardctl_fails(bed, "add", "b", testbed_dsn(bed, "b"))->err;

    assert_contains(said, "No space left");
    shardctl_ok(bed, "abort");
    assert_at_rest(bed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(abort_gives_back_the_disk_that_the_copy_has_filled),
        TEST(abort_works_on_a_serving_shard_whose_disk_something_else_has_filled),
        TEST(abort_works_after_a_reference_table_has_filled_the_disk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
