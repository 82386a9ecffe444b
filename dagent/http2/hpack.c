#include "dagent/http2/hpack.h"

#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#include "common/base/varint.h"
#include "dagent/http2/huffman.h"

enum {
    STATIC_ENTRIES = 61,
    DICTIONARY_MAX = HPACK_TABLE_SIZE + 8, /* an entry's 32 bytes of overhead cover its prefixes */
    INFLATER_STRING_MAX = 64 * 1024,       /* nghttp2 refuses a longer string, whatever our limit is */
    PIECE_MAX = 0x7f - 1,                  /* the longest string whose length takes one byte */
    ENCODE_BATCH = 64,
    /* The first bits of each representation (RFC 7541, 6), and of a string. */
    INDEXED = 0x80,
    LITERAL_INDEXED = 0x40,
    TABLE_SIZE_UPDATE = 0x20,
    HUFFMAN = 0x80,
};

struct decoding {
    nghttp2_hd_inflater *inflater;
    struct header_list *list;
    size_t limit;
    const struct bytes *value; /* if set, it replaces the value of the next field */
};

static void put_integer(struct writer *out, uint8_t pattern, uint8_t mask, size_t value) { /* RFC 7541, 5.1 */
    put_u8(out, (uint8_t)(pattern | MIN(value, mask)));
    if (value >= mask)
        put_varint(out, value - mask);
}

static size_t take_integer(struct reader *in, uint8_t first, uint8_t mask) {
    return (first & mask) < mask ? first & mask : mask + take_varint(in, INT32_MAX);
}

static struct bytes take_string(struct reader *in, bool *is_huffman) {
    uint8_t first = take_u8(in);
    *is_huffman = first & HUFFMAN;
    return take_bytes(in, take_integer(in, first, 0x7f));
}

static void put_string(struct writer *out, struct bytes text) {
    put_integer(out, 0, 0x7f, text.len);
    put_bytes(out, text);
}

static enum http2_fault inflate(struct decoding *decoding, struct bytes in, bool ends_block) {
    static const uint8_t nothing[1];
    for (;;) {
        nghttp2_nv pair;
        int flags = 0;
        ssize_t used = nghttp2_hd_inflate_hd2(decoding->inflater, &pair, &flags, in.at ? in.at : nothing,
                                              in.len, ends_block);
        if (used < 0)
            return used == NGHTTP2_ERR_NOMEM ? H2_FAULT_NO_MEMORY : H2_FAULT_COMPRESSION;
        in = bytes_after(in, (size_t)used);
        if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
            break;
        struct header header = { bytes_of(pair.name, pair.namelen),
                                 decoding->value ? *decoding->value : bytes_of(pair.value, pair.valuelen),
                                 pair.flags & NGHTTP2_NV_FLAG_NO_INDEX };
        if (!header_list_add(decoding->list, header, decoding->limit))
            return H2_FAULT_NO_MEMORY;
        if (decoding->list->size > HPACK_OVERRUN_FACTOR * decoding->limit)
            return H2_FAULT_HEADER_BLOCK;
    }
    if (ends_block)
        nghttp2_hd_inflate_end_headers(decoding->inflater);
    return H2_FAULT_NONE;
}

/* Decodes a Huffman string of any length, as a series of fields that each hold a piece of it. */
static enum http2_fault decode_huffman(struct bytes string, struct buffer *text) {
    struct header_list pieces = { 0 };
    struct decoding decoding = { .list = &pieces, .limit = INT32_MAX / HPACK_OVERRUN_FACTOR };
    if (nghttp2_hd_inflate_new(&decoding.inflater) != 0)
        return H2_FAULT_NO_MEMORY;
    enum http2_fault fault = H2_FAULT_NONE;
    for (struct huffman_splitter splitter = { string, 0 }; !fault && !huffman_split_done(&splitter);) {
        uint8_t field[2 + PIECE_MAX] = { 1 }; /* not indexed, with the name of the first static entry */
        size_t len = huffman_split(&splitter, field + 2, PIECE_MAX);
        field[1] = (uint8_t)(HUFFMAN | len);
        fault = len > 0 ? inflate(&decoding, bytes_of(field, 2 + len), true) : H2_FAULT_COMPRESSION;
    }
    struct reader in = header_list_reader(&pieces);
    for (struct header piece; !fault && header_list_next(&in, &piece);)
        fault = buffer_append(text, piece.value) ? H2_FAULT_NONE : H2_FAULT_NO_MEMORY;
    header_list_free(&pieces);
    nghttp2_hd_inflate_del(decoding.inflater);
    return fault;
}

/* The inflater gets a placeholder that is too large for the table, so that the table changes as it would have
 * with the real value (RFC 7541, 4.4). */
static enum http2_fault inflate_long_value(struct decoding *decoding, struct bytes string, bool is_huffman) {
    uint8_t placeholder[VARINT_MAX + HPACK_TABLE_SIZE];
    struct writer out = writer_of(placeholder, sizeof placeholder);
    put_string(&out, bytes_first(string, HPACK_TABLE_SIZE));
    struct buffer text = { 0 };
    enum http2_fault fault = is_huffman ? decode_huffman(string, &text) : H2_FAULT_NONE;
    struct bytes value = is_huffman ? buffer_bytes(&text) : string;
    decoding->value = &value;
    if (!fault)
        fault = inflate(decoding, bytes_of(placeholder, out.len), false);
    decoding->value = NULL;
    buffer_free(&text);
    return fault;
}

/* Finds the values that are too long for the inflater, and gives it everything else. */
static enum http2_fault inflate_block(struct decoding *decoding, struct bytes block) {
    enum http2_fault fault = H2_FAULT_NONE;
    for (struct reader in = reader_of(block); !fault && in.rest.len > INFLATER_STRING_MAX && !in.overrun;) {
        uint8_t first = take_u8(&in);
        bool is_literal = !(first & INDEXED) && (first & 0xe0) != TABLE_SIZE_UPDATE, is_huffman;
        uint8_t mask = first & INDEXED ? 0x7f : first & LITERAL_INDEXED ? 0x3f : is_literal ? 0x0f : 0x1f;
        size_t index = take_integer(&in, first, mask);
        if (!is_literal)
            continue;
        if (index == 0)
            take_string(&in, &is_huffman);
        struct bytes before = bytes_first(block, block.len - in.rest.len);
        struct bytes string = take_string(&in, &is_huffman);
        if (string.len <= INFLATER_STRING_MAX)
            continue;
        fault = inflate(decoding, before, false);
        if (!fault)
            fault = inflate_long_value(decoding, string, is_huffman);
        block = in.rest;
    }
    return fault ? fault : inflate(decoding, block, true);
}

static void drop_dictionary(struct hpack_decoder *decoder) {
    free(decoder->dictionary);
    decoder->dictionary = NULL;
    decoder->dictionary_len = 0;
}

static enum http2_fault make_inflater(struct hpack_decoder *decoder) {
    struct header_list discarded = { 0 };
    struct decoding decoding = { .list = &discarded, .limit = DICTIONARY_MAX };
    if (nghttp2_hd_inflate_new(&decoding.inflater) != 0)
        return H2_FAULT_NO_MEMORY;
    decoder->inflater = decoding.inflater;
    enum http2_fault fault = inflate(&decoding, bytes_of(decoder->dictionary, decoder->dictionary_len), true);
    header_list_free(&discarded);
    drop_dictionary(decoder);
    return fault;
}

enum http2_fault hpack_decode(struct hpack_decoder *decoder, struct bytes block, size_t limit,
                              struct header_list *list) {
    enum http2_fault fault = decoder->inflater ? H2_FAULT_NONE : make_inflater(decoder);
    struct decoding decoding = { .inflater = decoder->inflater, .list = list, .limit = limit };
    return fault ? fault : inflate_block(&decoding, block);
}

/* The table's size, then its entries, oldest first. */
static struct bytes write_dictionary(nghttp2_hd_inflater *inflater, uint8_t room[DICTIONARY_MAX]) {
    struct writer out = writer_of(room, DICTIONARY_MAX);
    put_integer(&out, TABLE_SIZE_UPDATE, 0x1f, nghttp2_hd_inflate_get_max_dynamic_table_size(inflater));
    for (size_t i = nghttp2_hd_inflate_get_num_table_entries(inflater); i > STATIC_ENTRIES; i--) {
        const nghttp2_nv *entry = nghttp2_hd_inflate_get_table_entry(inflater, i);
        put_u8(&out, LITERAL_INDEXED);
        put_string(&out, bytes_of(entry->name, entry->namelen));
        put_string(&out, bytes_of(entry->value, entry->valuelen));
    }
    return bytes_of(room, out.len);
}

static bool keep_dictionary(struct hpack_decoder *decoder, struct bytes dictionary) {
    uint8_t *copy = malloc(dictionary.len + 1);
    if (!copy)
        return false;
    bytes_copy(copy, dictionary);
    hpack_decoder_free(decoder);
    decoder->dictionary = copy;
    decoder->dictionary_len = dictionary.len;
    return true;
}

void hpack_decoder_shrink(struct hpack_decoder *decoder) {
    uint8_t room[DICTIONARY_MAX];
    if (decoder->inflater)
        keep_dictionary(decoder, write_dictionary(decoder->inflater, room));
}

void hpack_decoder_free(struct hpack_decoder *decoder) {
    if (decoder->inflater)
        nghttp2_hd_inflate_del(decoder->inflater);
    decoder->inflater = NULL;
    drop_dictionary(decoder);
}

void hpack_decoder_save(const struct hpack_decoder *decoder, struct writer *out) {
    uint8_t room[DICTIONARY_MAX];
    put_counted(out, decoder->inflater ? write_dictionary(decoder->inflater, room)
                                       : bytes_of(decoder->dictionary, decoder->dictionary_len));
}

bool hpack_decoder_load(struct hpack_decoder *decoder, struct reader *in) {
    struct bytes dictionary = take_counted(in, DICTIONARY_MAX);
    return !in->overrun && keep_dictionary(decoder, dictionary);
}

static bool deflate(nghttp2_hd_deflater *deflater, const nghttp2_nv *pairs, size_t count,
                    struct buffer *out) {
    size_t bound = nghttp2_hd_deflate_bound(deflater, pairs, count);
    uint8_t *room = buffer_reserve(out, bound);
    ssize_t len = room ? nghttp2_hd_deflate_hd(deflater, room, bound, pairs, count) : -1;
    if (len > 0)
        buffer_commit(out, (size_t)len);
    return len >= 0;
}

bool hpack_encode(struct hpack_encoder *encoder, const struct header_list *list, struct buffer *out) {
    static uint8_t nothing[1];
    if (!encoder->deflater && nghttp2_hd_deflate_new(&encoder->deflater, encoder->table_size) != 0)
        return false;
    nghttp2_nv pairs[ENCODE_BATCH];
    size_t count = 0;
    struct reader in = header_list_reader(list);
    for (struct header header; header_list_next(&in, &header);) {
        if (count == ENCODE_BATCH && !deflate(encoder->deflater, pairs, count, out))
            return false;
        count %= ENCODE_BATCH;
        pairs[count++] =
            (nghttp2_nv){ header.name.at ? (uint8_t *)header.name.at : nothing,
                          header.value.at ? (uint8_t *)header.value.at : nothing, header.name.len,
                          header.value.len,
                          header.never_indexed ? NGHTTP2_NV_FLAG_NO_INDEX : NGHTTP2_NV_FLAG_NONE };
    }
    return count == 0 || deflate(encoder->deflater, pairs, count, out);
}

void hpack_encoder_limit(struct hpack_encoder *encoder, uint32_t table_size) {
    if (table_size >= encoder->table_size)
        return;
    hpack_encoder_free(encoder);
    encoder->table_size = table_size;
}

void hpack_encoder_free(struct hpack_encoder *encoder) {
    if (encoder->deflater)
        nghttp2_hd_deflate_del(encoder->deflater);
    encoder->deflater = NULL;
}
