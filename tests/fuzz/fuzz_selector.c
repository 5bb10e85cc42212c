/* The input is a selector, and after a line break the text that is tested against it. */
#include "collector/query/selection.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	char *subject = text + strcspn(text, "\n");
	if (*subject)
		*subject++ = '\0';

	g_autoptr(Selection) selection = selection_new();
	g_autoptr(Error) err = selection_add_match(selection, text);
	if (err) {
		g_assert_true(err->code == ERROR_USAGE || err->code == ERROR_LIMIT);
		return 0;
	}
	g_ptr_array_add(selection->hosts, g_strdup(subject));
	g_assert_true(glob_matches(subject, subject));
	selection_takes_stream(selection, &(struct stream_fields){ subject, subject });
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		g_assert_true(selection_takes(selection, key, subject) ||
			      selection_uses(selection, key));
	return 0;
}
