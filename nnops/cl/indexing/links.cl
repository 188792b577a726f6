// An update's place in the chain of those that a scatter combines into one row.

#define NONE INT_MAX

typedef struct { int next, is_first; } Link;
