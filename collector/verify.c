#include "collector/commands.h"
#include "collector/store/data_directory.h"
#include "collector/store/store.h"

struct error *collector_verify(const CollectorSettings *settings)
{
	g_autoptr(DataDirectory) data = NULL;
	TRY(data_directory_open(settings->data, DATA_EXCLUSIVE, &data));
	TRY(catalog_verify(data->catalog));
	TRY(store_verify(data->catalog, data->objects));
	printf("%s: no damage found\n", settings->data);
	return NULL;
}
