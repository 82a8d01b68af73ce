#if defined(__x86_64__)
#define DK_WIDTH 4
#include "statistics/loops.h"

const dk_loops dk_loops_4 = DK_LOOPS;
#endif
