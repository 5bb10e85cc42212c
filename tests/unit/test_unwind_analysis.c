/*
 * The rules that the analysis derives from the instructions of real libraries, against the CFI that
 * their compilers wrote. With files as arguments, it lists the instructions at which they differ.
 */
#include <fcntl.h>
#include <inttypes.h>

#include "agent/unwind/cfi_index.h"
#include "agent/unwind/code_analysis.h"
#include "agent/unwind/instruction.h"
#include "shared/files.h"
#include "tests/unit/unit.h"

struct agreement {
	size_t right, wrong, open;
	bool prints;
};

static bool is_plain(const struct rule *rule, const struct architecture *architecture)
{
	return rule->kind == RULE_CALL && rule->cfa.kind == REG_RULE_REGISTER &&
	       (rule->cfa.reg == architecture->sp || rule->cfa.reg == architecture->fp) &&
	       !rule_is_outermost(rule);
}

/*
 * Either may go by sp where the other goes by fp: then the slot of fp must agree. CFI may state a
 * save late, and keep it after the epilogue, so only slots that both know are compared.
 */
static bool agree(const struct rule *ours, const struct rule *theirs,
		  const struct architecture *architecture)
{
	for (unsigned saved = SAVED_RETURN; saved <= SAVED_FP; saved++) {
		struct reg_rule a = ours->saved[saved], b = theirs->saved[saved];
		if (a.kind == REG_RULE_OFFSET && b.kind == REG_RULE_OFFSET && a.offset != b.offset)
			return false;
		bool is_live =
			theirs->cfa.reg == architecture->fp || -b.offset < theirs->cfa.offset;
		if (a.kind != REG_RULE_OFFSET && b.kind == REG_RULE_OFFSET && is_live &&
		    -b.offset <= ours->cfa.offset - architecture->word_size)
			return false;
	}
	if (ours->cfa.reg == theirs->cfa.reg)
		return ours->cfa.offset == theirs->cfa.offset;
	return ours->cfa.reg == architecture->fp && theirs->saved[SAVED_FP].kind == REG_RULE_OFFSET;
}

static void compare_page(const struct code *page, const Table *derived, const Table *stated,
			 struct agreement *agreement)
{
	for (uint32_t at = page->offset, size; at < code_end(page); at += size) {
		struct instruction instruction = instruction_decode(page, at);
		struct rule ours = table_rule(derived, table_search(derived, at)->rule);
		struct rule theirs = table_rule(stated, table_search(stated, at)->rule);
		size = instruction.size;
		if (!is_plain(&theirs, page->architecture) || instruction_is_padding(&instruction))
			continue;
		bool open = ours.kind == RULE_NONE;
		bool right = ours.kind == RULE_FRAME_POINTER
				     ? theirs.saved[SAVED_FP].kind == REG_RULE_OFFSET
				     : agree(&ours, &theirs, page->architecture);
		*(open ? &agreement->open : (right ? &agreement->right : &agreement->wrong)) += 1;
		if (agreement->prints && (open || !right))
			printf("%" PRIx64 " %s: kind %u r%u%+d fp%+d for r%u%+d fp%+d\n",
			       page->address + at - page->offset, open ? "open" : "wrong",
			       ours.kind, ours.cfa.reg, ours.cfa.offset,
			       ours.saved[SAVED_FP].offset, theirs.cfa.reg, theirs.cfa.offset,
			       theirs.saved[SAVED_FP].offset);
	}
}

static void compare_segment(const struct code_file *file, const CfiIndex *index,
			    const struct code *all, struct agreement *agreement)
{
	for (uint32_t number = all->offset >> TABLE_PAGE_BITS;
	     number << TABLE_PAGE_BITS < code_end(all); number++) {
		int64_t start = number << TABLE_PAGE_BITS, end = start + TABLE_PAGE_SIZE;
		struct code page = code_between(all, start, end);
		TableBuilder *stating = table_builder_new(number),
			     *deriving = table_builder_new(number);
		cfi_index_add_rows(index, file, &page, stating);
		code_analysis_add_rows(
			&(struct analysed_code){
				code_between(all, start - ANALYSED_BEFORE, end + ANALYSED_AFTER),
				.process_entry = -1 },
			deriving, &(size_t){ 0 });
		g_autoptr(Table) stated = table_builder_finish(stating);
		g_autoptr(Table) derived = table_builder_finish(deriving);
		compare_page(&page, derived, stated, agreement);
	}
}

static struct agreement compare_file(const char *path, bool prints)
{
	struct agreement agreement = { .prints = prints };
	g_auto(Fd) fd = open(path, O_RDONLY | O_CLOEXEC);
	g_autoptr(Elf) x86 = code_file_open_elf(fd, &architecture_x86_64);
	g_autoptr(Elf) arm = code_file_open_elf(fd, &architecture_arm64);
	if (!x86 && !arm)
		return agreement;
	struct code_file file = code_file_describe(
		x86 ?: arm, fd, x86 ? &architecture_x86_64 : &architecture_arm64);
	CfiIndex *index = cfi_index_of_eh_frame(&file, x86 ?: arm, &(size_t){ 0 });
	g_auto(FileWindow) window = { &file };
	for (unsigned i = 0; i < file.segment_count; i++) {
		const struct load_segment *segment = &file.segments[i];
		if (segment->executable)
			compare_segment(&file, index,
					&(struct code){ &file.architecture,
							file_window_read(&window, segment->address,
									 segment->size),
							segment->offset, segment->address },
					&agreement);
	}
	cfi_index_free(index);
	printf("%s: %zu right, %zu wrong, %zu without a rule\n", path, agreement.right,
	       agreement.wrong, agreement.open);
	return agreement;
}

static void check_library(const char *path)
{
	struct agreement agreement = compare_file(path, false);
	if (!agreement.right && !g_file_test(path, G_FILE_TEST_EXISTS))
		skip();
	assert_true(agreement.right > 100000);
	/* Most of these lie in cold parts of functions, on the way to abort(). */
	assert_true(agreement.wrong < agreement.right / 250);
	assert_true(agreement.open < agreement.right / 50);
}

static void test_x86_64_libc(void **state)
{
	check_library("/lib/x86_64-linux-gnu/libc.so.6");
}

static void test_x86_64_glib(void **state)
{
	check_library("/usr/lib/x86_64-linux-gnu/libglib-2.0.so.0");
}

static void test_arm64_libc(void **state)
{
	check_library("/usr/aarch64-linux-gnu/lib/libc.so.6");
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		compare_file(argv[i], true);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_x86_64_libc),
		cmocka_unit_test(test_x86_64_glib),
		cmocka_unit_test(test_arm64_libc),
	};
	return argc > 1 ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
