/* Prints RANK/SIZE:LOCAL_RANK:VALUE, where the value is what the rank two further on has put. */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(pmix_status_t status) {
    if (status != PMIX_SUCCESS) {
        fprintf(stderr, "%s\n", PMIx_Error_string(status));
        exit(1);
    }
}

static pmix_value_t *get(pmix_proc_t proc, pmix_rank_t rank, const char *key) {
    pmix_value_t *value;
    proc.rank = rank;
    check(PMIx_Get(&proc, key, NULL, 0, &value));
    return value;
}

int main(int argc, char **argv) {
    pmix_proc_t self;
    pmix_info_t info = {0};
    bool collects = argc > 1 && strcmp(argv[1], "collect") == 0;

    check(PMIx_Init(&self, NULL, 0));
    pmix_value_t own = {.type = PMIX_UINT32, .data.uint32 = self.rank};
    check(PMIx_Put(PMIX_GLOBAL, "own", &own));
    check(PMIx_Commit());
    check(PMIx_Info_load(&info, PMIX_COLLECT_DATA, &collects, PMIX_BOOL));
    check(PMIx_Fence(NULL, 0, &info, 1));
    unsigned size = get(self, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;
    unsigned local = get(self, self.rank, PMIX_LOCAL_RANK)->data.uint16;
    printf("%u/%u:%u:%u\n", self.rank, size, local, get(self, (self.rank + 2) % size, "own")->data.uint32);
    check(PMIx_Fence(NULL, 0, NULL, 0));
    return PMIx_Finalize(NULL, 0);
}
