/* Runs a fuzz target once on each file named. */
#include "shared/files.h"
#include "shared/log.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
	if (LLVMFuzzerInitialize)
		LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++) {
		g_autoptr(GBytes) input = NULL;
		struct error *err = file_read(argv[i], SIZE_MAX, &input);
		if (err)
			return log_exit_status(err);
		LLVMFuzzerTestOneInput(g_bytes_get_data(input, NULL), g_bytes_get_size(input));
	}
	return 0;
}
