/* Run-time checks of our own invariants. Never use one for input: bad input is not a bug. */
#pragma once

#include "common/base/util.h"

/* With this variable in the environment, a failed check aborts the process. All tests set it. */
#define CHECK_ABORT_VARIABLE "CSSL_ABORT_ON_BUG"

/* Yields whether the condition holds. If it does not, the failure is logged and counted, and the caller ends
 * the one connection concerned:  if (!CHECK(flow->link)) flow_cut(flow, "a bug"); */
#define CHECK(condition) (__builtin_expect(!!(condition), 1) || check_failed(#condition, __FILE__, __LINE__))

/* Returns false. */
bool check_failed(const char *condition, const char *file, int line);
