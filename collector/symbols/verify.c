#include <stdio.h>

#include "collector/symbols/stored_file.h"
#include "collector/symbols/symbols.h"

struct verification {
	Objects *objects;
	unsigned files, damaged;
};

static struct error *verify_row(void *context, const struct sql_value *row)
{
	struct verification *verification = context;
	struct stored_file file = { .size = row[1].integer, .digest = row[2].integer };
	g_strlcpy(file.object, row[0].text, sizeof(file.object));
	verification->files++;

	g_auto(ElfImage) image = { 0 };
	g_autoptr(Error) err = stored_file_open(verification->objects, &file, &image);
	if (!err || err->code != ERROR_DAMAGED)
		return g_steal_pointer(&err);
	printf("%s, the symbols of %s, is damaged: %s\n", file.object, row[3].text, err->message);
	verification->damaged++;
	return NULL;
}

struct error *symbols_verify(Catalog *catalog, Objects *objects)
{
	struct verification verification = { objects };
	g_autoptr(Transaction) transaction = NULL;
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(transaction_run(transaction,
			    "SELECT object, size, digest, module FROM symbol_files ORDER BY object",
			    SQL_NO_ARGS, verify_row, &verification));
	if (!verification.damaged)
		return NULL;
	return error_new(ERROR_DAMAGED, "%u of %u symbol files are damaged", verification.damaged,
			 verification.files);
}
