#include "collector/objects/s3/answer_private.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autoptr(S3Answer) answer = NULL;
	g_autoptr(Error) err = s3_answer_parse((struct span){ data, size }, &answer);
	for (unsigned i = 0; !err && i < answer->objects->len; i++)
		g_assert_true(*g_array_index(answer->objects, struct s3_listed, i).key);
	return 0;
}
