/* Checks the catalog, and the checksums of all samples and symbol files. */
#include "collector/commands.h"
#include "collector/store/data_directory.h"
#include "collector/store/store.h"
#include "collector/symbols/symbols.h"

struct error *command_verify(const CollectorSettings *settings)
{
	g_autoptr(DataDirectory) data = NULL;
	TRY(data_directory_open(settings->data, DATA_EXCLUSIVE, &settings->remote, &data));
	TRY(catalog_verify(data->catalog));
	/* The second check runs whatever the first finds, so that all damage is listed. */
	g_autoptr(Error) samples = store_verify(data->catalog, data->objects);
	g_autoptr(Error) symbols = symbols_verify(data->catalog, data->objects);
	if (samples || symbols)
		return samples ? g_steal_pointer(&samples) : g_steal_pointer(&symbols);
	printf("%s: no damage found\n", settings->data);
	return NULL;
}
