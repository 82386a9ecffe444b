#include "dagent/http2/huffman.h"

enum { CODE_BITS_MAX = 30 };

/* The code of RFC 7541, appendix B, is canonical, so the number of codes of each length is enough to tell
 * where one ends. */
static const uint8_t codes_of_length[CODE_BITS_MAX + 1] = {
    [5] = 10, 26, 32, 6, 0, 5, 3, 2, 6, 2, 3, 0, 0, 0, 3, 8, 13, 26, 29, 12, 4, 15, 19, 29, 0, 4,
};

static unsigned bit_at(struct bytes string, size_t bit) {
    return string.at[bit / 8] >> (7 - bit % 8) & 1;
}

static size_t bits_left(const struct huffman_splitter *splitter) {
    return splitter->string.len * 8 - splitter->bit;
}

/* 0 if the string ends first. */
static size_t next_code_length(const struct huffman_splitter *splitter) {
    uint32_t rank = 0; /* among the codes and the prefixes of this length */
    for (size_t len = 1; len <= MIN(bits_left(splitter), CODE_BITS_MAX); len++) {
        rank = rank * 2 + bit_at(splitter->string, splitter->bit + len - 1);
        if (rank < codes_of_length[len])
            return len;
        rank -= codes_of_length[len];
    }
    return 0;
}

bool huffman_split_done(const struct huffman_splitter *splitter) {
    if (bits_left(splitter) >= 8)
        return false;
    unsigned padding = (1U << bits_left(splitter)) - 1;
    return padding == 0 || (splitter->string.at[splitter->string.len - 1] & padding) == padding;
}

size_t huffman_split(struct huffman_splitter *splitter, uint8_t *piece, size_t size) {
    size_t bits = 0;
    memset(piece, 0xff, size);
    for (size_t len; (len = next_code_length(splitter)) > 0 && bits + len <= size * 8;)
        for (; len > 0; len--, bits++)
            piece[bits / 8] ^= (uint8_t)(!bit_at(splitter->string, splitter->bit++) << (7 - bits % 8));
    return (bits + 7) / 8;
}
