/* The layouts of each version of PHP. */
#pragma once

#include "agent/runtimes/php/config.h"

/* For a version such as "8.2.7". NULL if it is unknown. */
const struct php_layout *php_layout_of(const char *version);
