#include "changes/diff/git_reftable.h"

#include <sodium.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "changes/diff/cursor.h"
#include "changes/diff/git_objects.h"

/* A footer repeats the header, and goes on with five positions and a checksum. */
enum { POSITIONS_BYTES = 5 * 8, CHECKSUM_BYTES = 4, BLOCK_HEADER_BYTES = 4, MAX_KEY_BYTES = 64 * 1024 };
enum { DELETION, ONE_ID, TWO_IDS, SYMBOLIC };
enum { SHA1_HEADER_BYTES = 24, DEFAULT_BLOCK_BYTES = 4096, MAX_BLOCK_BYTES = 0xffffff, UPDATE_BYTES = 8 };

struct table {
    struct git_refs *refs;
    const char *store;
    size_t id_bytes;
    struct buffer key; /* of the last record, whose start the next one reuses */
};

static const char *key_text(struct buffer *key)
{
    char *end = buffer_reserve(key, 1);
    if (end)
        *end = '\0';
    return end ? key->data : "";
}

/* Returns the type of the record's value, or -1. */
static int read_key(struct table *table, struct cursor *cursor)
{
    uint64_t shared = cursor_varint(cursor);
    uint64_t length_and_type = cursor_varint(cursor);
    const unsigned char *rest = cursor_take(cursor, length_and_type >> 3);
    if (!rest || shared > table->key.length || shared + (length_and_type >> 3) > MAX_KEY_BYTES)
        return -1;
    table->key.length = shared;
    buffer_append(&table->key, rest, length_and_type >> 3);
    return table->key.failed ? -1 : (int)(length_and_type & 7);
}

static void read_id(const struct table *table, struct cursor *cursor, char *id)
{
    const unsigned char *bytes = cursor_take(cursor, table->id_bytes);
    if (bytes)
        sodium_bin2hex(id, GIT_ID_SIZE, bytes, table->id_bytes);
}

static int read_ref(struct table *table, struct cursor *cursor)
{
    char id[GIT_ID_SIZE] = "";
    auto_free char *target = NULL;
    int type = read_key(table, cursor);
    cursor_varint(cursor);
    if (type == ONE_ID || type == TWO_IDS)
        read_id(table, cursor, id);
    uint64_t length = type == SYMBOLIC ? cursor_varint(cursor) : type == TWO_IDS ? table->id_bytes : 0;
    const char *rest = (const char *)cursor_take(cursor, length);
    if (!rest || type < 0 || type > SYMBOLIC || length > MAX_KEY_BYTES)
        return -1;
    if (type == SYMBOLIC) {
        auto_free char *name = memcpy(allocate_zeroed(length + 1), rest, length);
        if (asprintf(&target, "ref: %s", name) < 0)
            abort();
    }
    return git_refs_add(table->refs, &table->refs->refs, table->store, key_text(&table->key),
                        target ? target : id);
}

/* A log's key is a ref's name, a NUL, and the number of an update. */
static int read_log(struct table *table, struct cursor *cursor)
{
    char ids[2][GIT_ID_SIZE] = {"", ""};
    int type = read_key(table, cursor);
    if (type == ONE_ID) {
        read_id(table, cursor, ids[0]);
        read_id(table, cursor, ids[1]);
        cursor_take(cursor, cursor_varint(cursor)); /* the name */
        cursor_take(cursor, cursor_varint(cursor)); /* the address */
        cursor_varint(cursor);                      /* the time */
        cursor_take(cursor, 2);                     /* its zone */
        cursor_take(cursor, cursor_varint(cursor)); /* the message */
    }
    if (cursor->failed || type < 0 || type > ONE_ID || table->key.length <= UPDATE_BYTES)
        return -1;
    struct cursor update = cursor_over(table->key.data + table->key.length - UPDATE_BYTES, UPDATE_BYTES);
    unsigned long long number = cursor_number(&update, UPDATE_BYTES);
    for (int column = 0; column < 2; column++) {
        auto_free char *name = NULL;
        if (asprintf(&name, "logs/%s/%llx-%d", key_text(&table->key), number, column) < 0)
            abort();
        if (git_refs_add(table->refs, &table->refs->logs, table->store, name, ids[column]) < 0)
            return -1;
    }
    return 0;
}

/* The records are followed by three bytes for each restart point, and two that count those. */
static int read_records(struct table *table, const void *bytes, size_t length,
                        int (*read_record)(struct table *table, struct cursor *cursor))
{
    struct cursor end = {.bytes = bytes, .length = length, .at = length - 2};
    uint64_t restarts_bytes = cursor_number(&end, 2) * 3 + 2;
    if (end.failed || restarts_bytes > length)
        return -1;
    table->key.length = 0;
    for (struct cursor cursor = cursor_over(bytes, length - restarts_bytes); cursor.at < cursor.length;)
        if (read_record(table, &cursor) < 0)
            return -1;
    return 0;
}

/* Reads the blocks of one type from the cursor on. The length of a file's first block counts the header too.
 */
static int read_blocks(struct table *table, struct cursor cursor, size_t start, unsigned char type)
{
    while (cursor.at < cursor.length && cursor.bytes[cursor.at] == type) {
        cursor_take(&cursor, 1);
        uint64_t length = cursor_number(&cursor, 3);
        if (cursor.failed || length < cursor.at - start)
            return -1;
        auto_buffer struct buffer inflated = {0};
        const void *records = cursor.bytes + cursor.at;
        length -= cursor.at - start;
        ssize_t taken =
            type == 'g' ? git_inflate(records, cursor.length - cursor.at, &inflated) : (ssize_t)length;
        if (taken < 0 || !cursor_take(&cursor, (uint64_t)taken) ||
            (type == 'g' ? read_records(table, inflated.data, inflated.length, read_log)
                         : read_records(table, records, length, read_ref)) < 0)
            return -1;
        while (cursor.at < cursor.length && cursor.bytes[cursor.at] == 0)
            cursor.at++;
        start = cursor.at;
    }
    return 0;
}

static uint64_t checksum(const void *bytes, size_t length)
{
    return crc32(0, bytes, (unsigned)length);
}

int reftable_parse(const char *bytes, size_t length, const char *store, struct git_refs *refs)
{
    struct cursor file = cursor_over(bytes, length);
    const unsigned char *signature = cursor_take(&file, 4);
    uint64_t version = cursor_number(&file, 1);
    cursor_take(&file, 3 + UPDATE_BYTES);
    uint64_t last_update = cursor_number(&file, UPDATE_BYTES);
    const unsigned char *hash = cursor_take(&file, version == 2 ? 4 : 0);
    size_t footer_bytes = file.at + POSITIONS_BYTES + CHECKSUM_BYTES;
    if (file.failed || memcmp(signature, "REFT", 4) != 0 || version < 1 || version > 2 ||
        length < file.at + footer_bytes)
        return -1;
    file.length -= footer_bytes;
    struct cursor footer = cursor_over(bytes + file.length, footer_bytes);
    cursor_take(&footer, file.at + 3 * 8UL);
    struct cursor logs = file;
    size_t logs_start = cursor_number(&footer, 8);
    logs.at = logs_start ? logs_start : file.at;
    cursor_take(&footer, 8);
    if (cursor_number(&footer, CHECKSUM_BYTES) != checksum(footer.bytes, footer_bytes - CHECKSUM_BYTES))
        return -1;
    struct table table = {refs, store, version == 2 && memcmp(hash, "s256", 4) == 0 ? 32 : 20, {0}};
    if (!store[0]) {
        refs->last_update = MAX(refs->last_update, last_update);
        refs->id_bytes = table.id_bytes;
    }
    int result = read_blocks(&table, file, 0, 'r') < 0 ? -1 : read_blocks(&table, logs, logs_start, 'g');
    buffer_free(&table.key);
    return result;
}

static void put_number(struct buffer *out, uint64_t number, size_t size)
{
    while (size-- > 0)
        buffer_append(out, &(unsigned char){(unsigned char)(number >> 8 * size)}, 1);
}

static void put_varint(struct buffer *out, uint64_t number, unsigned more)
{
    if (number >> 7)
        put_varint(out, (number >> 7) - 1, 0x80);
    put_number(out, (number & 0x7f) | more, 1);
}

static void put_header(struct buffer *out, const struct git_refs *refs, size_t block_bytes)
{
    bool is_sha256 = refs->id_bytes == 32;
    buffer_append(out, is_sha256 ? "REFT\2" : "REFT\1", 5);
    put_number(out, MAX(block_bytes, DEFAULT_BLOCK_BYTES), 3);
    put_number(out, refs->last_update + 1, UPDATE_BYTES);
    put_number(out, refs->last_update + 1, UPDATE_BYTES);
    buffer_append(out, "s256", is_sha256 ? 4 : 0);
}

static void put_ref(struct buffer *out, const struct git_ref *ref, size_t id_bytes)
{
    unsigned char id[GIT_ID_SIZE / 2] = {0};
    size_t digits = git_id_length(ref->value);
    put_varint(out, 0, 0);
    put_varint(out, strlen(ref->name) << 3 | (digits ? ONE_ID : ref->value[0] ? SYMBOLIC : DELETION), 0);
    buffer_append(out, ref->name, strlen(ref->name));
    put_varint(out, 0, 0);
    if (digits) {
        out->failed |= sodium_hex2bin(id, sizeof id, ref->value, digits, NULL, NULL, NULL) < 0;
        buffer_append(out, id, id_bytes);
    } else if (ref->value[0]) {
        const char *target = ref->value + strlen("ref: ");
        put_varint(out, strlen(target), 0);
        buffer_append(out, target, strlen(target));
    }
}

void reftable_write(const struct git_refs *refs, const struct buffer *updates, struct buffer *table)
{
    auto_buffer struct buffer block = {0};
    for (size_t i = 0; i < git_refs_count(updates); i++)
        put_ref(&block, git_refs_at(updates, i), refs->id_bytes);
    /* One block, with one restart point at its first record. */
    size_t records_at = SHA1_HEADER_BYTES + (refs->id_bytes == 32 ? 4 : 0) + BLOCK_HEADER_BYTES;
    put_number(&block, records_at, 3);
    put_number(&block, 1, 2);
    size_t block_bytes = records_at + block.length;
    put_header(table, refs, block_bytes);
    buffer_append(table, "r", 1);
    put_number(table, block_bytes, 3);
    buffer_append(table, block.data, block.length);
    put_header(table, refs, block_bytes);
    buffer_append(table, (char[POSITIONS_BYTES]){0}, POSITIONS_BYTES);
    table->failed |= block.failed || block_bytes > MAX_BLOCK_BYTES;
    if (!table->failed)
        put_number(table, checksum(table->data + block_bytes, table->length - block_bytes), CHECKSUM_BYTES);
}
