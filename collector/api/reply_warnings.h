/* Writes a query's warnings and loss into a reply: as JSON members, or as headers. */
#pragma once

#include "collector/http/request.h"
#include "collector/query/exec/query.h"

/* Adds "loss", and "warnings", "damaged" and "only_sums" if there are any. */
void reply_warnings_add_json(const struct query *query, json_t *answer);
json_t *reply_warnings_loss_json(const struct loss *loss);

/* Adds "warnings" and "only_sums" as far as retention gives cause. */
void reply_warnings_add_expiry_json(const Expiry *expiry, json_t *answer);

/* Adds Perfleet-Warning headers, for formats that have no field for warnings. Takes warnings. */
void reply_warnings_add_headers(Request *request, GPtrArray *warnings);

/* For an answer without a plan: warns if retention has removed data of the selection. */
struct error *reply_warnings_add_expiry(Request *request, Transaction *transaction,
					const struct selection *selection);
