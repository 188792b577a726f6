// Keys: unsigned integers in the order of the values that they stand for, with NaN last.

#define TOP_BIT ((key_t)1 << (8 * sizeof(key_t) - 1))
#define LAST_KEY (~(key_t)0)

INLINE key_t to_key(value_t value) {
#if IS_FLOAT
    const key_t bits = JOIN(as_, key_t)(value);
    return isnan(value) ? LAST_KEY : bits & TOP_BIT ? ~bits : bits | TOP_BIT;
#else
    return IS_SIGNED ? (key_t)value ^ TOP_BIT : value;
#endif
}

INLINE value_t from_key(key_t key) {
#if IS_FLOAT
    return JOIN(as_, value_t)(key & TOP_BIT ? key ^ TOP_BIT : ~key);
#else
    return IS_SIGNED ? key ^ TOP_BIT : key;
#endif
}
