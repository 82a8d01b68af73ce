#if defined(__x86_64__)
#define DK_WIDTH 8
#include "statistics/loops.h"

const dk_loops dk_loops_8 = DK_LOOPS;
#endif
