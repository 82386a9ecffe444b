/* A temporary folder of configs, certificates and keys. */
#pragma once

#include "common/config/config.h"

/* cmocka fixtures: they make a new folder the current one, and remove it. */
int site_files_enter(void **state);
int site_files_leave(void **state);

/* Makes the folders on the way, too. */
void site_files_write(const char *path, struct bytes content);

/* Appends PEM by a recipe of letters; any other character stands for itself.
 *   R, I     the root and the intermediate
 *   A, B, W  leaves under I for A.test, b.test and *.W.test;  O  an older one for a.test;  X  an expired one
 *   S        a self-signed one as `openssl req -x509` makes it, with only the common name s.test
 *   a, b, w, o, x, s, r  their keys as PKCS#8
 *   t        a's key in the traditional form; e and l  encrypted with "open sesame", as PKCS#8 and in that
 * form P        EC PARAMETERS Text between braces is copied as it is. */
void site_files_compose(struct buffer *out, const char *recipe);
void site_files_write_recipe(const char *path, const char *recipe);
