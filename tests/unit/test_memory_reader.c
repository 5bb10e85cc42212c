/* Reading a process that has holes in its memory, that is gone, or that never answers. */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "agent/runtimes/memory_reader.h"
#include "tests/unit/unit.h"

struct request {
	const void *address;
	size_t size;
	bool returned, read;
	char bytes[16];
};

static void read_request(void *context, struct memory *memory)
{
	struct request *request = context;
	request->read =
		memory_read(memory, (uintptr_t)request->address, request->bytes, request->size);
	request->returned = true;
}

static char *map_pages(size_t count)
{
	char *pages = mmap(NULL, count * getpagesize(), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(pages != MAP_FAILED);
	return pages;
}

static void test_reads_are_whole_and_fresh(void **state)
{
	g_autoptr(MemoryReader) reader = memory_reader_new();
	char *border = map_pages(2) + getpagesize();
	for (int letter = 'a'; letter <= 'b'; letter++) {
		struct request request = { memset(border - 2, letter, 4), 4 };
		memory_reader_run(reader, getpid(), read_request, &request);
		assert_true(request.read);
		assert_memory_equal(request.bytes, border - 2, 4);
	}
	mprotect(border, getpagesize(), PROT_NONE);
	struct request request = { border - 2, 4 };
	assert_int_equal(memory_reader_run(reader, getpid(), read_request, &request).errnum, 0);
	assert_false(request.read);
	assert_int_equal(memory_reader_run(reader, INT32_MAX, read_request, &request).errnum,
			 ESRCH);
}

static void read_around_a_change(void *context, struct memory *memory)
{
	uint8_t *bytes = context;
	bytes[1] = memory_u8(memory, (uintptr_t)bytes);
	bytes[0]++;
	memory_refresh(memory);
	bytes[2] = memory_u8(memory, (uintptr_t)bytes);
}

static void test_a_job_sees_a_change_after_a_refresh(void **state)
{
	g_autoptr(MemoryReader) reader = memory_reader_new();
	uint8_t bytes[3] = { 7 };
	memory_reader_run(reader, getpid(), read_around_a_change, bytes);
	assert_memory_equal(bytes, "\10\7\10", 3);
}

static void read_again_too_late(void *context, struct memory *memory)
{
	read_request(context, memory);
	g_usleep(G_USEC_PER_SEC * 11 / 10);
	read_request(context, memory);
}

static void test_a_page_that_was_read_fails_too_once_time_is_up(void **state)
{
	g_autoptr(MemoryReader) reader = memory_reader_new();
	struct request request = { "text", 5 };
	memory_reader_run(reader, getpid(), read_again_too_late, &request);
	assert_false(request.read);
}

static void test_a_read_that_hangs_is_left_behind(void **state)
{
	int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
	if (faults < 0) {
		print_message("needs root, and a kernel with userfaultfd\n");
		skip();
	}
	char *page = map_pages(1);
	struct uffdio_register range = { { (uintptr_t)page, getpagesize() },
					 UFFDIO_REGISTER_MODE_MISSING };
	assert_int_equal(ioctl(faults, UFFDIO_API, &(struct uffdio_api){ UFFD_API }), 0);
	assert_int_equal(ioctl(faults, UFFDIO_REGISTER, &range), 0);

	g_autoptr(MemoryReader) reader = memory_reader_new();
	struct request hanging = { page, 1 }, next = { "next", 5 };
	assert_true(memory_reader_run(reader, getpid(), read_request, &hanging).abandoned);
	close(faults); /* lets that read go on */
	assert_false(memory_reader_run(reader, getpid(), read_request, &next).abandoned);
	assert_string_equal(next.bytes, "next");
	g_usleep(G_USEC_PER_SEC / 10);
	assert_false(hanging.returned);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_reads_are_whole_and_fresh),
		cmocka_unit_test(test_a_job_sees_a_change_after_a_refresh),
		cmocka_unit_test(test_a_page_that_was_read_fails_too_once_time_is_up),
		cmocka_unit_test(test_a_read_that_hangs_is_left_behind),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
