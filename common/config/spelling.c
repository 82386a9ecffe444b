#include "common/config/spelling.h"

#include "common/config/names.h"

enum { WORD_MAX = 64 };

static uint8_t fold(char letter) {
    return letter == '-' || letter == ' ' ? '_' : name_lower((uint8_t)letter);
}

bool spelling_same(const char *a, const char *b) {
    while (*a && fold(*a) == fold(*b)) {
        a++;
        b++;
    }
    return !*a && !*b;
}

/* The letters to add, drop, change or swap with a neighbour. */
static size_t edit_distance(const char *a, size_t a_len, const char *b, size_t b_len) {
    uint8_t cost[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= a_len; i++) {
        for (size_t j = 0; j <= b_len; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (uint8_t)(i + j);
                continue;
            }
            int min = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            min = MIN(min, cost[i - 1][j - 1] + (fold(a[i - 1]) != fold(b[j - 1])));
            if (i > 1 && j > 1 && fold(a[i - 1]) == fold(b[j - 2]) && fold(a[i - 2]) == fold(b[j - 1]))
                min = MIN(min, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)min;
        }
    }
    return cost[a_len][b_len];
}

void spelling_consider(struct spelling *spelling, const char *candidate) {
    const char *typed = spelling->typed;
    size_t typed_len = strlen(typed), candidate_len = strlen(candidate);
    if (typed_len > WORD_MAX || candidate_len > WORD_MAX)
        return;
    size_t distance = edit_distance(typed, typed_len, candidate, candidate_len);
    bool part =
        MIN(typed_len, candidate_len) >= 3 && (strcasestr(candidate, typed) || strcasestr(typed, candidate));
    bool close = part || distance <= (MAX(typed_len, candidate_len) + 2) / 3;
    if (close && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}
