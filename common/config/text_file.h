/* Reads a whole file, and undoes what editors and other systems do to text. */
#pragma once

#include "common/base/buffer.h"
#include "common/base/error.h"

/* Appends the contents of a regular file of at most `limit` bytes. */
bool text_file_read(const char *path, size_t limit, struct buffer *out, struct error *error);

/* Appends the text as UTF-8 without a BOM, each line ended by one "\n". It may be UTF-16 with a BOM, and end
 * its lines with LF, CRLF or CR. False without memory. */
MUST_CHECK bool text_normalise(struct bytes text, struct buffer *out);

/* Takes the next line off normalised text, without its end. */
struct bytes text_next_line(struct bytes *rest);
/* Without the spaces, visible or not, at either end. */
struct bytes text_trim(struct bytes text);
/* The length of the space that the text starts with, or 0. Pasted text brings no-break and zero-width ones.
 */
size_t text_space_len(struct bytes text);
