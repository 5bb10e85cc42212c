/* The web page's files, which the build puts into the program. */
#pragma once

#include "collector/http/request.h"

route_handler route_page, route_page_script, route_page_style, route_page_icon;

/* Whether it is one of those, which are no part of the API. */
bool page_owns(route_handler *handler);
