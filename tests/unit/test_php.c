/* PHP's names when their memory cannot be trusted, and the pairing of its frames. */
#include "agent/runtimes/php/anchors.h"
#include "agent/runtimes/php/layout.h"
#include "agent/runtimes/php/names.h"
#include "tests/fuzz/input_memory.h"
#include "tests/unit/unit.h"

enum {
	NAME = 64,
	PATH = 128,
	MEMORY_SIZE = 192,
};

static void make_string(uint8_t *at, const char *text, uint32_t flags)
{
	struct php_string string = { 1, flags, PHP_HASH_START, strlen(text) };
	for (const char *byte = text; *byte; byte++)
		string.hash = php_hash_byte(string.hash, *byte) | PHP_HASH_MARK;
	stpcpy(mempcpy(at, &string, sizeof(string)), text);
}

/* Of a frame whose texts the BPF program could not hash. */
static void assert_named(struct span memory, const char *expected)
{
	struct input_memory process = { { read_input }, memory };
	const struct managed_frame frame = { 0, NAME | PHP_TEXT_UNREAD, 0, PATH | PHP_TEXT_UNREAD };
	g_autoptr(GHashTable) copies = php_copies_new();
	size_t size;
	g_autofree struct php_names *names =
		php_names_read(php_layout_of("8.2.0"), copies, &process.memory, &frame, &size);
	g_autoptr(GString) scratch = g_string_new(NULL);
	struct source_frame place = { "nothing" };
	if (names)
		assert_true(php_names_locate(names, &process.memory, &frame, scratch, &place));
	g_autofree char *found = g_strjoin(" in ", place.function, place.file, NULL);
	assert_string_equal(found, expected);
}

static void test_a_text_without_a_digest_must_be_permanent(void **state)
{
	uint8_t bytes[MEMORY_SIZE] = { 0 };
	struct span memory = { bytes, sizeof(bytes) };
	make_string(bytes + NAME, "total", PHP_PERMANENT);
	make_string(bytes + PATH, "/a.php", PHP_PERMANENT);
	assert_named(memory, "total in /a.php");
	assert_named((struct span){ bytes, PATH }, "nothing");
	make_string(bytes + PATH, "a key of an array", 0);
	assert_named(memory, "total");
	make_string(bytes + PATH, "a key that was freed", 0x7f56);
	assert_named(memory, "total");
	make_string(bytes + PATH, "/a.php", PHP_PERMANENT);
	bytes[PATH + sizeof(struct php_string)]++;
	assert_named(memory, "total");
	make_string(bytes + NAME, "another key", 0);
	assert_named(memory, "nothing");
}

/* With a search for each of them, this would not end. */
static void test_callbacks_without_a_caller_share_one_search(void **state)
{
	const size_t count = 500000;
	static const struct php_build build = { .interpreter = { 100, 10 }, .globals = 200 };
	g_autofree struct native_frame *native = g_new0(struct native_frame, count);
	g_autofree struct managed_frame *managed = g_new0(struct managed_frame, count);
	for (size_t i = 0; i < count; i++)
		managed[i].flags = MANAGED_ENTRY | MANAGED_CALLS_NATIVE;
	native[count - 1] = (struct native_frame){ 105, 4096 };
	managed[count - 1].flags = MANAGED_ENTRY;
	php_set_anchors(&build, 0, false,
			&(struct sampled_frames){ native, count, true, managed, count });
	assert_int_equal(managed[count - 2].anchor, 0);
	assert_int_equal(managed[count - 1].anchor, 4096);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_text_without_a_digest_must_be_permanent),
		cmocka_unit_test(test_callbacks_without_a_caller_share_one_search),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
