/* Hashing keys as PostgreSQL does, and reading them from text. */
#include "router/map/token.h"

#include <string.h>

enum { UUID_BYTES = 16, BLOCK_BYTES = 12, MAX_QUOTED = 60 };

/*
 * Bob Jenkins' lookup3. PostgreSQL departs from it twice: it has a seed of its own, and it leaves
 * the low byte of the last word empty. Hash indexes and partitions are stored by these values, so
 * no server version can change them.
 */
struct hash {
    uint32_t a, b, c;
};

static inline uint32_t rotate(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

static inline struct hash hash_start(size_t length)
{
    const uint32_t seed = 0x9e3779b9U + 3923095U + (uint32_t)length;

    return (struct hash){seed, seed, seed};
}

static inline void stir(uint32_t *word, uint32_t *previous, uint32_t next, unsigned bits)
{
    *word = (*word - *previous) ^ rotate(*previous, bits);
    *previous += next;
}

static inline void hash_mix(struct hash *hash)
{
    stir(&hash->a, &hash->c, hash->b, 4);
    stir(&hash->b, &hash->a, hash->c, 6);
    stir(&hash->c, &hash->b, hash->a, 8);
    stir(&hash->a, &hash->c, hash->b, 16);
    stir(&hash->b, &hash->a, hash->c, 19);
    stir(&hash->c, &hash->b, hash->a, 4);
}

static inline uint32_t fold(uint32_t word, uint32_t previous, unsigned bits)
{
    return (word ^ previous) - rotate(previous, bits);
}

static inline uint32_t hash_finish(struct hash hash)
{
    hash.c = fold(hash.c, hash.b, 14);
    hash.a = fold(hash.a, hash.c, 11);
    hash.b = fold(hash.b, hash.a, 25);
    hash.c = fold(hash.c, hash.b, 16);
    hash.a = fold(hash.a, hash.c, 4);
    hash.b = fold(hash.b, hash.a, 14);
    return fold(hash.c, hash.b, 24);
}

/* Little-endian on any host, as the shards must be. Compilers make this a single load. */
static inline uint32_t load_word(const unsigned char *bytes)
{
    return (uint32_t)bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 |
           (uint32_t)bytes[3] << 24;
}

/* One to eight bytes, by loads that overlap rather than run past the end. */
static inline uint64_t load_tail(const unsigned char *bytes, size_t length)
{
    const size_t middle = length / 2, last = length - 1;

    if (length >= 4)
        return load_word(bytes) | (uint64_t)load_word(bytes + length - 4) << 8 * (length - 4);
    return bytes[0] | (uint64_t)bytes[middle] << 8 * middle | (uint64_t)bytes[last] << 8 * last;
}

static inline uint32_t hash_bytes(const unsigned char *bytes, size_t length)
{
    struct hash hash = hash_start(length);

    for (; length >= BLOCK_BYTES; bytes += BLOCK_BYTES, length -= BLOCK_BYTES) {
        hash.a += load_word(bytes);
        hash.b += load_word(bytes + 4);
        hash.c += load_word(bytes + 8);
        hash_mix(&hash);
    }
    if (length > 8) {
        hash.c += (uint32_t)load_tail(bytes + 8, length - 8) << 8;
        length = 8;
    }
    if (length > 0) {
        const uint64_t tail = load_tail(bytes, length);

        hash.a += (uint32_t)tail;
        hash.b += (uint32_t)(tail >> 32);
    }
    return hash_finish(hash);
}

shardring_key shardring_key_int(int64_t value)
{
    /* Folded so that a value hashes alike as int2, int4 and int8. */
    const uint32_t high = (uint32_t)((uint64_t)value >> 32);
    struct hash hash = hash_start(sizeof(uint32_t));

    hash.a += (uint32_t)value ^ (value < 0 ? ~high : high);
    return (shardring_key){hash_finish(hash), SHARDRING_KEY_INT};
}

shardring_key shardring_key_text(const char *utf8, size_t length)
{
    return (shardring_key){hash_bytes((const unsigned char *)utf8, length), SHARDRING_KEY_TEXT};
}

shardring_key shardring_key_uuid(const unsigned char bytes[16])
{
    return (shardring_key){hash_bytes(bytes, UUID_BYTES), SHARDRING_KEY_UUID};
}

static const char *const kind_names[] = {
    [SHARDRING_KEY_INT] = "int",
    [SHARDRING_KEY_TEXT] = "text",
    [SHARDRING_KEY_UUID] = "uuid",
};

const char *key_kind_name(uint32_t kind)
{
    return kind < LENGTH(kind_names) ? kind_names[kind] : NULL;
}

uint32_t key_kind_named(const char *name)
{
    for (uint32_t kind = SHARDRING_KEY_INT; name && kind < LENGTH(kind_names); kind++)
        if (strcmp(name, kind_names[kind]) == 0)
            return kind;
    return 0;
}

/* The length of the character that starts `text`, or 0 if PostgreSQL could not store it. */
static size_t character_length(const char *text, size_t length)
{
    static const uint32_t shortest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    if (bytes[0] < 0x80)
        return bytes[0] ? 1 : 0;

    const size_t size = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || size > length)
        return 0;

    uint32_t code = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < shortest[size] || code > 0x10ffff || surrogate ? 0 : size;
}

/* Quotes as much of the key as keeps the message one short line of UTF-8. */
static bool refuse(const char *text, size_t length, const char *reason, shardring_error **error)
{
    size_t shown = 0, size;

    while (shown < length && shown < MAX_QUOTED && (unsigned char)text[shown] >= ' ' &&
           (size = character_length(text + shown, length - shown)) > 0)
        shown += size;
    return fail(error, SHARDRING_MISUSE, "key \"%.*s%s\" %s", (int)shown, text,
                shown < length ? "..." : "", reason);
}

static bool parse_text(const char *text, size_t length, shardring_key *key, shardring_error **error)
{
    for (size_t at = 0, size; at < length; at += size) {
        size = character_length(text + at, length - at);
        if (size == 0) {
            refuse(text, length, text[at] ? "is not valid UTF-8" : "holds a NUL byte", error);
            return error_detail(error, "Byte %zu is 0x%02x.", at + 1, (unsigned char)text[at]);
        }
    }
    *key = shardring_key_text(text, length);
    return true;
}

/* These two avoid <ctype.h>, which answers by the application's locale. */
static bool is_space(char character)
{
    return character == ' ' || (character >= '\t' && character <= '\r');
}

/* 16 for anything that is not a hexadecimal digit. */
static unsigned digit_value(char character)
{
    const int lower = character | 0x20;

    if (character >= '0' && character <= '9')
        return (unsigned)(character - '0');
    return lower >= 'a' && lower <= 'f' ? (unsigned)(lower - 'a' + 10) : 16;
}

static unsigned integer_base(const char *at, const char *end)
{
    const int letter = end - at > 2 && at[0] == '0' ? at[1] | 0x20 : 0;

    return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

/* The grammar of PostgreSQL 16, which added 0x, 0o, 0b and underscores to that of 15. */
static bool parse_int(const char *text, size_t length, shardring_key *key, shardring_error **error)
{
    const char *at = text, *end = text + length;

    while (at < end && is_space(*at))
        at++;
    while (at < end && is_space(end[-1]))
        end--;

    const bool negative = at < end && *at == '-';
    if (at < end && (*at == '-' || *at == '+'))
        at++;
    if (at == end || *at == '_')
        return refuse(text, length, "is not an integer", error);

    const unsigned base = integer_base(at, end);
    const uint64_t limit = (uint64_t)INT64_MAX + negative;
    uint64_t magnitude = 0;

    for (at += base == 10 ? 0 : 2; at < end; at++) {
        if (*at == '_' && at + 1 < end)
            at++;

        const unsigned digit = digit_value(*at);
        if (digit >= base)
            return refuse(text, length, "is not an integer", error);
        if (magnitude > (limit - digit) / base)
            return refuse(text, length, "is out of range for a 64-bit integer", error);
        magnitude = magnitude * base + digit;
    }
    *key = shardring_key_int((int64_t)(negative ? 0 - magnitude : magnitude));
    return true;
}

static bool read_uuid(const char *at, const char *end, unsigned char bytes[UUID_BYTES])
{
    if (end - at >= 2 && at[0] == '{' && end[-1] == '}') {
        at++;
        end--;
    }
    for (size_t i = 0; i < UUID_BYTES; i++, at += 2) {
        /* A hyphen may separate any two groups of four digits. */
        if (i > 0 && i % 2 == 0 && at < end && *at == '-')
            at++;
        if (end - at < 2 || digit_value(at[0]) > 15 || digit_value(at[1]) > 15)
            return false;
        bytes[i] = (unsigned char)(digit_value(at[0]) << 4 | digit_value(at[1]));
    }
    return at == end;
}

static bool parse_uuid(const char *text, size_t length, shardring_key *key, shardring_error **error)
{
    unsigned char bytes[UUID_BYTES];

    if (!read_uuid(text, text + length, bytes)) {
        refuse(text, length, "is not a uuid", error);
        return error_detail(error, "A uuid is 32 hexadecimal digits, such as "
                                   "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11.");
    }
    *key = shardring_key_uuid(bytes);
    return true;
}

bool key_parse(uint32_t kind, const char *text, size_t length, shardring_key *key,
               shardring_error **error)
{
    if (length > MAX_KEY_BYTES) {
        refuse(text, length, "is too long", error);
        return error_detail(error, "It has %zu bytes, and a key has at most %d.", length,
                            MAX_KEY_BYTES);
    }
    switch (kind) {
    case SHARDRING_KEY_INT:
        return parse_int(text, length, key, error);
    case SHARDRING_KEY_TEXT:
        return parse_text(text, length, key, error);
    case SHARDRING_KEY_UUID:
        return parse_uuid(text, length, key, error);
    default:
        return fail(error, SHARDRING_MISUSE, "%u is not a kind of key", (unsigned)kind);
    }
}
