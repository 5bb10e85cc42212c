/* Binaries that are held open in case they are sampled after they are deleted. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <elf.h>
#include <sys/resource.h>

#include "agent/symbols/open_binaries.h"
#include "shared/files.h"

/* Writes a program that differs from all others, lets it be mapped, and deletes it. */
static struct module_id run_and_delete(OpenBinaries *open_binaries, unsigned number)
{
	Elf64_Ehdr header = { .e_ident = { ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB,
					   EV_CURRENT },
			      .e_type = ET_EXEC,
			      .e_version = EV_CURRENT,
			      .e_entry = number };
	g_autofree char *path = NULL;
	g_auto(Fd) fd = g_file_open_tmp(NULL, &path, NULL);
	assert_int_equal(write(fd, &header, sizeof(header)), sizeof(header));
	assert_int_equal(fchmod(fd, 0755), 0);
	struct mmap_record mmap = { .pid = getpid(), .module = file_id_read(fd), .path = path };
	open_binaries_add(open_binaries, &mmap, false);
	assert_int_equal(unlink(path), 0);
	return mmap.module;
}

static void test_the_newest_binaries_are_held(void **state)
{
	enum {
		ROOM = 256,
		PROGRAMS = 300
	};
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = (rlim_t)16 * ROOM;
	if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
		skip();

	OpenBinaries *open_binaries = open_binaries_new(NULL);
	struct module_id modules[PROGRAMS];
	for (unsigned i = 0; i < PROGRAMS; i++)
		modules[i] = run_and_delete(open_binaries, i);
	for (unsigned i = 0; i < PROGRAMS; i++) {
		assert_false(open_binaries_missed(open_binaries, &modules[i]));
		g_auto(Fd) fd = open_binaries_take(open_binaries, &modules[i]).fd;
		assert_int_equal(fd >= 0, i >= PROGRAMS - ROOM);
	}

	struct mmap_record gone = { .module = modules[0], .path = "/no/such/program" };
	open_binaries_add(open_binaries, &gone, false);
	assert_true(open_binaries_missed(open_binaries, &gone.module));
	open_binaries_free(open_binaries);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_the_newest_binaries_are_held),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
