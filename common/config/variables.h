/* Environment variables in values: ${NAME}, ${NAME:-DEFAULT}, and $${ for a plain ${. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

#define VARIABLES_CURE "to read the environment, put expand_variables = yes under [cluster], above this line"

bool variables_appear(struct bytes value);
/* Appends the value with its variables replaced. What a variable holds is not searched for more. */
bool variables_expand(struct bytes value, struct buffer *out, struct error *error);
