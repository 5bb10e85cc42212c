#pragma once

#include "collector/http/request.h"

/* GET hosts: who has sent chunks, when last, and how many are missing. From the catalog alone. */
route_handler route_hosts;
