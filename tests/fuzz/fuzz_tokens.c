#include "collector/http/tokens.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(Tokens) tokens = NULL;
	g_autoptr(Error) err = tokens_parse((struct span){ data, size }, &tokens);
	if (!err)
		g_assert_true(!tokens_find(tokens, "") && !tokens_find(tokens, "read"));
	return 0;
}
