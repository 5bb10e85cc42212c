/* Tells whether a selection reaches into times from which retention has removed samples. */
#pragma once

#include "collector/query/selection.h"
#include "collector/store/catalog.h"

/* *warning is a sentence for the caller to free, or stays NULL. */
struct error *expiry_describe(Transaction *transaction, const struct selection *selection,
			      char **warning);
