#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "shared/files.h"
#include "tests/unit/unit.h"

static const struct span parts[] = { { (const uint8_t *)"one ", 4 },
				     { (const uint8_t *)"two", 3 } };

static void assert_content(const char *path, const char *expected)
{
	g_autoptr(GBytes) content = NULL;
	assert_null(file_read(path, strlen(expected), &content));
	assert_string_equal(g_bytes_get_data(content, NULL), expected);
}

static mode_t permissions(const char *path)
{
	struct stat status;
	assert_int_equal(stat(path, &status), 0);
	return status.st_mode & 0777;
}

static void directories_and_files_are_private(void **state)
{
	assert_null(directory_create("a/./b//c/"));
	assert_null(directory_create("a/b/c"));
	assert_null(file_write_durably("a/b/c/file", parts, 2));
	assert_int_equal(permissions("a"), 0700);
	assert_int_equal(permissions("a/b/c"), 0700);
	assert_int_equal(permissions("a/b/c/file"), 0600);
	assert_content("a/b/c/file", "one two");

	g_autoptr(Error) err = directory_create("a/b/c/file");
	assert_int_equal(err->errnum, ENOTDIR);
	assert_fails(directory_create(""), ERROR_USAGE, "");
}

static void a_failed_write_leaves_the_old_file_alone(void **state)
{
	assert_null(file_write_durably("file", parts, 1));
	struct rlimit limit;
	getrlimit(RLIMIT_FSIZE, &limit);
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 5, limit.rlim_max });
	g_autoptr(Error) err = file_write_durably("file", parts, 2);
	setrlimit(RLIMIT_FSIZE, &limit);

	assert_int_equal(err->errnum, EFBIG);
	assert_content("file", "one ");
	g_autoptr(GDir) directory = g_dir_open(".", 0, NULL);
	assert_string_equal(g_dir_read_name(directory), "file");
	assert_null(g_dir_read_name(directory));
}

static void a_directory_has_one_holder(void **state)
{
	int first;
	g_auto(Fd) second = -1;
	assert_null(directory_lock(".", &first));
	assert_fails(directory_lock(".", &second), ERROR_CONFLICT, "");
	close(first);
	assert_null(directory_lock(".", &second));
}

static void reads_are_bounded_and_complete(void **state)
{
	assert_null(file_write_durably("file", parts, 2));
	g_autoptr(GBytes) content = NULL;
	assert_fails(file_read("file", 6, &content), ERROR_LIMIT, "");
	assert_fails(file_read("/dev/zero", 100000, &content), ERROR_LIMIT, "");
	assert_fails(file_read("absent", 6, &content), ERROR_NOT_FOUND, "");
	assert_content("/proc/self/comm", "test_files\n");

	g_auto(Fd) fd = open("file", O_RDONLY);
	char word[4] = "";
	assert_null(fd_read_at(fd, 4, word, 3, "file"));
	assert_string_equal(word, "two");
	assert_fails(fd_read_at(fd, 5, word, 3, "file"), ERROR_INVALID, "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(directories_and_files_are_private),
		IN_DIRECTORY(a_failed_write_leaves_the_old_file_alone),
		IN_DIRECTORY(a_directory_has_one_holder),
		IN_DIRECTORY(reads_are_bounded_and_complete),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
