/* A callable as a custom call of XLA, which runs JAX's programs.
 *
 * XLA's foreign function interface is a C ABI whose structs grow only at their ends. The few that are read
 * here are laid out as in its version 0.1, so that dosekit builds without JAX and is not tied to one release
 * of it. */
#include <stddef.h>

#include "prepared/scratch.h"
#include "prepared/sharing.h"

enum { XLA_MAJOR = 0, XLA_MINOR = 1 };
enum { XLA_ASKS_FOR_METADATA = 1 };
enum { XLA_FLOAT32 = 11 };
enum { XLA_CANCELLED = 1, XLA_EXHAUSTED = 8 };

typedef struct {
    size_t size;
    const void *extension;
} xla_head;

typedef struct {
    xla_head head;
    int major;
    int minor;
} xla_version;

typedef struct {
    size_t size;
    xla_version version;
    uint32_t traits;
} xla_metadata;

typedef struct {
    size_t size;
    int kind;
    const void *next;
    xla_metadata *metadata;
} xla_extension;

typedef struct {
    xla_head head;
    const char *message;
    int code;
} xla_complaint;

typedef struct {
    xla_head head;
    xla_version version;
    const void *internal;
    void *(*create_error)(xla_complaint *complaint);
} xla_api;

typedef struct {
    xla_head head;
    int type;
    void *data;
    int64_t rank;
    const int64_t *shape;
} xla_buffer;

typedef struct {
    xla_head head;
    int64_t count;
    const int *kinds;
    const xla_buffer *const *items;
} xla_buffers;

typedef struct {
    int type;
    const uint64_t *value;
} xla_integer;

typedef struct {
    xla_head head;
    int64_t count;
    const int *kinds;
    const void *names;
    const xla_integer *const *items;
} xla_attributes;

typedef struct {
    xla_head head;
    const xla_api *api;
    const void *context;
    int stage;
    xla_buffers operands;
    xla_buffers results;
    xla_attributes attributes;
} xla_frame;

static int64_t size_of(const xla_buffer *buffer) {
    int64_t size = 1;
    for (int64_t axis = 0; axis < buffer->rank; axis++) size *= buffer->shape[axis];
    return size;
}

static void narrow(const double *wide, const xla_buffer *buffer) {
    float *values = buffer->data;
    for (int64_t k = 0, size = size_of(buffer); k < size; k++) values[k] = (float)wide[k];
}

/* The solver works in doubles, whatever JAX does. */
static dk_status solve_floats(const dk_callable *callable, int64_t count, const xla_frame *frame) {
    int64_t inputs = count * callable->inputs;
    int64_t values = count * callable->values;
    scratch s;
    if (!open_scratch(&s, inputs + values * (1 + callable->directions))) return DK_OUT_OF_MEMORY;
    double *x = take_words(&s, inputs);
    double *y = take_words(&s, values);
    double *dy = callable->directions ? take_words(&s, values * callable->directions) : NULL;
    const float *given = frame->operands.items[0]->data;
    for (int64_t k = 0; k < inputs; k++) x[k] = given[k];
    dk_status outcome = dk_callable_solve(callable, count, x, y, dy, NULL);
    narrow(y, frame->results.items[0]);
    if (dy) narrow(dy, frame->results.items[1]);
    close_scratch(&s);
    return outcome;
}

static dk_status solve(const dk_callable *callable, const xla_frame *frame) {
    const xla_buffer *x = frame->operands.items[0];
    const xla_buffer *const *results = frame->results.items;
    int64_t count = size_of(x) / callable->inputs;
    if (x->type == XLA_FLOAT32) return solve_floats(callable, count, frame);
    double *dy = callable->directions ? results[1]->data : NULL;
    return dk_callable_solve(callable, count, x->data, results[0]->data, dy, NULL);
}

void *dk_xla_handler(void *call_frame) {
    const xla_frame *frame = call_frame;
    const xla_extension *extension = frame->head.extension;
    if (extension && extension->kind == XLA_ASKS_FOR_METADATA) {
        extension->metadata->version = (xla_version){{sizeof(xla_version), NULL}, XLA_MAJOR, XLA_MINOR};
        extension->metadata->traits = 0;
        return NULL;
    }
    const dk_callable *callable = (const dk_callable *)(uintptr_t)*frame->attributes.items[0]->value;
    dk_status outcome = solve(callable, frame);
    if (!is_given_up(outcome)) return NULL; /* a member who fails is NaN */
    xla_complaint complaint = {{sizeof complaint, NULL}, "A prepared call was interrupted.", XLA_CANCELLED};
    if (outcome == DK_OUT_OF_MEMORY) {
        complaint.message = "There is not enough memory for a prepared call of this size.";
        complaint.code = XLA_EXHAUSTED;
    } else {
        const char *reason = ask(&callable->python, DK_ASK_REASON, 0);
        if (reason && *reason) complaint.message = reason;
    }
    return frame->api->create_error(&complaint);
}
