/* Compiles with PHP's headers, and exits with 0 if the agent's layouts agree with them. */
#include <php.h>

#include <Zend/zend_generators.h>

#include "agent/runtimes/php/layout.h"

#define SAME(ours, theirs)                                                                         \
	((ours) == (theirs) || (printf("%s is %zu\n", #theirs, (size_t)(theirs)), 0))
#define AT(ours, type, field) SAME(ours, offsetof(type, field))
#define IN_FRAME(ours, field) AT(offsetof(struct php_frame, ours), zend_execute_data, field)

static int frames_agree(const struct php_layout *layout)
{
	return AT(layout->current_frame, zend_executor_globals, current_execute_data) &
	       AT(PHP_JUMP_BUFFER, zend_executor_globals, bailout) & IN_FRAME(opcode, opline) &
	       IN_FRAME(function, func) & IN_FRAME(object, This.value.obj) &
	       IN_FRAME(flags, This.u1.type_info) & IN_FRAME(caller, prev_execute_data) &
	       SAME(PHP_CALLED_FROM_C, ZEND_CALL_TOP) &
	       AT(layout->placeholder, zend_generator, execute_fake) &
	       AT(PHP_GENERATOR_FRAME, zend_generator, execute_data) &
	       AT(PHP_GENERATOR_DELEGATE, zend_generator, node.parent);
}

static int functions_agree(const struct php_layout *layout)
{
	return AT(PHP_FUNCTION_FLAGS, zend_op_array, fn_flags) &
	       AT(PHP_FUNCTION_NAME, zend_op_array, function_name) &
	       AT(PHP_FUNCTION_CLASS, zend_op_array, scope) &
	       AT(layout->opcode_count, zend_op_array, last) &
	       AT(layout->opcodes, zend_op_array, opcodes) &
	       AT(layout->file, zend_op_array, filename) &
	       AT(layout->file - PHP_REFCOUNT_BEFORE_FILE, zend_op_array, refcount) &
	       AT(layout->file + PHP_FIRST_LINE_AFTER_FILE, zend_op_array, line_start) &
	       SAME(PHP_INTERNAL_FUNCTION, ZEND_INTERNAL_FUNCTION) &
	       SAME(PHP_USER_FUNCTION, ZEND_USER_FUNCTION) &
	       SAME(PHP_TRAMPOLINE, ZEND_ACC_CALL_VIA_TRAMPOLINE) &
	       SAME(PHP_OPCODE_SIZE, sizeof(zend_op)) & AT(PHP_OPCODE_LINE, zend_op, lineno);
}

static int names_agree(void)
{
	const char text[] = "Größe\\計算 and more";
	__u64 hash = PHP_HASH_START;
	for (const char *at = text; *at; at++)
		hash = php_hash_byte(hash, *at);
	return AT(PHP_CLASS_NAME, zend_class_entry, name) &
	       AT(offsetof(struct php_string, hash), zend_string, h) &
	       AT(offsetof(struct php_string, length), zend_string, len) &
	       AT(sizeof(struct php_string), zend_string, val) &
	       AT(offsetof(struct php_string, flags), zend_string, gc.u.type_info) &
	       SAME(PHP_PERMANENT, IS_STRING | (IS_STR_INTERNED | IS_STR_PERMANENT)
						       << GC_FLAGS_SHIFT) &
	       SAME(hash | PHP_HASH_MARK, zend_inline_hash_func(text, strlen(text)));
}

int main(void)
{
	const struct php_layout *layout = php_layout_of(PHP_VERSION);
	return !(layout && frames_agree(layout) & functions_agree(layout) & names_agree());
}
