/* Lets any handler order and cancel bursts for the client of its request. */
#pragma once

#include "collector/api/service.h"
#include "collector/bursts/bursts.h"

/* For bursts_order() and the like, with service->bursts. It borrows from the request. */
struct burst_caller burst_caller_of(Request *request);
