#include "changes/diff/binary.h"

#include <stdint.h>
#include <sys/param.h>
#define ZLIB_CONST
#include <zlib.h>

enum { LINE_BYTES = 52, LETTERS = 26, INPUT_STEP = 1024 * 1024 };

/* A letter gives the number of bytes, and five digits stand for every four. */
static void write_line(const unsigned char *bytes, size_t count, FILE *out)
{
    static const char digits[] =
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    char line[LINE_BYTES / 4 * 5 + 2];
    size_t length = 0;
    line[length++] = (char)(count <= LETTERS ? 'A' + count - 1 : 'a' + count - LETTERS - 1);
    for (size_t start = 0; start < count; start += 4, length += 5) {
        uint32_t word = 0;
        for (size_t i = start; i < start + 4; i++)
            word = word << 8 | (i < count ? bytes[i] : 0);
        for (size_t i = 5; i-- > 0; word /= 85)
            line[length + i] = digits[word % 85];
    }
    line[length++] = '\n';
    fwrite(line, 1, length, out);
}

int binary_write_literal(const char *bytes, size_t length, FILE *out)
{
    unsigned char deflated[LINE_BYTES * 256];
    z_stream stream = {.next_in = (const unsigned char *)bytes};
    int status = deflateInit(&stream, Z_BEST_SPEED);
    fprintf(out, "literal %zu\n", length);
    while (status == Z_OK && !ferror(out)) {
        stream.next_out = deflated;
        stream.avail_out = sizeof deflated;
        while (status == Z_OK && stream.avail_out > 0) {
            size_t left = length - stream.total_in;
            stream.avail_in = (unsigned)MIN(left, INPUT_STEP);
            status = deflate(&stream, left <= INPUT_STEP ? Z_FINISH : Z_NO_FLUSH);
        }
        size_t count = sizeof deflated - stream.avail_out;
        for (size_t start = 0; start < count; start += LINE_BYTES)
            write_line(deflated + start, MIN(count - start, LINE_BYTES), out);
    }
    fputc('\n', out);
    deflateEnd(&stream);
    return status == Z_STREAM_END ? 0 : -1;
}
